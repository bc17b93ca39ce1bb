"""What a table is: its signature, its capacity, and its rules for sampling and removal."""

import dataclasses
import functools
from typing import Literal

from volley.envs.specs import ArraySpec, Nest, by_path


@dataclasses.dataclass(frozen=True)
class TableSpec:
    """A full table removes its oldest item to make room, unless it `blocks_when_full`.

    The sampler says what the table is for:
        fifo: a queue, which gives each item once.
        newest: a store, which gives its newest item any number of times.
        uniform, prioritized: a replay buffer of windows. Its signature has `steps`, whose leaves
            have a time axis and all end at the same row, and `state`, whose leaves have none.
    """

    name: str
    signature: Nest
    max_items: int
    sampler: Literal["fifo", "newest", "uniform", "prioritized"]
    priority_exponent: float = 1.0
    blocks_when_full: bool = False  # only for a queue

    @functools.cached_property
    def leaves(self) -> dict[str, ArraySpec]:
        return by_path(self.signature)

    @property
    def holds_windows(self) -> bool:
        return self.sampler in ("uniform", "prioritized")

    def name_in(self, run_id: str) -> str:
        # With the run in the name, another run's server has no table to take our items.
        return f"{self.name}@{run_id}"
