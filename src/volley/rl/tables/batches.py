"""The learner's end of the unroll table: whole batches, gathered ahead of time."""

import collections
import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any

from volley.rl.core.experience import Experience
from volley.rl.core.monitor import Stopped
from volley.rl.tables.server import TableServer
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import Unroll, stack

_TABLE_POLL_SECONDS = 0.005
_HEARTBEAT_SECONDS = 0.2


class Rounds:
    """Lockstep: a batch is one round, ordered by slot, in whatever order its unrolls came."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._open_round = 0
        self._rounds: dict[int, dict[int, Unroll]] = collections.defaultdict(dict)

    @property
    def missing(self) -> int:
        return self._slots - len(self._rounds[self._open_round])

    def add(self, unroll: Unroll) -> None:
        # A restarted actor redoes a round, and Reverb may send an unconfirmed item again.
        if unroll.origin.round >= self._open_round:
            self._rounds[int(unroll.origin.round)].setdefault(int(unroll.origin.slot), unroll)

    def take(self) -> list[Unroll]:
        by_slot = self._rounds.pop(self._open_round)
        self._open_round += 1
        return [by_slot[slot] for slot in sorted(by_slot)]


class Arrivals:
    """Free: a batch is the next unrolls to come."""

    def __init__(self, batch_unrolls: int) -> None:
        self._batch_unrolls = batch_unrolls
        self._unrolls: list[Unroll] = []

    @property
    def missing(self) -> int:
        return self._batch_unrolls - len(self._unrolls)

    def add(self, unroll: Unroll) -> None:
        self._unrolls.append(unroll)

    def take(self) -> list[Unroll]:
        unrolls, self._unrolls = self._unrolls, []
        return unrolls


class BatchSource:
    """Gathers the next batch while the learner trains on this one."""

    def __init__(
        self,
        server: TableServer,
        table: TableSpec,
        experience: Experience,
        generation: int,
        shards: int = 1,
        stage: Callable[[Unroll], Any] = lambda batch: batch,
    ) -> None:
        """It gives what `stage` makes of this shard's part of each batch."""
        self._stage = stage
        self._table = table
        self._generation = generation
        self._server = server
        is_lockstep = experience.schedule == "lockstep"
        self._pending = (Rounds if is_lockstep else Arrivals)(experience.batch_unrolls // shards)
        self._is_stopping = threading.Event()
        self._gatherer = concurrent.futures.ThreadPoolExecutor(1, "gatherer")
        self._next = self._gatherer.submit(self._gather)

    @property
    def waiting_unrolls(self) -> int:
        return self._server.size(self._table)

    @property
    def is_full(self) -> bool:
        return self._next.done() and self.waiting_unrolls >= self._table.max_items

    def is_ready_soon(self) -> bool:
        """Waits a moment for the next batch."""
        return bool(concurrent.futures.wait([self._next], _HEARTBEAT_SECONDS).done)

    def make_room(self) -> None:
        """Drops a batch, so that actors who wait for this shard can feed one that has run dry.

        Actors serve the shards in turn, so only those that die in mid-round leave them uneven.
        """
        if isinstance(self._pending, Arrivals):
            self.take()

    def take(self) -> Any:
        batch = self._next.result()
        self._next = self._gatherer.submit(self._gather)
        return batch

    def stop(self) -> None:
        self._is_stopping.set()
        self._gatherer.shutdown()

    def _gather(self) -> Any:
        while self._pending.missing:
            unrolls = self._server.take_ready(self._table, self._pending.missing)
            for unroll in unrolls:
                if unroll.origin.generation == self._generation:
                    self._pending.add(unroll)
            if self._is_stopping.wait(0 if unrolls else _TABLE_POLL_SECONDS):
                raise Stopped
        return self._stage(stack(self._pending.take()))
