"""Every random stream of a run, derived from its one seed."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    WEIGHTS = 0
    MINIBATCHES = 1
    TRAINING = 2
    EVALUATION = 3
    REPLAY = 4


def derive(seed: int, *path: int) -> int:
    """Gives a 63-bit seed that is independent of that of any other seed or path."""
    state = np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)
    return int(state[0]) >> 1
