"""What `--init_from` takes from another run: what it learned, and the settings that go with it."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from volley.common import settings
from volley.common.errors import InputError
from volley.envs.specs import SpecMismatchError
from volley.launch.config.init_source import checkpoint_of, settings_of
from volley.launch.config.resolve import Layer, merged, portable, resolve
from volley.launch.config.run_config import RunConfig
from volley.rl.core import scheduled, variables
from volley.rl.core.agent import Agent
from volley.rl.networks.encoder import EncoderConfig
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.storage.checkpoints import Checkpoint

# The settings that give weights their shapes or their meaning.
_TORSO_SETTINGS = (
    *(f"agent.{field.name}" for field in dataclasses.fields(EncoderConfig)),
    "env.grey",
    "env.screen_size",
    "env.stacked_frames",
    "env.keep_statistics",
    "env.largest_bound",
)
_WEIGHT_SETTINGS = (
    *_TORSO_SETTINGS,
    "agent.last_action_and_reward",
    "agent.lstm_skip_connection",
    "agent.split_features",
    "agent.head_units",
    "agent.normalize_values",
    "agent.scale_rewards",
    "agent.temperature",
    "env.full_action_set",
)
# These too, but from another agent they would replace the algorithm that the user asked for.
_ALGORITHM_SETTINGS = (
    "agent.lstm_units",
    "agent.dueling",
    "agent.head",
    "agent.atoms",
    "agent.max_value",
    "agent.noise_scale",
)
_ENV_SETTINGS = ("env.kwargs", "env.wrappers", "env.vectorize")  # which go with its name
_NO_RANDOM_PLAY = {"agent.epsilon_steps": 0, "agent.uniform_warmup": False}
# A part of the state means something else where one of these settings differs.
_DEPENDS_ON = {
    "optimizer": ("agent.name", "agent.optimizer"),
    "log_temperature": ("agent.temperature", "agent.tune_temperature"),
}
# A negative value here makes a `Normalizer` or `RewardScale` check its statistics on the next data.
_ENV_STATISTICS = re.compile(r".*normalizers/\d+/count|reward_scale/unit")
_ENCODER = "encoder/"
_LAST_LAYER = ("encoder/hidden/", "encoder/norm/")


def defaults(layers: Sequence[Layer]) -> dict[str, Any]:
    """Gives the defaults of a new run with these layers. Its config stores them for a resume."""
    source = None
    for layer in layers:  # a config.json that names a source has had its defaults
        source = None if "format" in layer else portable(layer).get("init_from", source)
    if not source:
        return {}
    theirs = settings_of(source)
    agent = theirs.get("agent.name")
    is_same_agent = merged(layers).get("agent.name", agent) == agent
    is_same_env = merged(layers).get("env.name") in (None, theirs.get("env.name"))
    keys = (
        "agent.name",
        "env.name",
        *_WEIGHT_SETTINGS,
        *(_ALGORITHM_SETTINGS if is_same_agent else ()),
        *(_ENV_SETTINGS if is_same_env else ()),
    )
    taken = {key: theirs[key] for key in keys if key in theirs}
    if settings.parse(RunConfig, "init_parts", merged(layers).get("init_parts", "all")) == "all":
        if is_same_agent and _has_final_horizon(source, theirs):
            taken |= {"agent.annealing_updates": 0, "agent.reset_updates": 0}
        return _NO_RANDOM_PLAY | taken
    of_heads = {*_WEIGHT_SETTINGS, *_ALGORITHM_SETTINGS} - set(_TORSO_SETTINGS)
    return {key: value for key, value in taken.items() if key not in of_heads}


def _has_final_horizon(source: str, theirs: Layer) -> bool:
    """Whether the source has stopped annealing n and the discount for good."""
    if theirs.get("agent.reset_updates"):
        return False
    updates = theirs.get("agent.annealing_updates", 0)
    return not updates or checkpoint_of(source).counters.learner_steps >= updates


def describe_settings(config: RunConfig) -> str | None:
    """Names the settings in which a run follows its source and not its preset."""
    ours, theirs = config.flat(), settings_of(config.init_from) if config.init_from else {}
    usual = resolve({key: ours[key] for key in ("agent.name", "env.name", "preset")}).flat()
    taken = [
        f"{key}={ours[key]}"
        for key in (*_WEIGHT_SETTINGS, *_ALGORITHM_SETTINGS)
        if key in ours and key in theirs and usual[key] != ours[key] == theirs[key]
    ]
    return f"As in {config.init_from}: {', '.join(taken)}." if taken else None


def load(agent: Agent, config: RunConfig) -> str:
    """Writes what the run takes from its source into the agent. Says what it did."""
    assert config.init_from
    checkpoint, theirs = checkpoint_of(config.init_from), settings_of(config.init_from)
    ours = config.flat()
    is_same_env = ours["env.name"] == theirs.get("env.name")
    try:
        if config.init_parts == "torso":
            lists = _load_torso(agent, checkpoint, is_same_env)
        else:
            lists = _load_all(agent, checkpoint, ours, theirs)
    except SpecMismatchError as error:
        advice = "\nTo load the torso alone, pass --init_parts=torso" * (config.init_parts == "all")
        raise InputError(f"--init_from={config.init_from}: {error}{advice}") from error
    if not is_same_env:
        for name, variable in (agent.policy | agent.state).items():
            if _ENV_STATISTICS.fullmatch(name):
                variable.assign(-abs(variable.numpy()))
    source = f"{config.init_from} at {checkpoint.counters.frames:,} frames"
    titled = zip((f"Loaded from {source}", "New", "Not needed"), lists, strict=True)
    return " ".join(f"{title}: {', '.join(names)}." for title, names in titled if names)


class _Lists(NamedTuple):
    loaded: list[str]
    new: list[str]
    not_needed: list[str]


def _load_all(agent: Agent, checkpoint: Checkpoint, ours: Layer, theirs: Layer) -> _Lists:
    """Writes the source's policy, and each part of its state that fits."""
    variables.write(agent.policy | agent.env_statistics.variables, _learned(checkpoint))
    parts, stored = _parts(agent.state), _parts(checkpoint.state)
    loaded = [
        name
        for name, part in parts.items()
        if _shapes(part) == _shapes(stored.get(name, {}))
        and all(ours.get(key) == theirs.get(key) for key in _DEPENDS_ON.get(name, ()))
    ]
    if {"target", "optimizer"} <= parts.keys() and "optimizer" not in loaded:
        # A target starts as a copy of its network when the optimiser counts from 0.
        loaded = [name for name in loaded if name != "target"]
    for name in loaded:
        variables.write(parts[name], stored[name])
    for optimizer in optimizers_in(agent.state):
        # The rate warms up again. At 0 steps a loaded target would be overwritten.
        optimizer.steps.assign(min(optimizer.steps.numpy(), 1))
    new = [name for name in parts if name not in loaded]
    return _Lists(["policy", *loaded], new, [name for name in stored if name not in parts])


