"""What families of agents share: base classes and their settings."""
