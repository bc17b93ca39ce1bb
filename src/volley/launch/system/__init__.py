"""The operating system and the libraries' set-up: processes, signals, cores and the terminal."""
