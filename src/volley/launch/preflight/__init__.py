"""Checks that refuse a run before anything is written."""
