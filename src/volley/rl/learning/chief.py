"""The chief learner's loop: take a batch, train on it, publish the weights, log and save."""

import dataclasses
import statistics
import time
from typing import Any

from volley.common.errors import RunError
from volley.common.run_files import BEST, BEST_TRAINING, PLUGINS
from volley.rl.core.finite import NotFiniteError
from volley.rl.core.monitor import Monitor, Stopped, Stopwatch
from volley.rl.learning.hooks import EvaluationResult, Hooks
from volley.rl.learning.learner import Command, Learner
from volley.rl.storage.counters import passes_mark
from volley.rl.storage.run_storage import RunStorage
from volley.rl.tables.control import ControlServer, WeightsVersion


@dataclasses.dataclass
class Chief:
    """The first learner. It alone publishes weights and writes the run's logs and checkpoints."""

    learner: Learner
    control: ControlServer
    storage: RunStorage
    hooks: Hooks
    monitor: Monitor
    generation: int
    budget_frames: int
    stop_at_score: float | None
    log_seconds: float
    evaluate_every_frames: int | None

    def __post_init__(self) -> None:
        self._version = 0
        self._stopwatch = Stopwatch()
        self._logged_frames = self.storage.counters.frames

    @property
    def is_finished(self) -> bool:
        counters = self.storage.counters
        is_over = counters.frames >= self.budget_frames or self.storage.has_dataset_ended
        is_ended_by_hook = bool(self.hooks.stop_reason or self.hooks.failure)
        return is_over or is_ended_by_hook or counters.reached(self.stop_at_score)

    @property
    def _progress(self) -> float:
        return self.storage.counters.frames / self.budget_frames

    def run(self) -> None:
        """Trains until it is finished or `Stopped`."""
        self._publish()
        if not self.storage.is_resumed:
            self.storage.save()  # so that the run can be evaluated from its first moment
        if self.storage.is_best_evaluated and not self.evaluate_every_frames:
            self.monitor.say(
                f"Without an evaluator, {BEST} stays the weights that evaluated best so far. "
                f"{BEST_TRAINING} goes by the training score."
            )
        for hook in [] if self.evaluate_every_frames else self.hooks.overriding("on_evaluation"):
            self.monitor.say(f"Warning: without evaluator.every_frames, {hook} gets no evaluation.")
        try:
            self._train()
        except NotFiniteError as error:
            path = self.storage.save_non_finite_batch(error.batch)
            raise RunError(
                f"{error}. The batch is in {path}, and the last good checkpoint stays"
            ) from error
        if self.storage.counters.frames > self._logged_frames:
            self._log()

    def close(self) -> dict[str, Any]:
        """Stops the other roles, saves, and gives the summary."""
        self.control.publish_stop()
        summary = self.storage.close()
        self.learner.save_at_end(self.is_finished)
        if self.hooks.failure:
            raise RunError(
                f"{self.hooks.failure}\nThe run is saved at {summary['frames']:,} frames. To go "
                f"on, mend the hook's copy in {self.storage.directory / PLUGINS}, or pass "
                "--hooks=none"
            )
        return summary

    def _train(self) -> None:
        try:
            while not self.is_finished:
                self._learn()
                with self._stopwatch.timing("records"):
                    self._log_and_save()
            self.learner.await_results()
            self._await_last_evaluation()
            self.learner.broadcast(Command(counts_tables=True, is_finished=True))
        except Stopped:
            self.learner.await_results()
        except RunError:
            self.learner.await_results()  # weights that are not finite may be why inference failed
            raise

    def _learn(self) -> None:
        progress = self._progress
        self.storage.note(self._scheduled_values)
        self.learner.broadcast(Command(trains=True, progress=progress))
        self.learner.trace()
        with self._stopwatch.timing("waiting"):
            self.learner.await_unrolls()
        with self._stopwatch.timing("training"):
            batch = self.learner.train(progress, self._count_update)
        for ending in self.storage.count_batch(batch):
            self.hooks.call("on_episode_end", ending.game)
        lag_batches = self._version - float(batch.origin.weights_version.mean())
        self.storage.note({"policy_lag_batches": lag_batches})
        self._version += 1
        with self._stopwatch.timing("publishing"):
            self._publish()

    def _count_update(self, metrics: dict[str, float]) -> None:
        self.storage.count_update(metrics)
        self.hooks.call("on_update", metrics)

    def _publish(self) -> None:
        self._scheduled_values = self.learner.trainer.advance_schedules(self._progress)
        self.control.publish(
            WeightsVersion(self.generation, self._version, self.storage.counters.frames)
        )

    @property
    def _is_evaluation_due(self) -> bool:
        storage = self.storage
        return not self.hooks.failure and passes_mark(
            storage.evaluated_frames, storage.counters.frames, self.evaluate_every_frames
        )

    def _await_last_evaluation(self) -> None:
        if self._is_evaluation_due:
            self.storage.save()
            self.monitor.say("Saved. Waiting for the last evaluation.")
        while self._is_evaluation_due:
            self.learner.broadcast(Command())
            time.sleep(0.1)
            self._read_reports()

    def _read_reports(self) -> None:
        for report in self.control.take_reports():
            self.storage.note(report["time_shares"], prefix=f"time_share/{report['role']}/")
        for evaluation in self.control.take_evaluations() if self.evaluate_every_frames else []:
            if evaluation.version.generation == self.generation:
                self.learner.await_results()  # since the evaluation may be saved
                frames, games = evaluation.version.frames, evaluation.games
                score = statistics.fmean(game.score for game in games)
                # First, so that no checkpoint holds these games without the hooks' answer to them.
                with self.monitor.grace_period():
                    self.hooks.call("on_evaluation", EvaluationResult(frames, score, games))
                self.storage.record_evaluation(evaluation)

    def _log_and_save(self) -> None:
        self._read_reports()
        # The last line waits for the last evaluation.
        if self._stopwatch.lap_seconds >= self.log_seconds and not self.is_finished:
            self.learner.await_results()
            self.learner.broadcast(Command(counts_tables=True))
            self._log()
        if self.storage.is_save_due:
            self.learner.await_results()
            self.storage.save()
            if (buffer := self.learner.replay_buffer) and buffer.is_save_due:
                self.learner.broadcast(Command(saves_replay=True))
                buffer.save()
        self.monitor.show(self.storage.progress())

    def _log(self) -> None:
        frames, self._logged_frames = self._logged_frames, self.storage.counters.frames
        recent_rate = (self._logged_frames - frames) / self._stopwatch.lap_seconds
        self.storage.note({"recent_frames_per_second": recent_rate})
        self.storage.note(self.learner.figures)
        self.storage.note(self._stopwatch.lap(), prefix="time_share/learner/")
        self.storage.log()
