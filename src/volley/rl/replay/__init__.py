"""The replay buffer: windows of steps in a table, and sampling them."""
