"""What a table is: its signature and its rules for sampling and removal."""

import dataclasses
import sys
from typing import Literal

import reverb
import tensorflow as tf

from volley.common.errors import InputError, unknown
from volley.envs.specs import Nest, by_path

Selector = Literal["fifo", "lifo", "uniform", "prioritized", "min_heap", "max_heap"]

_UNBOUNDED = sys.float_info.max


@dataclasses.dataclass(frozen=True)
class RateLimit:
    """Blocks whichever side would take inserts x `samples_per_insert` - samples out of bounds."""

    samples_per_insert: float = 1.0
    min_items: int = 1  # nothing is sampled from a smaller table
    min_surplus: float = -_UNBOUNDED
    max_surplus: float = _UNBOUNDED

    @classmethod
    def queue(cls, items: int) -> "RateLimit":
        return cls(min_surplus=0, max_surplus=items)

    @classmethod
    def ratio(cls, samples_per_insert: float, min_items: int, slack_samples: float) -> "RateLimit":
        if slack_samples < max(1, samples_per_insert):
            raise InputError(
                f"a slack of {slack_samples} samples would block both sides at "
                f"{samples_per_insert} samples per insert"
            )
        centre = samples_per_insert * min_items
        return cls(samples_per_insert, min_items, centre - slack_samples, centre + slack_samples)


@dataclasses.dataclass(frozen=True)
class TableSpec:
    name: str
    signature: Nest
    max_items: int
    sampler: Selector = "uniform"
    remover: Selector = "fifo"
    rate_limit: RateLimit = dataclasses.field(default_factory=RateLimit)
    max_times_sampled: int = 0  # 0 is no limit
    priority_exponent: float = 1.0

    def __post_init__(self) -> None:
        if self.rate_limit.min_items > self.max_items:
            raise InputError(
                f"table {self.name} holds at most {self.max_items} items, but is not sampled "
                f"until it has {self.rate_limit.min_items}"
            )

    def name_in(self, run_id: str) -> str:
        # With the run in the name, another run's server has no table to take our items.
        return f"{self.name}@{run_id}"

    def build(self, run_id: str) -> reverb.Table:
        limit = self.rate_limit
        return reverb.Table(
            name=self.name_in(run_id),
            sampler=self._selector(self.sampler),
            remover=self._selector(self.remover),
            max_size=self.max_items,
            max_times_sampled=self.max_times_sampled,
            rate_limiter=reverb.rate_limiters.RateLimiter(
                limit.samples_per_insert, limit.min_items, limit.min_surplus, limit.max_surplus
            ),
            signature={
                path: tf.TensorSpec(spec.shape, tf.as_dtype(spec.dtype))
                for path, spec in by_path(self.signature).items()
            },
        )

    def _selector(self, name: Selector) -> object:
        makers = {
            "fifo": reverb.selectors.Fifo,
            "lifo": reverb.selectors.Lifo,
            "uniform": reverb.selectors.Uniform,
            "prioritized": lambda: reverb.selectors.Prioritized(self.priority_exponent),
            "min_heap": reverb.selectors.MinHeap,
            "max_heap": reverb.selectors.MaxHeap,
        }
        if name not in makers:
            raise unknown("selector", name, makers)
        return makers[name]()
