"""One module for each command, named after it: its flags as `COMMAND`, and `run`.

`volley --help` imports them all, so each leaves heavy imports until it runs.
"""
