"""Reads the `search` section of a sweep file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from volley.common import settings
from volley.common.errors import InputError, unknown
from volley.launch.rundir.search_folder import Range, Search, SearchOptions
from volley.launch.sweep import grid
from volley.launch.sweep.grid import Layer

_RANGE_KEYS = ("low", "high", "log")
# Trials that differ in these could not be compared.
_FIXED = ("env", "env.name", "seed", "frames", "stop_at_score", "dataset.epochs")
_FORMS = "{low: 1e-5, high: 1e-2, log: true}, or a list of choices"


def build(
    values: Mapping[str, Any], envs: Mapping[str, str], seeds: Sequence[int], shared: Layer
) -> Search:
    """`values` has what the section holds, by dotted key."""
    for key, value in shared.items():
        if grid.is_axis(key, value) and len(value) != 1:
            raise InputError(f"a search takes no grid. Move the list of {key} to search.ranges")
    own: dict[str, Any] = {}
    ends: dict[str, dict[str, Any]] = {}
    choices: dict[str, dict[str, Layer]] = {}
    for key, value in values.items():
        heading, _, rest = key.partition(".")
        setting, _, last = rest.rpartition(".")
        if heading not in ("ranges", ""):
            own[key] = value
        elif rest and isinstance(value, list):
            choices[rest] = grid.choices(rest, value)
        elif setting and last in _RANGE_KEYS:
            ends.setdefault(setting, {})[last] = value
        elif any(f"ranges.{setting}.{known}" in values for known in _RANGE_KEYS):
            raise unknown(f"key of the range of {setting}", last, _RANGE_KEYS)
        elif rest:
            raise InputError(f"in search.ranges, {rest} needs a range such as {_FORMS}")
    if unread := own.keys() - (names := vars(SearchOptions()).keys()):
        raise unknown("key of search", min(unread).split(".")[0], [*names, "ranges"])
    if not (ends or choices):
        raise InputError(f"search.ranges must give a setting a range such as {_FORMS}")
    _check_keys(ends, choices)
    options = settings.build_nested(SearchOptions, own, "search.")
    if options.window_frames and options.scores != "training":
        raise InputError("search.window_frames is for training scores")
    ((_, layers),) = grid.expand("", shared, {})
    ranges = {key: _range(key, given) for key, given in ends.items()}
    return Search(options, envs, list(seeds), layers, ranges, choices)


def _check_keys(ends: Mapping[str, Any], choices: Mapping[str, Mapping[str, Layer]]) -> None:
    keys = list(ends)
    for layers in choices.values():
        keys += {key for layer in layers.values() for key in layer}
    for key in keys:
        if key in _FIXED:
            raise InputError(f"{key} cannot be searched, since all trials must share it")
        if keys.count(key) > 1:
            raise InputError(f"search.ranges gives {key} twice")


def _range(key: str, given: Mapping[str, Any]) -> Range:
    if not {"low", "high"} <= given.keys():
        raise InputError(f"the range of {key} needs both low and high")
    low, high = (_number(f"{key}.{end}", str(given[end])) for end in ("low", "high"))
    log = settings.parse_bool(f"{key}.log", str(given.get("log", False)))
    if low >= high:
        raise InputError(f"the range of {key} needs low below high, and has {low} and {high}")
    if log and low <= 0:
        raise InputError(f"the range of {key} has log: true, so low must be above 0")
    return Range(low, high, log)


def _number(key: str, text: str) -> float:
    """The spelling matters only to an environment's keyword, which has no declared type."""
    kind = float if re.search(r"\.|e-", text, re.IGNORECASE) else int
    return settings.parse_number(key, text, kind, -settings.LARGEST)
