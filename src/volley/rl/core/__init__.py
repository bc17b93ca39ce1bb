"""The agent's interface, and the types that all of `rl` shares."""
