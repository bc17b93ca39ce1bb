"""Text in an observation, such as MiniGrid's mission, as a vector of fixed length."""

import functools
import itertools
import operator
import re
import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

_BUCKETS = 128  # trained policies depend on this, and on the hash


def encode_text(observation: Any) -> Any:
    """Gives an observation with each text in it as the vector that an agent sees.

    The vector marks the hash of each word and of each pair of neighbouring words.
    """
    if isinstance(observation, str):
        return _hashed(observation).copy()
    if isinstance(observation, Mapping):
        return {key: encode_text(part) for key, part in observation.items()}
    return tuple(map(encode_text, observation)) if isinstance(observation, tuple) else observation


def with_encoded_text(env: gymnasium.Env) -> gymnasium.Env:
    space = _encoded_space(env.observation_space)
    if space is env.observation_space:
        return env
    return gymnasium.wrappers.TransformObservation(env, encode_text, space)


@functools.lru_cache(maxsize=4096)
def _hashed(text: str) -> np.ndarray:
    words = re.findall(r"\w+|\S", text)
    vector = np.zeros(_BUCKETS, np.int8)
    for term in [*words, *map(" ".join, itertools.pairwise(words))]:
        vector[zlib.crc32(term.encode(errors="replace")) % _BUCKETS] = 1
    return vector


def _encoded_space(space: gymnasium.Space) -> gymnasium.Space:
    """Gives the same object if there is no text in it."""
    if isinstance(space, spaces.Dict):
        parts = {key: _encoded_space(part) for key, part in space.items()}
        return space if all(parts[key] is space[key] for key in parts) else spaces.Dict(parts)
    if isinstance(space, spaces.Tuple):
        items = [_encoded_space(part) for part in space]
        return space if all(map(operator.is_, items, space)) else spaces.Tuple(items)
    # MiniGrid's `MissionSpace` is no `Text`, but has its dtype.
    is_text = getattr(getattr(space, "dtype", None), "kind", None) == "U"
    return spaces.MultiBinary(_BUCKETS) if is_text else space
