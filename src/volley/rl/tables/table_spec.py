"""What a table is: its signature, its capacity, and its rules for sampling and removal."""

import dataclasses
from typing import Literal

from volley.envs.specs import Nest

Selector = Literal["fifo", "lifo", "uniform", "prioritized", "min_heap", "max_heap"]


@dataclasses.dataclass(frozen=True)
class TableSpec:
    name: str
    signature: Nest
    max_items: int
    sampler: Selector = "uniform"
    remover: Selector = "fifo"
    max_times_sampled: int = 0  # 0 is no limit
    priority_exponent: float = 1.0
    # True: a writer waits while the table is full. It needs `max_times_sampled=1`.
    blocks_when_full: bool = False

    def name_in(self, run_id: str) -> str:
        # With the run in the name, another run's server has no table to take our items.
        return f"{self.name}@{run_id}"
