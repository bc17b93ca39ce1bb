"""A learner's end of the replay buffer: sampling, new priorities, saving and restoring."""

import concurrent.futures
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.windows import LEAST_PRIORITY, Sample, window_table
from volley.rl.storage.saved_replay import ReplaySaver, folder_of
from volley.rl.tables.server import TableServer
from volley.rl.tables.table_spec import TableSpec

SAVE_ON_STOP_SECONDS = 3.0  # of the 10 in which a signal ends a run


class ReplayBuffer:
    """One shard of the buffer. Opening it restores the newest whole save.

    Its `server` also hosts the `queue` of unrolls, and a save holds both tables.
    """

    def __init__(
        self,
        agent: Agent,
        queue: TableSpec,
        endpoint: Endpoint,
        monitor: Monitor,
        *,
        shard: int = 0,
        shards: int = 1,
        run_directory: Path | None = None,
        every_seconds: float | None = None,
        is_resumed: bool = False,
    ) -> None:
        self._experience, self._monitor = agent.config.experience, monitor
        self._sample_windows = self._experience.call_windows // shards
        self.table = window_table(agent, shards)
        snapshots, save, saves_to = None, None, Path(os.devnull)
        if run_directory:
            folder = folder_of(run_directory, shard, shards)
            snapshots = ReplaySaver(folder, endpoint.run_id, every_seconds or 0)
            save, saves_to = snapshots.newest(monitor.say), snapshots.unfinished
        self.server = TableServer(endpoint, [queue, self.table], saves_to, save)
        self._snapshots = None if every_seconds is None else snapshots
        self._saved_inserts = self.figures()["replay_inserts"]
        self._samples: Iterator | None = None
        self._sender = concurrent.futures.ThreadPoolExecutor(1, "priorities")
        self._sent = self._sender.submit(lambda: None)
        if save:
            monitor.say(f"The replay buffer is back from {save}, with {self._steps:,} steps.")
        elif is_resumed:
            monitor.say(
                "Warning: there is no saved replay buffer. Learning goes on once it has refilled."
            )

    @property
    def size(self) -> int:
        return self.server.size(self.table)

    @property
    def _steps(self) -> int:
        return self.size * self._experience.stride_steps

    def figures(self) -> dict[str, float]:
        inserts, samples = self.server.traffic(self.table)
        return {"replay_size": self.size, "replay_inserts": inserts, "replay_samples": samples}

    def sample(self) -> Sample:
        """Gives the windows for one call of the trainer. On an empty table it waits for ever."""
        if self._samples is None:
            self._samples = self.server.sample_batches(self.table, self._sample_windows)
        return Sample(*next(self._samples))

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        """Sends them in the background."""
        floored = np.maximum(priorities, LEAST_PRIORITY)
        by_key = dict(zip(keys.tolist(), floored.tolist(), strict=True))
        self.flush()
        self._sent = self._sender.submit(self.server.connection.set_priorities, self.table, by_key)

    def flush(self) -> None:
        self._sent.result()

    @property
    def is_save_due(self) -> bool:
        return self._snapshots is not None and self._snapshots.is_due

    def save(self, is_stopping: bool = False) -> None:
        """The buffer can be refilled, so failing to save it does not end the run."""
        inserts, say = self.figures()["replay_inserts"], self._monitor.say
        if not self._snapshots or inserts == self._saved_inserts:
            return
        if is_stopping and self._snapshots.expected_seconds(self._steps) > SAVE_ON_STOP_SECONDS:
            say("There is no time to save the replay buffer. Any earlier save of it stays.")
            return
        self.flush()
        with self._monitor.grace_period():
            try:
                self._snapshots.save(self.server, self._steps)
                self._saved_inserts = inserts
            except OSError as error:
                say(f"Warning: the replay buffer was not saved: {error}")

    def stop(self) -> None:
        self._sender.shutdown()
        self._samples = None
        self.server.stop()
