"""Decides what a search trains next, and what it gives up."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from volley.common.errors import InputError
from volley.launch import tuning
from volley.launch.config.configure import configure
from volley.launch.rundir import plugin_copies, run_state, search_folder
from volley.launch.rundir.scoring import Outcome, Rule, awaits_evaluation, outcome_of
from volley.launch.rundir.search_folder import BASELINE, SCORED_SHARES, Trial, Values
from volley.launch.rundir.sweep_folder import PlannedRun
from volley.launch.sweep import search_checks, sweep_file
from volley.launch.sweep.configured_run import ConfiguredRun
from volley.launch.sweep.setups import naming
from volley.launch.system import signals
from volley.launch.system.display import format_score, say

_WATCH_SECONDS = 1.0
_SUMMARY_SECONDS = 75  # for which a network file system may hide a new file


class SearchSchedule:
    """Trains the trials with these numbers, and then this part of the confirmation."""

    def __init__(self, folder: Path, numbers: Iterable[int], confirmation: slice | None) -> None:
        self._folder, self._search = folder, search_folder.read(folder).search
        self._numbers, self._confirmation = collections.deque(numbers), confirmation
        self._sources = plugin_copies.read(self._search.user_modules)
        self._waiting: collections.deque[ConfiguredRun] = collections.deque()
        self._live: dict[str, Trial] = {}  # by variant
        self._watched_at: dict[PlannedRun, float] = {}
        self.failed: list[str] = []  # of the confirmation

    @classmethod
    def of_task(cls, folder: Path, task: int) -> "SearchSchedule":
        """The first tasks are the trials, and each of the rest is a run on a fresh seed."""
        index = task - search_folder.read(folder).search.options.trials - 1
        return cls(folder, [task], None) if index < 0 else cls(folder, [], slice(index, index + 1))

    def next_run(self) -> ConfiguredRun | None:
        while self._numbers and not self._waiting:
            self._begin(self._numbers.popleft())
        if self._confirmation and not (self._waiting or self._live):
            self._begin_confirmation(self._confirmation)
            self._confirmation = None
        if not self._waiting:
            return None
        run = self._waiting.popleft()
        run.write_folder(self._sources)
        return run

    def is_wanted(self, run: ConfiguredRun) -> bool:
        trial, now = self._live.get(run.planned.variant), time.monotonic()
        if trial and now >= self._watched_at.get(run.planned, 0) + _WATCH_SECONDS:
            self._watched_at[run.planned] = now
            with contextlib.suppress(InputError, OSError):  # a resume may be mending the records
                self._watch(trial, run)
        return run.planned.variant in self._live or self._confirms(run)

    def record(self, run: ConfiguredRun, failure: str | None) -> None:
        trial = self._live.get(run.planned.variant)
        if failure and self._confirms(run):
            self.failed.append(run.planned.path)
        elif trial and failure:
            self._end(trial, "failed", f"{run.planned.path}: {failure}")
        elif trial:
            _await_summary(run)
            self._score(trial, [run])

    def describe_rest(self) -> str:
        trials = len(self._numbers) + len(self._live)
        return f"trials to end: {trials}" if trials else f"{len(self._waiting)} waiting"

    def _confirms(self, run: ConfiguredRun) -> bool:
        return run.planned.seed in self._search.fresh_seeds

    def _begin(self, number: int) -> None:
        progress = search_folder.read(self._folder)
        begun = progress.trials.get(number)
        if begun and begun.state in ("complete", "pruned"):  # as before Slurm requeued this job
            return
        trial = Trial(number, begun.values if begun else tuning.suggest(progress, number))
        search_folder.write_trial(self._folder, trial)
        self._live[trial.name] = trial
        say(f"Trial {number}: {describe_values(trial.values)}")
        try:
            search_checks.check_comparable(self._search, trial.values)
            planned = self._search.runs([trial.name], self._search.seeds)
            runs = [self._configure(each, trial.values) for each in planned]
        except InputError as error:  # values that each fit may not fit together
            self._end(trial, "failed", str(error))
            return
        finished = [run for run in runs if run.is_finished()]
        self._waiting += (run for run in runs if run not in finished)
        self._score(trial, finished)

    def _begin_confirmation(self, part: slice) -> None:
        progress = search_folder.read(self._folder)
        if progress.best and (planned := progress.confirmation[part]):
            say(f"Trial {progress.best.number} is the best. Fresh seeds will confirm it, or not.")
            variants = {BASELINE: {}, progress.best.name: progress.best.values}
            # Another element of the job may be halfway through writing the folder of any other run.
            runs = (self._configure(each, variants[each.variant]) for each in planned)
            self._waiting += (run for run in runs if not run.is_finished())

    def _configure(self, planned: PlannedRun, values: Values) -> ConfiguredRun:
        variant = {planned.variant: self._search.layers_with(values)}
        layers = sweep_file.plan(self._search.envs, [planned.seed], variant)[planned]
        with naming(planned):
            return ConfiguredRun(planned, configure(layers, str(self._folder / planned.path), None))

    def _watch(self, trial: Trial, run: ConfiguredRun) -> None:
        """Scores a live run each time that it passes one of the shares of its budget."""
        lines, budget = run.setup.directory.recent_metrics(1), run.setup.config.frames
        passed = [s for s in SCORED_SHARES[:-1] if lines and lines[0]["frames"] >= s * budget]
        scored = len(trial.scores.get(run.planned.env, {}).get(str(run.planned.seed), []))
        while passed[scored:] and awaits_evaluation(run.as_stored(), self._rule(run, passed[-1])):
            passed.pop()
        if passed[scored:]:
            _enter(trial, run, [self._outcome(run, share) for share in passed])
            self._judge(trial)

    def _score(self, trial: Trial, finished: Sequence[ConfiguredRun]) -> None:
        for run in finished:
            outcomes = [self._outcome(run, share) for share in SCORED_SHARES]
            if cause := outcomes[-1].why_missing:
                self._end(trial, "failed", f"{run.planned.path} has no score: {cause}")
                return
            _enter(trial, run, outcomes)
        self._judge(trial)

    def _outcome(self, run: ConfiguredRun, share: float) -> Outcome:
        return outcome_of(run.as_stored(), self._rule(run, share))

    def _rule(self, run: ConfiguredRun, share: float) -> Rule:
        options = self._search.options
        frames = max(int(share * run.setup.config.frames), 1) if share < 1 else None
        return Rule(options.scores, frames=frames, window_frames=options.window_frames)

    def _judge(self, trial: Trial) -> None:
        reached = [len(each) for runs in trial.scores.values() for each in runs.values()]
        if reached.count(len(SCORED_SHARES)) == len(self._search.envs) * len(self._search.seeds):
            self._end(trial, "complete")
        elif tuning.is_hopeless(search_folder.read(self._folder), trial):
            self._end(trial, "pruned")

    def _end(self, trial: Trial, state: search_folder.TrialState, cause: str | None = None) -> None:
        trial = dataclasses.replace(trial, state=state, cause=cause)
        search_folder.write_trial(self._folder, trial)
        del self._live[trial.name]
        others = (run for run in self._waiting if run.planned.variant != trial.name)
        self._waiting = collections.deque(others)
        score = search_folder.read(self._folder).score(trial)
        result = cause or f"score {format_score(score or 0.0)}"
        say(f"Trial {trial.number} {'failed' if cause else f'is {state}'}: {result}")


def describe_values(values: Values) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _enter(trial: Trial, run: ConfiguredRun, outcomes: Sequence[Outcome]) -> None:
    scores = [outcome.score for outcome in outcomes]
    trial.scores.setdefault(run.planned.env, {})[str(run.planned.seed)] = scores


def _await_summary(run: ConfiguredRun) -> None:
    deadline = time.monotonic() + _SUMMARY_SECONDS
    while time.monotonic() < deadline and not signals.received():
        if run_state.state_of(run.as_stored()).name == "finished":
            return
        time.sleep(0.2)
