"""What a learner asks of a trainer."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from volley.envs.specs import Nest
from volley.rl.core.agent import Agent, UpdateContext
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.optimizers.refresher import Refresher
from volley.rl.tables.table_spec import TableSpec


class DeviceBatch(NamedTuple):
    """One learner's part of a batch, ready to train on."""

    data: Any  # on the host
    shares: list[Nest]  # on the devices
    set_priorities: Callable[[np.ndarray], None] | None = None


class Trainer(abc.ABC):
    """All learners of a run must have the same seed, and call `trace` and `train` alike."""

    def __init__(
        self, agent: Agent, table: TableSpec, strategy: Strategy, seed: int, monitor: Monitor
    ) -> None:
        self._agent = agent
        self._experience = agent.config.experience
        self._table = table
        self._strategy = strategy
        self._generator = np.random.default_rng(seed)
        self._monitor = monitor
        self._refresher = Refresher(optimizers_in(agent.state), strategy, monitor)

    @abc.abstractmethod
    def trace(self) -> None:
        """Builds the graphs ahead of the first batch, while the actors are still starting."""

    @abc.abstractmethod
    def stage(self, data: Any) -> DeviceBatch:
        """Copies data to the devices. Another thread may do so while this one trains."""

    @abc.abstractmethod
    def train(self, device_batch: DeviceBatch, progress: float) -> Iterator[list[dict[str, float]]]:
        """Yields the metrics of the updates since the last point at which it could be left."""

    def _context(self, progress: float) -> UpdateContext:
        return UpdateContext(np.float32(progress), self._generator.integers(2**62, size=2))
