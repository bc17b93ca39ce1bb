"""Turns layers of settings (a stored run, a file, flags) into one checked config."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from volley.agents import agent_class
from volley.common import files, plugins, settings
from volley.common.errors import InputError, unknown
from volley.envs.config import GAMES, PROTOCOLS, AtariConfig, EnvConfig, identify
from volley.launch.config import env_kwargs, presets, schedules
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.config.run_config import DatasetConfig, RunConfig
from volley.launch.rundir.run_directory import strip_header

Layer = Mapping[str, Any]

_SHORTHANDS = {
    "agent": "agent.name",
    "env": "env.name",
    "protocol": "env.protocol",
    "actors": "actors.count",
    "launcher": "launcher.name",
    "dataset": "dataset.path",
    "tracker": "tracker.name",
}
_DEFAULTS = {"agent.name": "ppo", "env.name": "pong", "preset": "fast"}
# These choose the defaults of all the others.
_SELECTORS = (*_DEFAULTS, "env.protocol")
RECIPE_SECTIONS = ("agent.", "env.")
# Budget, stop score, hooks, placement, logging and where the data lies.
_FREE_ON_RESUME = (
    "frames",
    "stop_at_score",
    "hooks",
    "learner.count",
    "learner.device",
    "learner.device_count",
    "learner.threads",
    "learner.log_seconds",
    "actors.",
    "evaluator.",
    "checkpoint.",
    "launcher.",
    "tables.",
    "dataset.",
    "tracker.",
)
_SECTIONS: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(RunConfig)
    if dataclasses.is_dataclass(field.type)
}


def resolve(*layers: Layer, defaults: Layer | None = None) -> RunConfig:
    """Applies the layers in order, over the defaults of the preset and the protocol.

    Args:
        defaults: These replace the preset's. Any that the agent or environment lacks is ignored.
    """
    defaults = defaults or {}
    values: dict[str, Any] = {key: defaults.get(key, name) for key, name in _DEFAULTS.items()}
    added: Layer = {}
    stored: RunConfig | None = None
    for layer in layers:
        if "format" in layer:  # a stored config, which gives every setting
            if stored and stored.init_from:  # a resume, and the source had changed its defaults
                defaults = {k: v for k, v in stored.flat().items() if k.startswith(RECIPE_SECTIONS)}
            stored = _build(_DEFAULTS | _normalize(strip_header(layer)), ADDED_SETTINGS)
            added = {key: value for key, value in ADDED_SETTINGS.items() if key not in layer}
            values = _without_defaults(stored, added)
            continue
        layer = _normalize(layer)
        if "env.name" in layer and layer["env.name"] not in GAMES:
            values.pop("env.protocol", None)
        if "frames" in layer:
            if settings.parse(DatasetConfig, "epochs", layer.get("dataset.epochs"), "dataset."):
                raise InputError("frames and dataset.epochs both set the budget. Give one")
            values.pop("dataset.epochs", None)
        # A whole mapping replaces the entries before it.
        replaced = tuple(f"{key}." for key in layer if env_kwargs.is_part(key))
        values = {key: value for key, value in values.items() if not key.startswith(replaced)}
        values |= layer
    # Another algorithm or preset brings its own defaults.
    recipe = values["agent.name"], values["preset"]
    is_same_recipe = stored and recipe == (stored.agent.name, stored.preset)
    return _build(values, {**added, **defaults} if is_same_recipe else defaults)


def resolve_resume(stored: Layer, *layers: Layer) -> tuple[RunConfig, RunConfig]:
    """Gives a run's stored config and the one to go on with, or refuses the change."""
    before, after = resolve(stored), resolve(stored, *layers)
    if lines := differences(before, after):
        advice = "Use another --run_dir, with --init_from to keep the weights."
        raise InputError("\n".join(["a run cannot resume with other settings:", *lines, advice]))
    return before, after


def differences(run: RunConfig, given: RunConfig) -> list[str]:
    """Gives a line for each difference that would make it another run."""
    old, new = run.flat(), given.flat()
    changed = [
        k for k in old | new if old.get(k) != new.get(k) and not k.startswith(_FREE_ON_RESUME)
    ]
    if bool(run.dataset.path) != bool(given.dataset.path):
        changed.append("dataset.path")
    causes = [key for key in changed if key in _SELECTORS] or changed
    return [f"  {key}: the run has {old.get(key)}, you gave {new.get(key)}" for key in causes]


