"""A search's folder: a sweep's, with `search.json`, and a `trial.json` in each trial's variant.

Only the process that trains a trial writes its file, so several hosts need no lock.
"""

import collections
import dataclasses
import functools
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from volley.common import files, run_files, settings
from volley.common.errors import check_format, parsing
from volley.common.settings import setting
from volley.launch.rundir import sweep_folder
from volley.launch.rundir.scale import Scale, scale_for
from volley.launch.rundir.sweep_folder import PlannedRun

FORMAT = 1
BASELINE = "baseline"  # the variant that has the file's own settings
MAX_TRIALS = 1000
SCORED_SHARES = (0.5, 0.75, 1.0)  # of a run's budget

Layer = Mapping[str, Any]
TrialState = Literal["running", "complete", "pruned", "failed"]
Values = Mapping[str, Any]  # by setting, a number from its range or the label of a choice


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    trials: int = setting(20, 1, MAX_TRIALS)
    startup_trials: int = setting(5, 1, MAX_TRIALS)
    prune_quantile: float | None = setting(0.25, 0, 1)
    confirmation_seeds: int = setting(5, 1, 100)
    scores: Literal["training", "evaluation"] = "training"
    window_frames: int | None = setting(None, 1)


class Range(NamedTuple):
    low: float  # both ends are ints for a setting that takes whole numbers
    high: float
    log: bool


@dataclasses.dataclass(frozen=True)
class Search:
    options: SearchOptions
    envs: Mapping[str, str]  # each one's spelling, by its name
    seeds: Sequence[int]
    layers: Sequence[Layer]  # of the baseline
    ranges: Mapping[str, Range]
    choices: Mapping[str, Mapping[str, Layer]]  # by setting, then by label
    user_modules: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return sorted([*self.ranges, *self.choices])

    @property
    def fresh_seeds(self) -> range:
        first = max(self.seeds) + 1
        return range(first, first + self.options.confirmation_seeds)

    def layers_with(self, values: Values) -> list[Layer]:
        own = (self.choices[k][v] if k in self.choices else {k: v} for k, v in values.items())
        return [*self.layers, *own]

    def runs(self, variants: Sequence[str], seeds: Sequence[int]) -> list[PlannedRun]:
        return [
            sweep_folder.plan(v, env, seed) for seed in seeds for env in self.envs for v in variants
        ]


@dataclasses.dataclass
class Trial:
    number: int
    values: Values
    state: TrialState = "running"
    cause: str | None = None  # of a failure
    # By environment and seed, a run's score at each of SCORED_SHARES that it has reached. It is
    # None where no game had ended by then.
    scores: dict[str, dict[str, list[float | None]]] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return trial_name(self.number)

    def scores_as_far_as(self, other: "Trial") -> list[tuple[str, float | None]]:
        """Gives each run's environment, and its score where the other's run was last scored."""
        return [
            (env, self.scores[env][seed][len(reached) - 1])
            for env, runs in other.scores.items()
            for seed, reached in runs.items()
            if reached
        ]


@dataclasses.dataclass(frozen=True)
class Progress:
    """A search, and the trials that have begun."""

    search: Search
    trials: Mapping[int, Trial]

    @functools.cached_property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state == "complete"]

    @functools.cached_property
    def scale(self) -> Scale:
        finals: dict[str, list[float]] = {env: [] for env in self.search.envs}
        for trial in self.complete:
            for env, score in trial.scores_as_far_as(trial):
                finals[env].append(score or 0.0)
        return scale_for(finals)

    def score(self, trial: Trial, as_far_as: Trial | None = None) -> float | None:
        """Gives the mean over the runs that have been scored."""
        scores = trial.scores_as_far_as(as_far_as or trial)
        if not scores or any(score is None for _, score in scores):
            return None
        return statistics.fmean(self.scale.apply(*each) for each in scores)

    @functools.cached_property
    def best(self) -> Trial | None:
        return max(self.complete, key=lambda trial: self.score(trial) or 0.0, default=None)

    def numbers_in(self, *states: str) -> list[int]:
        """A trial that has not begun is `missing`."""
        return [
            number
            for number in range(1, self.search.options.trials + 1)
            if (self.trials[number].state if number in self.trials else "missing") in states
        ]

    def describe(self) -> str:
        counts = collections.Counter(trial.state for trial in self.trials.values())
        counts_text = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
        return f"Of {self.search.options.trials} trials: {counts_text or 'none begun'}"

    @property
    def confirmation(self) -> list[PlannedRun]:
        """Gives the runs on fresh seeds, once the best trial is known."""
        if not self.best or self.numbers_in("missing", "running"):
            return []
        return self.search.runs([BASELINE, self.best.name], self.search.fresh_seeds)


def trial_name(number: int) -> str:
    return f"trial-{number:03d}"


def write(folder: Path, search: Search) -> None:
    document = {"format": FORMAT, **dataclasses.asdict(search)}
    document["ranges"] = {key: each._asdict() for key, each in search.ranges.items()}
    files.write_json(folder / run_files.SEARCH, document)


def write_trial(folder: Path, trial: Trial) -> None:
    (folder / trial.name).mkdir(exist_ok=True)
    document = {"format": FORMAT, **dataclasses.asdict(trial)}
    files.write_json(folder / trial.name / run_files.TRIAL, document)


def is_search(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (run_files.SWEEP_INDEX, run_files.SEARCH))


def read(folder: Path) -> Progress:
    with parsing(folder / run_files.SEARCH):
        stored = _read(folder / run_files.SEARCH)
        stored["options"] = settings.build(SearchOptions, stored["options"])
        stored["ranges"] = {key: Range(**each) for key, each in stored["ranges"].items()}
        search = Search(**stored)
    trials = {}
    for number in range(1, search.options.trials + 1):
        if (path := folder / trial_name(number) / run_files.TRIAL).exists():
            with parsing(path):
                trials[number] = trial = Trial(**_read(path))
                if trial.number != number or sorted(trial.values) != search.keys:
                    raise ValueError("it is of another trial or search")
    return Progress(search, trials)


def listed_runs(folder: Path) -> dict[PlannedRun, bool]:
    """Gives the runs that have begun or are next, and for each whether its trial was pruned."""
    progress, runs = read(folder), {}
    for trial in progress.trials.values():
        is_given_up = trial.state in ("pruned", "failed")
        for run in progress.search.runs([trial.name], progress.search.seeds):
            if not is_given_up or (folder / run.path / run_files.CONFIG).exists():
                runs[run] = trial.state == "pruned"
    planned = progress.confirmation or progress.search.runs([BASELINE], progress.search.fresh_seeds)
    return runs | dict.fromkeys(planned, False)


def _read(path: Path) -> dict[str, Any]:
    document = json.loads(path.read_bytes())
    check_format(path, document.pop("format"), FORMAT)
    return document
