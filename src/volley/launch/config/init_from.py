"""What `--init_from` takes from another run: what it learned, and the settings that go with it."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from volley.common.errors import InputError
from volley.envs.specs import SpecMismatchError
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.config.resolve import Layer, merged, portable, resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.networks.encoder import EncoderConfig
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import Checkpoint

# The settings that give weights their shapes or their meaning.
_WEIGHT_SETTINGS = (
    *(f"agent.{field.name}" for field in dataclasses.fields(EncoderConfig)),
    "agent.last_action_and_reward",
    "agent.lstm_skip_connection",
    "agent.split_features",
    "agent.head_units",
    "agent.normalize_values",
    "agent.scale_rewards",
    "agent.temperature",
    "env.grey",
    "env.screen_size",
    "env.stacked_frames",
    "env.full_action_set",
    "env.keep_statistics",
    "env.largest_bound",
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
_NO_RANDOM_PLAY = {"agent.epsilon_steps": 0, "agent.uniform_warmup": False}
# A part of the state means something else where one of these settings differs.
_DEPENDS_ON = {
    "optimizer": ("agent.name", "agent.optimizer"),
    "log_temperature": ("agent.temperature", "agent.tune_temperature"),
}
# A negative value here makes a `Normalizer` or `RewardScale` check its statistics on the next data.
_ENV_STATISTICS = re.compile(r".*normalizers/\d+/count|reward_scale/unit")


def defaults(layers: Sequence[Layer]) -> dict[str, Any]:
    """Gives the defaults of a new run with these layers. Its config stores them for a resume."""
    source = None
    for layer in layers:  # a config.json that names a source has had its defaults
        source = None if "format" in layer else portable(layer).get("init_from", source)
    if not source:
        return {}
    theirs = _settings_of(source)
    agent = theirs.get("agent.name")
    is_same_agent = merged(layers).get("agent.name", agent) == agent
    keys = (
        "agent.name",
        "env.name",
        *_WEIGHT_SETTINGS,
        *(_ALGORITHM_SETTINGS if is_same_agent else ()),
    )
    return _NO_RANDOM_PLAY | {key: theirs[key] for key in keys if key in theirs}


def describe_settings(config: RunConfig) -> str | None:
    """Names the settings in which a run follows its source and not its preset."""
    ours, theirs = config.flat(), _settings_of(config.init_from) if config.init_from else {}
    usual = resolve({key: ours[key] for key in ("agent.name", "env.name", "preset")}).flat()
    taken = [
        f"{key}={ours[key]}"
        for key in (*_WEIGHT_SETTINGS, *_ALGORITHM_SETTINGS)
        if key in ours and key in theirs and usual[key] != ours[key] == theirs[key]
    ]
    return f"As in {config.init_from}: {', '.join(taken)}." if taken else None


def weights(config: RunConfig) -> variables.Arrays | None:
    return _checkpoint_of(config.init_from).policy if config.init_from else None


def load(agent: Agent, config: RunConfig) -> str:
    """Writes the source's policy, and each part of its state that fits. Says what it did."""
    assert config.init_from
    checkpoint = _checkpoint_of(config.init_from)
    try:
        variables.write(agent.published_variables, checkpoint.policy)
    except SpecMismatchError as error:
        raise InputError(f"--init_from={config.init_from}: {error}") from error
    ours, theirs = config.flat(), _settings_of(config.init_from)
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
    if ours["env.name"] != theirs.get("env.name"):
        for name, variable in (agent.policy | agent.state).items():
            if _ENV_STATISTICS.fullmatch(name):
                variable.assign(-abs(variable.numpy()))
    source = f"{config.init_from} at {checkpoint.counters.frames:,} frames"
    lists = {
        f"Loaded from {source}": ["policy", *loaded],
        "New": [name for name in parts if name not in loaded],
        "Not needed": [name for name in stored if name not in parts],
    }
    return " ".join(f"{title}: {', '.join(names)}." for title, names in lists.items() if names)


def _settings_of(source: str) -> dict[str, Any]:
    """Unresolved, so that a run with another agent needs none of the source's code."""
    stored = RunDirectory(source).stored_config()
    return {**ADDED_SETTINGS, **stored} if stored else {}


def _checkpoint_of(source: str) -> Checkpoint:
    checkpoint = checkpoints.read_newest(Path(source), warn=print)
    if checkpoint is None:
        raise InputError(f"--init_from: {source} has no checkpoint")
    return checkpoint


def _parts(state: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Groups variables by their first name, as `optimizer`. Each extension is a part."""
    parts: dict[str, dict[str, Any]] = {}
    for name, value in state.items():
        parts.setdefault(name.removeprefix("extensions/").split("/")[0], {})[name] = value
    return parts


def _shapes(part: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in part.items()}
