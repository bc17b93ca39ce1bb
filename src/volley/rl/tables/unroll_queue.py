"""The queue of unrolls: actors write one for each slot, and each learner takes whole batches."""

import collections
import itertools
import threading
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
import tree

from volley.envs.statistics import Statistics
from volley.envs.step import TimeStep
from volley.rl.core.agent import Agent
from volley.rl.core.experience import Experience, Windows
from volley.rl.core.monitor import Stopped
from volley.rl.tables.engine import TableClient, TableServer
from volley.rl.tables.table_spec import TableSpec
from volley.rl.tables.unrolls import Origin, Unroll, bare, pack, take, time_major

_STOP_POLL_SECONDS = 0.05

Item = TypeVar("Item")


class UnrollWriter:
    """An actor's end of the queue. Each learner serves one shard of it."""

    def __init__(
        self,
        agent: Agent,
        table: TableSpec,
        shards: Sequence[TableClient],
        slots: range,
        drops_filler: bool = False,
    ) -> None:
        self._drops_filler = drops_filler
        self._spec, self._table, self._shards = agent.spec, table, shards
        self._is_bare = isinstance(agent.config.experience, Windows)
        # In lockstep a slot always writes to the same shard. Otherwise unrolls go to each shard in
        # turn, so that any one actor can supply all learners.
        is_lockstep = agent.config.experience.schedule == "lockstep"
        self._turns = itertools.cycle(slots) if is_lockstep else itertools.count(slots[0])

    def write(
        self, timesteps: Sequence[TimeStep], origins: Sequence[Origin], statistics: Statistics
    ) -> None:
        """Sends one unroll for each slot, without waiting for room."""
        if self._is_bare:
            timesteps = [each._replace(step=bare(each.step), state=()) for each in timesteps]
        unrolls = pack(timesteps, origins, self._spec, statistics)
        is_sent = ~(unrolls.steps.is_filler[:, 1:].all(axis=1) & self._drops_filler)
        receivers = np.array([next(self._turns) % len(self._shards) if x else -1 for x in is_sent])
        for index, shard in enumerate(self._shards):
            if count := int((is_own := receivers == index).sum()):
                own = unrolls if is_own.all() else take(unrolls, is_own)
                shard.write_batch(self._table, own, count)


class Batcher(Generic[Item]):
    """In lockstep a batch is one round, ordered by slot. Otherwise it is the next to arrive."""

    def __init__(self, batch_unrolls: int, is_lockstep: bool) -> None:
        self._batch_unrolls, self._is_lockstep = batch_unrolls, is_lockstep
        self._open_round = 0
        self._rounds: dict[int, dict[int, Item]] = collections.defaultdict(dict)

    @property
    def missing(self) -> int:
        return self._batch_unrolls - len(self._rounds[self._open_round])

    def add(self, origin: Origin, unroll: Item) -> None:
        if not self._is_lockstep:
            batch = self._rounds[self._open_round]
            batch[len(batch)] = unroll
        # A restarted actor redoes a round, and an unconfirmed item may be sent again.
        elif origin.round >= self._open_round:
            self._rounds[origin.round].setdefault(origin.slot, unroll)

    def take(self) -> list[Item]:
        batch = self._rounds.pop(self._open_round)
        self._open_round += 1
        return [batch[place] for place in sorted(batch)]


class UnrollQueue:
    """A learner's end of the queue. It drops the unrolls of any other generation."""

    def __init__(
        self,
        server: TableServer,
        table: TableSpec,
        experience: Experience,
        generation: int,
        shards: int = 1,
    ) -> None:
        self._server, self._table, self._generation = server, table, generation
        self.is_lockstep = experience.schedule == "lockstep"
        # It holds each unroll as its leaves, since walking a nest costs more than a small unroll.
        self._batcher = Batcher[Sequence](experience.batch_unrolls // shards, self.is_lockstep)
        self._is_stopping = threading.Event()

    @property
    def size(self) -> int:
        return self._server.size(self._table)

    @property
    def is_full(self) -> bool:
        return self.size >= self._table.max_items

    def take(self) -> Unroll:
        """Waits for this shard's part of the next batch. Raises `Stopped` after `stop`."""
        while self._batcher.missing:
            new = self._server.take_batch(self._table, self._batcher.missing, _STOP_POLL_SECONDS)
            if new is not None:
                origins = map(Origin, *(column.tolist() for column in new.origin))
                for origin, *leaves in zip(origins, *tree.flatten(new), strict=True):
                    if origin.generation == self._generation:
                        self._batcher.add(origin, leaves)
            if self._is_stopping.is_set():
                raise Stopped
        columns = map(np.array, zip(*self._batcher.take(), strict=True))
        return time_major(tree.unflatten_as(self._table.signature, list(columns)))

    def stop(self) -> None:
        self._is_stopping.set()
