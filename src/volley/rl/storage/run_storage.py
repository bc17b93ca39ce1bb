"""Counts a learner's progress, and writes its records, checkpoints and summary."""

import collections
import dataclasses
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from volley.common import files, run_files
from volley.common.errors import RunError
from volley.envs import episode_info
from volley.envs.games import rolls_over
from volley.envs.specs import Nest, by_path
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.storage import checkpoints, records
from volley.rl.storage.checkpoints import Checkpoint, CheckpointConfig
from volley.rl.storage.counters import Counters, Ending
from volley.rl.tables.control import Evaluation
from volley.rl.tables.unrolls import Unroll


class SaveListener:
    """Adds to checkpoints and the summary, and hears of saves. This base class does nothing."""

    def hook_states(self) -> Mapping[str, Any]:
        return {}

    def on_save(self, path: Path) -> None:
        pass

    def summary(self) -> Mapping[str, Any]:
        return {}


class RunStorage:
    """Creating one restores the agent and the records to the newest checkpoint, if any."""

    def __init__(
        self,
        directory: Path,
        agent: Agent,
        config: CheckpointConfig,
        generation: int,
        started_at: float,
        monitor: Monitor,
        is_offline: bool = False,
    ) -> None:
        self._is_offline = is_offline
        self._exhausted_slots: set[int] = set()
        self.directory = directory
        self.listener = SaveListener()
        self._agent = agent
        self._config = config
        self._monitor = monitor
        resumed = checkpoints.read_newest(directory, monitor.say)
        self.is_resumed = self._is_saved = resumed is not None
        self.counters = resumed.counters if resumed else Counters()
        self.resumed_hook_states = resumed.hook_states if resumed else {}
        if resumed:
            variables.write(agent.published_variables, resumed.policy)
            variables.write(agent.state, resumed.state)
        (directory / run_files.SUMMARY).unlink(missing_ok=True)
        lengths = resumed.record_lengths if resumed else {}
        self._records = records.Records(
            directory, lengths, generation, self.counters.frames, monitor.say
        )
        self._manager = checkpoints.CheckpointManager(directory, config, self.counters.frames)
        self._started_at: float | None = started_at
        self._time_zero = started_at - self.counters.wall_seconds
        self._saved_at = time.monotonic()
        self.evaluated_frames = self.counters.frames
        self._counted_at: float | None = None
        self._unlogged: dict[str, list[float]] = collections.defaultdict(list)

    def count_update(self, metrics: dict[str, float]) -> None:
        if self._started_at is not None:
            self.note({"start_up_seconds": time.monotonic() - self._started_at})
            self._started_at = None
        self.counters.learner_steps += 1
        self._is_saved = False
        self.note(metrics)

    def count_batch(self, batch: Unroll) -> list[Ending]:
        """Counts a batch that the learner has trained on, and gives the games that ended in it."""
        counters, now = self.counters, time.monotonic()
        frames_before = counters.frames
        endings = counters.count(batch, self._agent.spec.frames_per_step, self._is_offline)
        self._agent.env_statistics.add(batch.statistics)
        if self._is_offline:
            self._exhausted_slots.update(batch.origin.slot[batch.steps.is_filler[-1]].tolist())
        rolled = rolls_over(self._agent.spec, batch.episode_return[:-1], batch.episode_return[1:])
        self._count_rollovers(int((rolled & ~batch.steps.is_first[1:]).sum()))
        counters.wall_seconds = now - self._time_zero
        if self._counted_at is not None:
            counters.steady_frames += counters.frames - frames_before
            counters.steady_seconds += now - self._counted_at
        self._counted_at = now
        self._is_saved = False
        self._records.add_games(run_files.EPISODES, endings, counters.wall_seconds)
        for ending in endings:
            info = self._records.with_columns(run_files.EPISODES, ending.game.info)
            self.note(info, prefix=records.INFO_PREFIX)
        return endings

    @property
    def has_dataset_ended(self) -> bool:
        return len(self._exhausted_slots) == self._agent.config.experience.slots

    def record_evaluation(self, evaluation: Evaluation) -> None:
        frames, games = evaluation.version.frames, evaluation.games
        self.evaluated_frames = frames
        endings = [Ending(frames, 0, game) for game in games]
        self._records.add_games(run_files.EVALUATIONS, endings, self.counters.wall_seconds)
        self._is_saved = False
        self._count_rollovers(sum(game.rolled_over for game in games))
        score = statistics.fmean(game.score for game in games)
        self.note({"evaluation_score": score})
        means = episode_info.means(game.info for game in games)
        means = self._records.with_columns(run_files.EVALUATIONS, means)
        self.note(means, prefix=f"evaluation_{records.INFO_PREFIX}")
        if self._manager.is_best_evaluation(score):
            self.save()  # or a resume might cut the games that show these weights to be the best
            counters = Counters(frames, steps=frames // self._agent.spec.frames_per_step)
            best = Checkpoint(counters, {}, evaluation.policy, {}, evaluation_score=score)
            with self._monitor.grace_period():
                self._manager.save_best_evaluated(best)

    @property
    def is_best_evaluated(self) -> bool:
        return self._manager.best_evaluation_score is not None

    def _count_rollovers(self, count: int) -> None:
        if count and not self.counters.score_rollovers:
            self._monitor.say("Warning: a game's score counter rolled over, so it scored too low.")
        self.counters.score_rollovers += count

    def note(self, metrics: dict[str, float], prefix: str = "") -> None:
        """Collects metrics for the next `log`, which writes the mean of each."""
        for name, value in metrics.items():
            self._unlogged[prefix + name].append(value)

    def log(self) -> None:
        means = {name: statistics.fmean(values) for name, values in self._unlogged.items()}
        known = {name: value for name, value in self._totals().items() if value is not None}
        self._records.add_metrics(known.pop("frames"), known | means)
        self._unlogged.clear()
        self._is_saved = False

    def _totals(self) -> dict[str, Any]:
        names = "frames steps episodes learner_steps wall_seconds frames_per_second mean_score"
        names += " score_rollovers" if self.counters.score_rollovers else ""
        return {name: getattr(self.counters, name) for name in names.split()}

    def progress(self) -> dict[str, Any]:
        return self._totals() | {"checkpoint_frames": self._manager.saved_frames}

    @property
    def is_save_due(self) -> bool:
        is_stale = time.monotonic() - self._saved_at >= self._config.every_seconds
        return is_stale or self._manager.is_milestone(self.counters.frames)

    def save(self) -> None:
        with self._monitor.grace_period():
            policy, state = (
                variables.read(self._agent.published_variables),
                variables.read(self._agent.state),
            )
            for name, array in (policy | state).items():
                if not np.isfinite(array).all():
                    raise RunError(f"{name} is not finite; the last good checkpoint stays")
            counters = dataclasses.replace(self.counters)
            lengths, hook_states = self._records.sync(), self.listener.hook_states()
            checkpoint = Checkpoint(counters, lengths, policy, state, hook_states=hook_states)
            self.listener.on_save(self._manager.save(checkpoint))
        self._saved_at, self._is_saved = time.monotonic(), True

    def close(self) -> dict[str, Any]:
        """Saves whatever is new, and writes and gives the summary."""
        if not self._is_saved:
            self.save()
        weights_sha256 = variables.sha256(variables.read(self._agent.published_variables))
        summary = self._totals() | {"weights_sha256": weights_sha256}
        summary |= {"dataset_ended": True} if self.has_dataset_ended else {}
        summary |= self.listener.summary()
        files.write_json(self.directory / run_files.SUMMARY, summary)
        return summary

    def save_non_finite_batch(self, batch: Nest) -> Path:
        path = self.directory / run_files.NON_FINITE_BATCH
        with files.replacing(path) as file:
            np.savez(file, **by_path(batch))
        return path
