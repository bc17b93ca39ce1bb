"""Optimisers, one module each, and an exponential moving average (EMA) of weights.

To add an optimiser, derive from `UpdateRule` in a new module, and list it in `optimizer.py`.
"""
