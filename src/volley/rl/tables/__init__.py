"""Signature-checked tables and all traffic through them. No other package imports Reverb."""
