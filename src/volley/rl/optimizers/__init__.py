"""Optimisers, and the moving average of weights."""
