"""The user's hooks, which the chief learner calls between its own steps."""

import contextlib
import dataclasses
import inspect
import json
import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volley.common import plugins
from volley.common.errors import InputError, unknown
from volley.envs.games import Game
from volley.rl.core.agent import Agent
from volley.rl.storage.run_storage import RunStorage, SaveListener

_METRIC_PREFIX = "hooks/"


class EvaluationResult(NamedTuple):
    frames: int  # of the weights that played
    mean_score: float
    episodes: list[Game]


@dataclasses.dataclass
class _Outcome:
    """What one hook has done to the run."""

    stop_reason: str | None = None
    logged: dict[str, float] = dataclasses.field(default_factory=dict)


class Run:
    """What a hook sees of the run that trains, and can do to it."""

    def __init__(
        self, storage: RunStorage, agent: Agent, state: dict[str, Any], outcome: _Outcome
    ) -> None:
        self._storage, self._outcome = storage, outcome
        self.agent = agent
        self.directory = storage.directory
        self.state = state
        """This hook's own JSON data. Checkpoints hold it, so it goes on after a resume."""

    @property
    def frames(self) -> int:
        return self._storage.counters.frames

    @property
    def episodes(self) -> int:
        return self._storage.counters.episodes

    @property
    def updates(self) -> int:
        return self._storage.counters.learner_steps

    @property
    def mean_score(self) -> float | None:
        """Of the last 20 episodes, or None before the first has ended."""
        return self._storage.counters.mean_score

    def log(self, name: str, value: float) -> None:
        """Adds a value to the metric `hooks/NAME`. One that is not finite is left out."""
        if math.isfinite(number := float(value)):
            self._outcome.logged[_METRIC_PREFIX + name] = number
            self._storage.note({name: number}, _METRIC_PREFIX)

    def stop(self, reason: str = "no reason given") -> None:
        """Finishes the run once the learner is through with its batch."""
        self._outcome.stop_reason = self._outcome.stop_reason or str(reason)


class Hook:
    """Override any of these methods, and name the class in the setting `hooks`."""

    def on_episode_end(self, run: Run, episode: Game) -> None:
        """Is called for each training episode, once the learner has counted its last step."""

    def on_update(self, run: Run, metrics: dict[str, float]) -> None:
        """Is called for each gradient step, with its loss and other metrics."""

    def on_evaluation(self, run: Run, evaluation: EvaluationResult) -> None:
        """Is called for each result of the evaluator."""

    def on_checkpoint(self, run: Run, path: Path) -> None:
        """Is called when a checkpoint is on disk."""


_EVENTS = [name for name in vars(Hook) if name.startswith("on_")]


def hook_class(reference: str) -> type[Hook]:
    """Loads a hook, and refuses one that would fail at its first call or never get one."""
    if not plugins.is_plugin(reference):
        raise InputError(f"a hook is named as file.py:Class or module:Class, not {reference!r}")
    hook = plugins.load(reference)
    if not (isinstance(hook, type) and issubclass(hook, Hook)):
        raise InputError(f"{reference} is not a subclass of volley.extend.Hook")
    for name in dir(hook):
        if name.startswith("on_") and name not in _EVENTS and callable(getattr(hook, name)):
            raise unknown(f"method of {hook.__name__}:", name, _EVENTS)
    for name in ("__init__", *_EVENTS):
        wanted = ["self"] if name == "__init__" else inspect.getfullargspec(vars(Hook)[name]).args
        try:
            if inspect.isfunction(method := inspect.getattr_static(hook, name)):
                inspect.signature(method).bind(*wanted)
        except TypeError as error:
            raise InputError(f"{reference}: {name} must take ({', '.join(wanted)})") from error
    return hook


class Hooks(SaveListener):
    """Calls a run's hooks in turn.

    An error does not pass through, or the run would lose all since its last checkpoint. It is
    kept as `failure`, for the learner to report when it has saved.
    """

    def __init__(self, references: Sequence[str], storage: RunStorage, agent: Agent) -> None:
        self.failure: str | None = None
        self._states = dict(storage.resumed_hook_states)
        self._outcomes = {name: _Outcome() for name in references}
        self._runs = {
            name: Run(storage, agent, _copy(self._states.get(name, {})), outcome)
            for name, outcome in self._outcomes.items()
        }
        self._hooks: dict[str, Hook] = {}
        for reference in references:
            with self._catching(reference, "__init__"):
                self._hooks[reference] = hook_class(reference)()
        storage.listener = self

    @property
    def stop_reason(self) -> str | None:
        stopping = {name: each.stop_reason for name, each in self._outcomes.items()}
        reasons = [f"{plugins.short_name(k)}: {v}" for k, v in stopping.items() if v is not None]
        return "; ".join(reasons) or None

    def overriding(self, event: str) -> list[str]:
        """Names the hooks that have a method of their own for this event."""
        own = {name: getattr(type(hook), event) for name, hook in self._hooks.items()}
        return [name for name, method in own.items() if method is not getattr(Hook, event)]

    def call(self, event: str, argument: Any) -> None:
        for reference, hook in list(self._hooks.items()):
            with self._catching(reference, event):
                getattr(hook, event)(self._runs[reference], argument)

    def hook_states(self) -> Mapping[str, Any]:
        for reference, run in self._runs.items():
            with self._catching(reference, "saving run.state as JSON"):
                self._states[reference] = _copy(run.state)
        return self._states

    def on_save(self, path: Path) -> None:
        self.call("on_checkpoint", path)

    def summary(self) -> Mapping[str, Any]:
        logged = {k: v for each in self._outcomes.values() for k, v in each.logged.items()}
        is_stopped = self.stop_reason and not self.failure
        return logged | ({"stopped_by_hook": self.stop_reason} if is_stopped else {})

    @contextlib.contextmanager
    def _catching(self, reference: str, activity: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._hooks.pop(reference, None)
            frames = traceback.extract_tb(error.__traceback__)
            own = traceback.format_list([each for each in frames if each.filename != __file__])
            trace = "".join([*own, *traceback.format_exception_only(error)]).rstrip()
            self.failure = self.failure or f"the hook {reference} failed in {activity}:\n{trace}"


def _copy(state: dict[str, Any]) -> dict[str, Any]:
    def as_plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):  # as NumPy's arrays and numbers have
            raise TypeError(f"it holds a {type(value).__name__}")
        return value.tolist()

    return json.loads(json.dumps(state, default=as_plain))
