"""The `volley` command: its flags, and one module for each subcommand."""
