"""What every learner does with a batch, and the loop of those that only follow the chief."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from volley.rl.core.monitor import Stopped
from volley.rl.distributed.collective import Collective
from volley.rl.learning.replay_buffer import HURRIED_SECONDS, ReplayBuffer
from volley.rl.learning.trainer import DeviceBatch, Trainer
from volley.rl.tables.batches import BatchSource
from volley.rl.tables.unrolls import Unroll, bare, side_by_side

_STARVED_SECONDS = 2.0


class Orders(NamedTuple):
    """What the chief tells all learners to do next."""

    trains: bool = False
    progress: float = 0.0
    counts_tables: bool = False
    saves_replay: bool = False
    is_finished: bool = False


@dataclasses.dataclass
class Shard:
    """One learner's part of the work. All learners call its methods together."""

    trainer: Trainer
    batches: BatchSource
    memory: ReplayBuffer | None
    collective: Collective

    def __post_init__(self) -> None:
        self._is_traced = False
        self._others_figures: dict[str, float] = {}

    def trace(self) -> None:
        if not (self._is_traced or tf.config.functions_run_eagerly()):
            self.trainer.trace()
        self._is_traced = True

    def share(self, orders: Orders) -> Orders:
        """Gives the chief's orders."""
        orders = Orders(*self.collective.poll(*orders)[0].tolist())
        if orders.counts_tables and self.collective.size > 1:
            own = self._own_figures()
            self._others_figures = dict(
                zip(own, self.collective.poll(*own.values())[1:].sum(0), strict=True)
            )
        return orders

    @property
    def figures(self) -> dict[str, float]:
        """Sums the tables' counts, with the other shards' as they were last ordered."""
        others = self._others_figures
        return {name: own + others.get(name, 0) for name, own in self._own_figures().items()}

    def _own_figures(self) -> dict[str, float]:
        replay = self.memory.sampler.figures() if self.memory else {}
        return {"table_unrolls": self.batches.waiting_unrolls, **replay}

    def take(self) -> tuple[DeviceBatch, Unroll]:
        """Waits until every learner has its part. Gives this one's, and the whole's records."""
        full_since = None
        while not self.collective.poll(self.batches.is_ready_soon()).all():
            full_since = (full_since or time.monotonic()) if self.batches.is_full else None
            if full_since and time.monotonic() - full_since > _STARVED_SECONDS:
                self.batches.make_room()
        device_batch = self.batches.take()
        if self.collective.size == 1:
            return device_batch, device_batch.data
        records = device_batch.data._replace(state=(), steps=bare(device_batch.data.steps))
        return device_batch, side_by_side(self.collective.gather(records))

    def train(
        self,
        device_batch: DeviceBatch,
        batch: Unroll,
        progress: float,
        count_update: Callable[[dict[str, float]], None] = lambda _: None,
    ) -> None:
        """A `Stopped` may cut the work short."""
        for each in (
            self.memory.device_batches(batch, self.trainer) if self.memory else [device_batch]
        ):
            for updates in self.trainer.train(each, progress):
                for metrics in updates:
                    count_update(metrics)
                self.collective.poll()

    def close(self, is_finished: bool) -> None:
        """Saves the replay, and gives the others time to save theirs."""
        deadline = time.monotonic() + (math.inf if is_finished else HURRIED_SECONDS + 0.5)
        if self.memory:
            self.memory.save(is_hurried=not is_finished)
        self.collective.part(deadline - time.monotonic())

    def follow(self) -> None:
        """Does as the chief says, until the run is finished or stopped."""
        orders = Orders()
        with contextlib.suppress(Stopped):
            while not (orders := self.share(Orders())).is_finished:
                if orders.trains:
                    self.trace()
                    self.train(*self.take(), orders.progress)
                if orders.saves_replay and self.memory:
                    self.memory.save()
        self.close(orders.is_finished)
