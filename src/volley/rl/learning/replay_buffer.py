"""A learner's replay: the table, its sampler, and keeping it across a resume."""

import concurrent.futures
import functools
from collections.abc import Iterator
from pathlib import Path

from volley.rl.core.experience import Windows
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.collective import Collective
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.learning.trainer import DeviceBatch, Trainer
from volley.rl.replay.layout import Tables
from volley.rl.replay.sampler import Sampler
from volley.rl.storage.saved_replay import Snapshots, folder_of
from volley.rl.tables.server import TableServer
from volley.rl.tables.unrolls import Unroll

HURRIED_SECONDS = 3.0  # of the 10 in which a signal ends a run


class ReplayBuffer:
    """Opening one serves the newest whole save of this shard, beside the unrolls' queue."""

    def __init__(
        self,
        experience: Windows,
        tables: Tables,
        endpoint: Endpoint,
        collective: Collective,
        monitor: Monitor,
        *,
        run_directory: Path | None,
        every_seconds: float | None,
        is_resumed: bool = False,
        stages_ahead: bool = False,
    ) -> None:
        """With `stages_ahead`, a thread copies the next sample to the devices."""
        assert tables.replay
        self._experience, self._collective, self._monitor = experience, collective, monitor
        self._snapshots, save = None, None
        if run_directory:
            folder = folder_of(run_directory, collective.index, collective.size)
            self._snapshots = Snapshots(folder, endpoint.run_id, every_seconds or 0)
            save = self._snapshots.newest(monitor.say)
            self.server = TableServer(endpoint, tables.served, self._snapshots.unfinished, save)
        else:
            self.server = TableServer(endpoint, tables.served)
        if every_seconds is None:
            self._snapshots = None
        self.sampler = Sampler(
            self.server, tables.replay, experience.call_windows // collective.size
        )
        self._stager = concurrent.futures.ThreadPoolExecutor(1, "stager") if stages_ahead else None
        self._staged: concurrent.futures.Future[DeviceBatch] | None = None
        self._earned_samples = 0.0
        self._saved_inserts = self.sampler.figures()["replay_inserts"]
        if save:
            monitor.say(f"The replay is back from {save}, with {self._steps:,} steps.")
        elif is_resumed:
            monitor.say("Warning: there is no saved replay. Learning goes on once it has refilled.")

    def device_batches(self, batch: Unroll, trainer: Trainer) -> Iterator[DeviceBatch]:
        """Yields this shard's part of the samples that a whole batch of unrolls has earned.

        Actors wait while the unrolls' queue is full, so the samples per insert hold exactly.
        """
        experience = self._experience
        sizes = self._collective.poll(self.sampler.size)
        if sizes.sum() < experience.warmup_windows or not sizes.all():
            return
        is_skipped = batch.steps.is_last if experience.skips_last_rows else batch.steps.is_filler
        rows = (~is_skipped[:-1]).sum()
        self._earned_samples += rows / experience.stride_steps * experience.samples_per_insert
        while self._earned_samples >= experience.call_windows:
            self._earned_samples -= experience.call_windows
            yield self._next_device_batch(trainer)

    def _next_device_batch(self, trainer: Trainer) -> DeviceBatch:
        if not self._stager:
            return self._stage(trainer)
        device_batch = self._staged.result() if self._staged else self._stage(trainer)
        self._staged = self._stager.submit(self._stage, trainer)
        return device_batch

    def _stage(self, trainer: Trainer) -> DeviceBatch:
        sample = self.sampler.take()
        device_batch = trainer.stage(sample)
        if not self._experience.is_prioritized:
            return device_batch
        setter = functools.partial(self.sampler.set_priorities, sample.keys.numpy())
        return device_batch._replace(set_priorities=setter)

    @property
    def _steps(self) -> int:
        return self.sampler.size * self._experience.stride_steps

    @property
    def is_save_due(self) -> bool:
        return self._snapshots is not None and self._snapshots.is_due

    def save(self, is_hurried: bool = False) -> None:
        """A replay can be refilled, so failing to save it does not end the run."""
        inserts = self.sampler.figures()["replay_inserts"]
        if not self._snapshots or inserts == self._saved_inserts:
            return
        if is_hurried and self._snapshots.expected_seconds(self._steps) > HURRIED_SECONDS:
            self._monitor.say("There is no time to save the replay. Any earlier save of it stays.")
            return
        self.sampler.flush()
        with self._monitor.patience():
            try:
                self._snapshots.save(self.server, self._steps)
                self._saved_inserts = inserts
            except OSError as error:
                self._monitor.say(f"Warning: the replay was not saved: {error}")

    def stop(self) -> None:
        if self._stager:
            self._stager.shutdown()
        self.sampler.stop()
        self.server.stop()