def portable(layer: Layer) -> dict[str, Any]:
    """Expands a layer's shorthands, and makes its paths absolute."""
    return dict(layer) if "format" in layer else _normalize(layer)


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    """Merges the layers, unchecked and without defaults."""
    return {key: value for layer in layers for key, value in portable(layer).items()}


def check_env_only(*layers: Layer) -> None:
    for layer in layers:
        for key in _normalize(layer):
            if not key.startswith("env."):
                raise InputError(f"only env.* settings apply here, not {key}")


def _without_defaults(config: RunConfig, added: Layer) -> dict[str, Any]:
    """Leaves out defaults, so that a later `--protocol` or `--preset` still takes effect."""
    values = config.flat()
    selectors = {key: values[key] for key in _SELECTORS if key in values}
    defaults = _build(selectors, added).flat()
    return selectors | {key: value for key, value in values.items() if value != defaults[key]}


def _normalize(layer: Layer) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in schedules.as_settings(layer).items():
        if key in _SECTIONS and value in ("", None):  # a heading with nothing under it
            continue
        key = _SHORTHANDS.get(key, key)
        if key in values:
            raise InputError(f"{key} is given twice")
        values[key] = env_kwargs.as_text(key, value) if env_kwargs.is_part(key) else value
    for key in ("agent.name", "agent.network", "preset"):
        if key in values:
            name = str(values[key]).strip()
            values[key] = plugins.anchor(name) if plugins.is_plugin(name) else name.lower()
    for key in values.keys() & settings.LIST_SETTINGS:
        values[key] = tuple(map(plugins.anchor, settings.parse_list(key, values[key])))
    if "env.name" in values:
        values["env.name"], protocol = identify(str(values["env.name"]))
        if protocol:
            values.setdefault("env.protocol", protocol)
    if source := settings.parse(RunConfig, "init_from", values.get("init_from")):
        values["init_from"] = str(files.typed_path(source))
    source = settings.parse(DatasetConfig, "path", values.get("dataset.path"), "dataset.")
    if source and source != "-" and not files.typed_address(source):
        values["dataset.path"] = str(files.typed_path(source))
    return values


def _build(values: Layer, defaults: Layer) -> RunConfig:
    """`defaults` replace the preset's, for those settings that this agent and environment have."""
    agent, chosen = agent_class(values["agent.name"]), _section(values, "agent")
    sections = _SECTIONS | {"agent": agent.Config, "env": AtariConfig}
    is_atari = values["env.name"] in GAMES
    recipe = presets.recipe(agent, values["preset"], is_atari)
    applicable = _keys(sections | {"env": AtariConfig if is_atari else EnvConfig})
    values = recipe | {k: v for k, v in defaults.items() if k in applicable} | dict(values)
    kwargs = env_kwargs.joined(values)
    values = {key: value for key, value in values.items() if not env_kwargs.is_part(key)}
    known = _keys(sections)
    for key in values:
        if key not in known:
            same_ending = [each for each in known if each.endswith("." + key.split(".")[-1])]
            raise unknown("setting", key, same_ending or [*known, *_SHORTHANDS])
    first, scheduled = schedules.split(agent.Config, _section(values, "agent"), chosen)
    values |= {f"agent.{name}": value for name, value in first.items()}
    built: dict[str, Any] = {
        name: settings.build(section, _section(values, name), f"{name}.")
        for name, section in sections.items()
        if name != "env"
    }
    plain = {k: settings.parse(RunConfig, k, v) for k, v in values.items() if "." not in k}
    env = dataclasses.replace(_build_env(_section(values, "env")), kwargs=kwargs)
    return RunConfig(env=env, schedules=scheduled, **built, **plain)


def _build_env(values: dict[str, Any]) -> EnvConfig:
    if values["name"] in GAMES:
        protocol = settings.parse(AtariConfig, "protocol", values.get("protocol", "sticky"), "env.")
        return settings.build(AtariConfig, PROTOCOLS[protocol] | values, "env.")
    for key in values:
        if key in _fields(AtariConfig) and key not in _fields(EnvConfig):
            raise InputError(f"env.{key} is for Atari games, and {values['name']} is none")
    return settings.build(EnvConfig, values, "env.")


def _keys(sections: Mapping[str, type]) -> list[str]:
    keys = [name for name in _fields(RunConfig) if name not in (*sections, schedules.SECTION)]
    return keys + [f"{name}.{key}" for name, kind in sections.items() for key in _fields(kind)]


def _fields(section: type) -> list[str]:
    return [field.name for field in dataclasses.fields(section)]


def _section(values: Layer, name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {k.removeprefix(prefix): value for k, value in values.items() if k.startswith(prefix)}
