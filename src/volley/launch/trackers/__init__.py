"""Copies what a run writes to an experiment tracker, from a process of its own."""