def _load_torso(agent: Agent, checkpoint: Checkpoint, is_same_env: bool) -> _Lists:
    """Writes the encoder. Its last dense layer is sized for the heads, so that may stay new."""
    ours, theirs = agent.policy | agent.env_statistics.variables, _learned(checkpoint)

    def torso(named: Mapping[str, Any]) -> dict[str, Any]:
        inside = {name: each for name, each in named.items() if name.startswith(_ENCODER)}
        return {name: each for name, each in inside.items() if not name.startswith(_LAST_LAYER)}

    if not (loaded := torso(ours)):
        raise InputError(f"{agent.config.name} has no torso: its policy has no `encoder`")
    variables.write(loaded, torso(theirs))
    for prefixes in [_LAST_LAYER, ("env_statistics/",)] if is_same_env else [_LAST_LAYER]:
        shared = {name: ours[name] for name in ours if name in theirs and name.startswith(prefixes)}
        if _shapes(shared) == _shapes(arrays := {name: theirs[name] for name in shared}):
            variables.write(shared, arrays)
            loaded |= shared
    for name, variable in loaded.items():
        if name.endswith("/screens_seen") and not is_same_env:  # its mean screen is learned anew
            variable.assign(0.0)
    whole = _layers(loaded)
    new = [name if _layer(name) in whole else _layer(name) for name in ours if name not in loaded]
    unused = [name for name in _layers(theirs) if name not in _layers(ours)]
    return _Lists(whole, [*dict.fromkeys(new), *_parts(agent.state)], unused)


def _learned(checkpoint: Checkpoint) -> variables.Arrays:
    """The new run has its own schedules."""
    return {k: v for k, v in checkpoint.policy.items() if not k.startswith(scheduled.PREFIX)}


def _layer(name: str) -> str:
    return "/".join(name.split("/")[: 2 if name.startswith(_ENCODER) else 1])


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(_layer, names)))


def _parts(state: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Groups variables by their first name, as `optimizer`. Each extension is a part."""
    parts: dict[str, dict[str, Any]] = {}
    for name, value in state.items():
        parts.setdefault(name.removeprefix("extensions/").split("/")[0], {})[name] = value
    return parts


def _shapes(part: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in part.items()}
