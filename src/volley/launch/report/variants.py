"""Groups runs by how their settings differ, and names the groups."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from volley.common import plugins, run_files
from volley.common.errors import InputError
from volley.envs.config import GAMES
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.rundir.scoring import short_count
from volley.launch.rundir.stored_runs import StoredRun

Settings = Mapping[str, Any]

_PLACEMENT = (
    "learner.",
    "actors.",
    "evaluator.",
    "checkpoint.",
    "launcher.",
    "tables.",
    "tracker.",
)
_NOT_HYPERPARAMETERS = ("seed", "env.name", "env.log_info", "stop_at_score", "hooks")
# Screens are bounded, and no wrapper of Gymnasium's is around them.
_UNUSED_ON_ATARI = (
    "agent.normalize_observations",
    "env.keep_statistics",
    "env.largest_bound",
    "env.mask_actions",
)
_LISTED_FIRST = ("agent.name", "preset", "agent.network")


def hyperparameters(run: StoredRun) -> dict[str, Any]:
    """Gives the settings that bear on what is learned."""
    ignored = (*_NOT_HYPERPARAMETERS, *(_UNUSED_ON_ATARI if run.env in GAMES else ()))
    settings = run.settings | ({"frames": budget_frames(run)} if run.settings else {})
    if (settings.get("agent.padding"), settings.get("env.screen_size")) == ("cover", 84):
        settings["agent.padding"] = "valid"  # which misses no pixel at this size
    return {
        key: value
        for key, value in settings.items()
        if key == "learner.precision" or not (key in ignored or key.startswith(_PLACEMENT))
    }


def budget_frames(run: StoredRun) -> int:
    """Gives the budget, or the frames trained where a resume by 0.2.0 has set it below those."""
    settings, trained_frames = run.settings, run.checkpoint_frames() or 0
    with contextlib.suppress(InputError, TypeError, KeyError):  # it may be damaged, or missing
        trained_frames = max(trained_frames, run.document(run_files.SUMMARY)["frames"])
    if "agent.unroll_steps" not in settings or "agent.envs" not in settings:
        return settings["frames"]
    # A run ends with the batch that passes its budget.
    round_steps = settings["agent.envs"] * settings["agent.unroll_steps"]
    batch_steps = max(round_steps, settings.get("agent.minibatch_size", 0))
    batch_frames = batch_steps * settings.get("env.action_repeat", 1)
    is_lowered = trained_frames >= settings["frames"] + batch_frames
    return trained_frames if is_lowered else settings["frames"]


def value_of(settings: Settings, key: str) -> Any:
    return settings.get(key, ADDED_SETTINGS.get(key))


def differences(group: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys([*_LISTED_FIRST, *(key for settings in group for key in settings)])
    return [key for key in keys if len({value_of(settings, key) for settings in group}) > 1]


def names(runs: Sequence[StoredRun], ignored: Sequence[str] = ()) -> list[str]:
    """Names each run by its agent, and by as few settings as tell that agent's variants apart."""
    settings = [{k: v for k, v in hyperparameters(r).items() if k not in ignored} for r in runs]
    found = _disambiguate(short_names([run.settings["agent.name"] for run in runs]), settings)
    # The same seed again is a comparison of placements, such as the number of actors.
    trials = collections.Counter((n, run.env, run.seed) for n, run in zip(found, runs, strict=True))
    repeated = {name for (name, _, _), count in trials.items() if count > 1}
    placements = [
        {k: v for k, v in run.settings.items() if name in repeated and k.startswith(_PLACEMENT)}
        for name, run in zip(found, runs, strict=True)
    ]
    return _disambiguate(found, placements)


def short_names(full_names: list[str]) -> list[str]:
    """Drops the file or module from each name, unless two would then be the same."""
    short = list(map(plugins.short_name, full_names))
    return short if len(set(short)) == len(set(full_names)) else full_names


def show(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value % 1000 == 0:
        return short_count(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _disambiguate(stems: Sequence[str], settings: Sequence[Settings]) -> list[str]:
    """Adds to each name the settings that split the runs that share it."""
    splitting: dict[str, list[str]] = {}
    for stem in set(stems):
        group = [each for name, each in zip(stems, settings, strict=True) if name == stem]
        keys = splitting[stem] = []
        for key in differences(group):
            if _count_distinct(group, [*keys, key]) > _count_distinct(group, keys):
                keys.append(key)
    return [
        " ".join([stem, *(_label(key, value_of(each, key)) for key in splitting[stem])])
        for stem, each in zip(stems, settings, strict=True)
    ]


def _count_distinct(group: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({tuple(value_of(settings, key) for key in keys) for settings in group})


def _label(key: str, value: Any) -> str:
    return show(value) if key == "preset" else f"{key.removeprefix('agent.')}={show(value)}"
