"""What several agents share: one base class, settings, networks and functions."""
