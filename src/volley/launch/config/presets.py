"""An agent's defaults, from its `Config`, `PRESETS` and `OUTSIDE_ATARI` and those it inherits."""

import dataclasses
import inspect
from typing import Any

from volley.agents.base.configs import Hyperparameters
from volley.common.errors import unknown
from volley.rl.core.agent import Agent


def recipe(agent: type[Agent], preset: str, is_atari: bool) -> dict[str, Any]:
    """Gives settings by their dotted keys. What a class sets overrides what it inherits."""
    if preset not in agent.PRESETS:
        raise unknown("preset", preset, agent.PRESETS)
    pending = _defaults_by_class(agent.Config, is_atari and preset == "fast")
    values: dict[str, Any] = {}
    for own in map(vars, reversed(agent.__mro__)):
        for config in getattr(own.get("Config"), "__mro__", ()):
            values |= pending.pop(config, {})
        if own.get("PRESETS") is agent.PRESETS:
            values |= agent.PRESETS[preset]
        if own.get("OUTSIDE_ATARI") is agent.OUTSIDE_ATARI and not is_atari:
            values |= agent.OUTSIDE_ATARI.get(preset, {})
    of_agent = {f"agent.{k}": v for k, v in values.items() if not k.startswith("env.")}
    return of_agent | {k: v for k, v in values.items() if k.startswith("env.") and is_atari}


def _defaults_by_class(config: type, is_fast_on_atari: bool) -> dict[type, dict[str, Any]]:
    """Gives each default under the last class to set it, with or without an annotation."""
    unclaimed = {field.name for field in dataclasses.fields(config)}
    defaults = {}
    for owner in config.__mro__:
        own = dict(vars(owner))
        if fields := own.get("__dataclass_fields__"):
            annotated = own.keys() & inspect.get_annotations(owner)
            own |= {name: fields[name].default for name in annotated}
        if isinstance(table := own.get("HYPERPARAMETERS"), Hyperparameters):
            own |= table.every_preset | (table.fast_on_atari if is_fast_on_atari else {})
        defaults[owner] = {name: value for name, value in own.items() if name in unclaimed}
        unclaimed -= own.keys()
    return defaults
