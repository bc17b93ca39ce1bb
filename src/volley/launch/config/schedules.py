"""Settings that change as a run trains: how they are typed, and their value at any point."""

import bisect
import dataclasses
import re
import traceback
import typing
from collections.abc import Mapping
from typing import Any

from volley.agents.base.configs import ReplayConfig
from volley.agents.dqn import DqnConfig
from volley.common import plugins, settings
from volley.common.errors import InputError

SECTION = "schedules"  # of config.json, whose `agent` section has each one's first value

_POINT_KEY = re.compile(r"(agent\.\w+)\.([\d.].*)")  # as a file's `1M: 0.1` under a setting
_TRIAL_POINTS = 101
# An agent's own decay would multiply or replace the schedule, and these values turn that off.
_TURNED_OFF: Mapping[str, Mapping[str, Any]] = {
    "learning_rate": {"final_rate_share": 1.0},
    "epsilon": {"epsilon_steps": 0, "epsilon_ladder": False},
    "discount": {"annealing_updates": 0},
    "uniform_kl_weight": {"uniform_kl_decay": 0.0},
    "importance_exponent": {"final_importance_exponent": None},
    "temperature": {"tune_temperature": False},
}
# Why a setting cannot move, by the class that declares it. A user's own may have the same name.
_FIXED: Mapping[tuple[type, str], str] = {
    (ReplayConfig, "priority_exponent"): "The table stores every priority raised to this power",
    (ReplayConfig, "final_importance_exponent"): (
        "It is where agent.importance_exponent ends, so give the schedule to that"
    ),
    (DqnConfig, "max_value"): (
        "It places the atoms, so moving it would change every value that has been learned"
    ),
    (DqnConfig, "noise_scale"): "It only sets the noise's first size, which is then learned",
}


class Schedule:
    """One setting's value by the share of the budget that is used. `text` is its one spelling."""

    def __init__(self, section: type, name: str, text: str, budget_frames: int) -> None:
        self._section, self._name, self._key = section, name, f"agent.{name}"
        self._function = None
        if plugins.is_plugin(text):
            self.text, self._function = text, plugins.load(text)
            return
        places, values = zip(*map(self._split_point, text.strip("{}").split(",")), strict=True)
        unit = "%" if any(place.endswith("%") for place in places) else ""
        numbers = [self._parse_place(place, unit) for place in places]
        points = sorted(zip(numbers, map(self._checked, values), strict=True), key=lambda p: p[0])
        self.text = ",".join(f"{place:.15g}{unit}:{value!r}" for place, value in points)
        self._shares = [place / (100 if unit else budget_frames) for place, _ in points]
        self._values = [value for _, value in points]

    def __call__(self, progress: float) -> float:
        progress = min(progress, 1.0)  # the last batch may pass the budget
        if self._function:
            try:
                return self._checked(float(self._function(progress)))
            except Exception as error:
                cause = str(error) if isinstance(error, InputError) else traceback.format_exc()
                raise InputError(f"{self.text} failed at progress {progress:g}: {cause}") from error
        after = bisect.bisect_right(self._shares, progress)
        if after in (0, len(self._shares)):
            return self._values[after and -1]
        start, end = self._shares[after - 1 : after + 1]
        first, last = self._values[after - 1 : after + 1]
        return first + (last - first) * (progress - start) / (end - start)

    def _split_point(self, point: str) -> list[str]:
        parts = [part.strip().strip("'\"") for part in point.split(":")]
        if len(parts) != 2:
            raise InputError(
                f"{self._key} takes a number, points such as 0:0.1,1M:0.01, or file.py:function, "
                f"and {point.strip()!r} is none of these"
            )
        return parts

    def _parse_place(self, place: str, unit: str) -> float:
        what, high = f"a point of {self._key}", 100 if place.endswith("%") else settings.LARGEST
        number = settings.parse_number(what, place.removesuffix("%"), float, 0, high)
        if unit and number and not place.endswith(unit):
            raise InputError(f"{self._key} has points both in frames and in percent. Use one kind")
        if not unit and number % 1:
            raise InputError(
                f"{what} counts frames, so write {place} of the budget as a percentage"
            )
        return number

    def _checked(self, value: object) -> float:
        number = settings.parse(self._section, self._name, value, "agent.")
        if number is None:
            raise InputError(f"a point of {self._key} has no value")
        return number


def as_settings(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Gives each schedule as the text of its setting, however a file or config.json holds it."""
    values, points = dict(layer), dict[str, list[str]]()
    for key, value in layer.items():
        if match := _POINT_KEY.fullmatch(key):
            if match[1] in layer:
                raise InputError(f"{match[1]} is given twice")
            points.setdefault(match[1], []).append(f"{match[2]}:{values.pop(key)}")
        elif key.startswith(f"{SECTION}."):
            points[key.replace(SECTION, "agent", 1)] = [str(values.pop(key))]
        elif key == SECTION and not value:
            del values[key]
    values |= {key: ",".join(each) for key, each in points.items()}
    for key, value in values.items():
        if key.startswith("agent.") and plugins.is_plugin(text := str(value).strip()):
            values[key] = plugins.anchor(text)
    return values


def split(
    section: type, values: Mapping[str, Any], chosen: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Gives an agent's settings as they are at the start, and the text of each schedule.

    Args:
        chosen: Those of the values that are no defaults.
    """
    kinds, fields = typing.get_type_hints(section), {f.name for f in dataclasses.fields(section)}
    first, texts = dict(values), {}
    for name, value in sorted(values.items()):
        if name not in fields or ":" not in str(value):
            continue
        if kinds[name] in (int, int | None):
            raise InputError(
                f"agent.{name} cannot follow a schedule. Whole numbers fix shapes, sizes and "
                "counts at the start of a run"
            )
        for (owner, fixed), reason in _FIXED.items():
            if fixed == name and issubclass(section, owner):
                raise InputError(f"agent.{name} cannot follow a schedule. {reason}")
        if kinds[name] not in (float, float | None):
            continue
        schedule = Schedule(section, name, str(value).strip(), budget_frames=1)
        trial = [schedule(index / (_TRIAL_POINTS - 1)) for index in range(_TRIAL_POINTS)]
        first[name], texts[name] = trial[0], schedule.text
        for other in _TURNED_OFF.get(name, {}).keys() & fields:
            off = first[other] = _TURNED_OFF[name][other]
            if settings.parse(section, other, chosen.get(other, off), "agent.") != off:
                raise InputError(f"a schedule for agent.{name} replaces agent.{other}. Give one")
    return first, texts
