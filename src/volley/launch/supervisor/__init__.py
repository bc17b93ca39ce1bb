"""Starts, watches and restarts a run's roles, on this host and through node agents on others."""
