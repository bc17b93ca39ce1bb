"""An environment that hangs, crashes, or starts processes that leave its group and session."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

_DAEMON = """
import os, time
if not os.fork():
    os.setsid()
    if not os.fork():
        print(os.getpid(), flush=True)
        os.close(1)
        time.sleep(600)
"""


def start_strays():
    """Adds a session leader and a double-forked daemon to the file `strays`."""
    leader = subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
    daemon = subprocess.check_output([sys.executable, "-ISc", _DAEMON], text=True)
    with Path("strays").open("a") as file:
        file.write(f"{leader.pid} {daemon}")


def strays(folder):
    path = folder / "strays"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def _misbehave(place):
    """A file such as `hang in step` in the current folder selects the fault."""
    if Path(f"print in {place}").exists():
        for stream in (sys.stdout, sys.stderr):
            print("volley: x", "and a line after it", sep="\n", file=stream, flush=True)
    if Path(f"stray in {place}").exists():
        Path(f"stray in {place}").unlink()
        start_strays()
    if Path(f"hang in {place}").exists():
        lock = ctypes.create_string_buffer(64)
        for _ in range(2):  # holds the GIL, and no signal ends it
            ctypes.PyDLL(None).pthread_mutex_lock(lock)
    if Path(f"crash in {place}").exists():
        ctypes.string_at(0)
    if Path(f"exit in {place}").exists():
        os._exit(0)
    while Path(f"wait in {place}").exists():
        time.sleep(0.05)


class Unruly(gymnasium.Env):
    """Ten steps of a millionth each."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)
    render_mode = "rgb_array"

    def __init__(self):
        _misbehave("__init__")

    def reset(self, *, seed=None, options=None):
        _misbehave("reset")
        self.time = 0
        return np.zeros(1), {}

    def step(self, action):
        self.time += 1
        if self.time == 5:
            _misbehave("step")
        return np.zeros(1), 1e-6, self.time == 10, False, {}

    def render(self):
        _misbehave("render")
        return np.zeros((8, 8, 3), np.uint8)

    def close(self):
        _misbehave("close")
