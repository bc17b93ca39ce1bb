"""An agent's defaults, from its `Config`, `PRESETS` and `OUTSIDE_ATARI` and those it inherits."""

from typing import Any

from volley.common import settings
from volley.common.errors import unknown
from volley.rl.core.agent import Agent


def recipe(agent: type[Agent], preset: str, is_atari: bool) -> dict[str, Any]:
    """Gives settings by their dotted keys. Whatever a class says beats whatever it inherits."""
    if preset not in agent.PRESETS:
        raise unknown("preset", preset, agent.PRESETS)
    unused = settings.defaults_by_class(agent.Config, is_atari and preset == "fast")
    values: dict[str, Any] = {}
    for own in map(vars, reversed(agent.__mro__)):
        for section in getattr(own.get("Config"), "__mro__", ()):
            values |= unused.pop(section, {})
        if own.get("PRESETS") is agent.PRESETS:
            values |= agent.PRESETS[preset]
        if own.get("OUTSIDE_ATARI") is agent.OUTSIDE_ATARI and not is_atari:
            values |= agent.OUTSIDE_ATARI.get(preset, {})
    of_agent = {f"agent.{k}": v for k, v in values.items() if not k.startswith("env.")}
    return of_agent | {k: v for k, v in values.items() if k.startswith("env.") and is_atari}
