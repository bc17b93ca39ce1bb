"""What an inference group and its actors exchange.

A request has a new number, which its answer repeats, and a `kind`, by default `step`:

| Kind | Fields | Arrays | Answer |
|---|---|---|---|
| reset | seeds, statistics, memory, host | | The first time steps |
| ping | | | None. Sending it shows whether the actor is connected |
| step | statistics, takes_statistics | The actions | The next time steps, and `episode_info` |

An actor that hears nothing says `hello`, with its `restarts`. It then gets any open request again,
and plays each request only once. Arrays lie in shared memory, or else in the message. Most messages
on one host are thus a number alone.
"""

import math
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from volley.common import linux
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import Statistics
from volley.envs.step import BARE_STEP_SPEC, Step
from volley.rl.tables.native import messages
from volley.rl.tables.native.messages import Header
from volley.rl.tables.packing import Bytes, Packer

TICK_SECONDS = 0.25

_CACHE_LINE_BYTES = 64
_ALL = slice(None)
_NUMBER_BYTES = 8


def encode(number: int, fields: Header, parts: Sequence[Bytes] = ()) -> bytes:
    rest = messages.encode(fields, parts) if fields or parts else b""
    return number.to_bytes(_NUMBER_BYTES, "little") + rest


def decode(message: bytes) -> tuple[int, Header, Sequence[Bytes]]:
    number, rest = int.from_bytes(message[:_NUMBER_BYTES], "little"), message[_NUMBER_BYTES:]
    return (number, *messages.decode(rest)) if rest else (number, {}, ())


class Answer(NamedTuple):
    step: Step  # of a frame stack, the newest screen alone
    episode_return: Any
    episode_steps: Any
    statistics: Statistics  # only if the request `takes_statistics`


def answer_spec(spec: EnvSpec) -> Answer:
    observation = spec.observation
    if spec.is_frame_stack:
        observation = ArraySpec(observation.shape[1:], observation.dtype)
    step = BARE_STEP_SPEC._replace(observation=observation, action_mask=spec.action_mask)
    counts = ArraySpec((), np.float64), ArraySpec((), np.int64)
    return Answer(step, *counts, specs.spec_of(spec.statistics))


class Columns:
    """One array for each leaf of a nest, with a row for each slot of a group."""

    def __init__(self, spec: Nest, slots: int) -> None:
        self.spec, self._packer = spec, Packer(specs.by_path(spec))
        self._layouts = [((slots, *leaf.shape), leaf.dtype) for leaf in tree.flatten(spec)]
        self.arrays = [np.zeros(*layout) for layout in self._layouts]

    def move_to(self, memory: mmap.mmap, offset_bytes: int) -> int:
        """Gives the offset after its arrays."""
        for index, (shape, dtype) in enumerate(self._layouts):
            self.arrays[index] = np.ndarray(shape, dtype, memory, offset_bytes)
            offset_bytes += _aligned(self.arrays[index].nbytes)
        return offset_bytes

    def write(self, rows: slice, leaves: Sequence[np.ndarray], columns: slice = _ALL) -> None:
        for array, leaf in zip(self.arrays[columns], leaves, strict=True):
            array[rows] = leaf

    def pack(self, rows: slice) -> list[bytes]:
        return self._packer.pack([array[rows] for array in self.arrays], rows.stop - rows.start)

    def unpack(self, rows: slice, parts: Sequence[Bytes]) -> None:
        self.write(rows, self._packer.unpack(parts))


class Buffers:
    """A group's actions and answers. Each process has its own, unless they `share` them."""

    def __init__(self, spec: EnvSpec, slots: int) -> None:
        self.actions, self.answers = Columns(spec.action, slots), Columns(answer_spec(spec), slots)
        self.is_shared = False

    def new_memory(self) -> int:
        """Gives the descriptor of a file that is large enough for `share`."""
        descriptor = linux.anonymous_file("volley inference")
        arrays = *self.actions.arrays, *self.answers.arrays
        os.ftruncate(descriptor, sum(_aligned(array.nbytes) for array in arrays))
        return descriptor

    def share(self, path: str) -> None:
        with Path(path).open("r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        self.answers.move_to(memory, self.actions.move_to(memory, 0))
        self.is_shared = True


def _aligned(size_bytes: int) -> int:
    return math.ceil(size_bytes / _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
