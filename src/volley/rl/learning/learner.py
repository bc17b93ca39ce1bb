"""What every learner does: take a batch of unrolls, and train on it or on replayed samples."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from volley.envs.specs import Nest
from volley.rl.core.monitor import Stopped
from volley.rl.core.prefetch import Prefetcher
from volley.rl.distributed.collective import Collective
from volley.rl.learning.results import Results
from volley.rl.learning.trainers import Trainer
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.saving import SAVE_ON_STOP_SECONDS
from volley.rl.tables.engine import Sample
from volley.rl.tables.unroll_queue import UnrollQueue
from volley.rl.tables.unrolls import Unroll, bare, concatenate

_STARVED_SECONDS = 2.0


class Command(NamedTuple):
    """What the chief tells all learners to do next."""

    trains: bool = False
    progress: float = 0.0
    counts_tables: bool = False
    saves_replay: bool = False
    is_finished: bool = False


@dataclasses.dataclass
class Learner:
    """All learners of a run call its methods together. Each has its own shard of the tables."""

    trainer: Trainer
    queue: UnrollQueue
    replay_buffer: ReplayBuffer | None
    collective: Collective

    def __post_init__(self) -> None:
        self._is_traced = False
        self._others_figures: dict[str, float] = {}
        self._earned_samples = 0.0
        self._unrolls = Prefetcher(self._fetch_unrolls)
        self._samples: Prefetcher | None = None
        self._results = Results(in_background=not self.trainer.strategy.is_on_host)

    def broadcast(self, command: Command) -> Command:
        """Gives the chief's command, whatever the others pass."""
        command = Command(*self.collective.poll(*command)[0].tolist())
        if command.counts_tables and self.collective.size > 1:
            own = self._own_figures()
            self._others_figures = dict(
                zip(own, self.collective.poll(*own.values())[1:].sum(0), strict=True)
            )
        return command

    @property
    def figures(self) -> dict[str, float]:
        """Sums the tables' counts. The other shards' are those of the last `counts_tables`."""
        others = self._others_figures
        return {name: own + others.get(name, 0) for name, own in self._own_figures().items()}

    def _own_figures(self) -> dict[str, float]:
        replay = self.replay_buffer.figures() if self.replay_buffer else {}
        return {"table_unrolls": self.queue.size, **replay}

    def trace(self) -> None:
        if not (self._is_traced or tf.config.functions_run_eagerly()):
            self.trainer.trace()
        self._is_traced = True

    def await_unrolls(self) -> None:
        """Waits until every learner has its part of the next batch."""
        full_since = None
        while not self.collective.poll(self._unrolls.is_ready()).all():
            self._results.count()
            is_full = self._unrolls.is_ready(0) and self.queue.is_full
            full_since = (full_since or time.monotonic()) if is_full else None
            # Actors that die in mid-round leave the shards uneven. Dropping a batch frees the
            # actors that wait for this shard, so that they can supply the empty one.
            is_starving = full_since and time.monotonic() - full_since > _STARVED_SECONDS
            if is_starving and not self.queue.is_lockstep:
                self._unrolls.take()

    def train(
        self, progress: float, count_update: Callable[[dict[str, float]], None] = lambda _: None
    ) -> Unroll:
        """Trains for the next batch, and gives all learners' unrolls for the run's counters."""
        own, own_shares = self._unrolls.take()
        unrolls = own
        if self.collective.size > 1:
            counted = own._replace(steps=bare(own.steps), state=(), episode_info=())
            unrolls = concatenate(self.collective.gather(counted))
            if len(own.episode_info):
                unrolls = unrolls._replace(
                    episode_info=self.collective.gather_texts(own.episode_info)
                )
        buffer = self.replay_buffer
        for batch, shares in self._replay(buffer, unrolls) if buffer else [(own, own_shares)]:
            for read_back in self.trainer.train(batch, shares, progress):
                self._results.add(read_back, count_update)
                self.collective.poll()  # may raise `Stopped`
        if buffer:
            buffer.save_backlog()
        return unrolls

    def await_results(self) -> None:
        """Counts the updates whose results were still on their way. May raise `NotFiniteError`."""
        self._results.count(most_pending=0)

    def _fetch_unrolls(self) -> tuple[Unroll, list[Nest]]:
        unrolls = self.queue.take()
        return unrolls, [] if self.replay_buffer else self.trainer.to_devices(unrolls)

    def _replay(self, buffer: ReplayBuffer, unrolls: Unroll) -> Iterator[tuple[Sample, list[Nest]]]:
        """Yields this shard's part of the samples that a whole batch of unrolls has earned.

        Actors wait while the queue of unrolls is full, so the samples per insert hold exactly.
        """
        experience, steps = self.trainer.experience, unrolls.steps
        sizes = self.collective.poll(buffer.size)
        if sizes.sum() < experience.warmup_windows or not sizes.all():
            return

        def fetch() -> tuple[Sample, list[Nest]]:
            sample = buffer.sample()
            return sample, self.trainer.to_devices(sample)

        if not (self._samples or self.trainer.strategy.is_on_host):
            self._samples = Prefetcher(fetch)  # copies to the devices while they train
        is_skipped = steps.is_last if experience.skips_last_rows else steps.is_filler
        rows = (~is_skipped[:-1]).sum()
        self._earned_samples += (
            rows / experience.stride_steps * float(experience.samples_per_insert)
        )
        while self._earned_samples >= experience.call_windows:
            self._earned_samples -= experience.call_windows
            yield self._samples.take() if self._samples else fetch()

    def follow(self) -> None:
        """The loop of every learner but the chief, until the run is finished or stopped."""
        command = Command()
        with contextlib.suppress(Stopped):
            while not (command := self.broadcast(Command())).is_finished:
                if command.trains:
                    self.trainer.advance_schedules(command.progress)
                    self.trace()
                    self.await_unrolls()
                    self.train(command.progress)
                if command.saves_replay and self.replay_buffer:
                    self.replay_buffer.save()
        self.await_results()
        self.save_at_end(command.is_finished)

    def save_at_end(self, is_finished: bool) -> None:
        """Saves the replay buffer, and gives the other learners time to save theirs."""
        deadline = time.monotonic() + (math.inf if is_finished else SAVE_ON_STOP_SECONDS + 0.5)
        if self.replay_buffer:
            self.replay_buffer.save_at_end(is_stopping=not is_finished)
        self.collective.shutdown_barrier(deadline - time.monotonic())

    def stop(self) -> None:
        """Ends the prefetching threads. Call it before the tables' server stops."""
        self.queue.stop()
        self._unrolls.close()
        self._results.close()
        if self._samples:
            self._samples.close()
