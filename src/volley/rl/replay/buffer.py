"""A learner's end of the replay buffer: sampling, new priorities, saving and restoring."""

from pathlib import Path

import numpy as np

from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.saving import SAVERS, Saver
from volley.rl.replay.windows import MIN_PRIORITY, window_table
from volley.rl.storage.saved_replay import SavedShard
from volley.rl.tables import engines
from volley.rl.tables.engine import Sample
from volley.rl.tables.table_spec import TableSpec


class ReplayBuffer:
    """One shard of the buffer. Opening it restores the newest save.

    Its `server` also hosts the `queue` of unrolls.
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
        generation: int = 0,
        seed: int = 0,
        is_resumed: bool = False,
    ) -> None:
        """`every_seconds` is the least time between saves. With None there are none."""
        experience = agent.config.experience
        self._sample_windows = experience.call_windows // shards
        self.table = window_table(agent, shards)
        self._saver: Saver | None = None
        if run_directory:
            kind = SAVERS[endpoint.engine]
            saved = SavedShard(kind.FORMAT, run_directory, endpoint.run_id, shard, shards)
            saver = kind(saved, self.table, experience.stride_steps, generation, monitor)
            self.server = saver.restore(endpoint, queue, seed)
            if every_seconds is not None:
                self._saver, self._every_seconds = saver, every_seconds
        else:
            self.server = engines.serve(endpoint, [queue, self.table])
        if is_resumed and not self.size:
            monitor.say(
                "Warning: there is no saved replay buffer. Learning goes on once it has refilled."
            )

    @property
    def size(self) -> int:
        return self.server.size(self.table)

    def figures(self) -> dict[str, float]:
        inserts, samples = self.server.traffic(self.table)
        return {"replay_size": self.size, "replay_inserts": inserts, "replay_samples": samples}

    def sample(self) -> Sample:
        """Gives the windows for one call of the trainer. The buffer must not be empty."""
        return self.server.sample(self.table, self._sample_windows)

    def set_priorities(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self.server.set_priorities(self.table, keys, np.maximum(priorities, MIN_PRIORITY))

    @property
    def is_save_due(self) -> bool:
        return self._saver is not None and self._saver.is_due(self._every_seconds)

    @property
    def is_saving(self) -> bool:
        return self._saver is not None and self._saver.is_busy

    def save(self) -> None:
        """The buffer can be refilled, so failing to save it is only a warning."""
        if self._saver:
            self._saver.save()

    def save_backlog(self) -> None:
        if self._saver:
            self._saver.save_backlog()

    def save_at_end(self, is_stopping: bool = False) -> None:
        """Returns once the save is on disk."""
        if self._saver:
            self._saver.save_at_end(is_stopping)

    def stop(self) -> None:
        if self._saver:
            self._saver.close()
        self.server.stop()
