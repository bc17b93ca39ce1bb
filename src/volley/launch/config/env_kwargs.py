"""`env.kwargs`, whose values have no declared type. As one setting, it is a JSON object in text."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from volley.common.errors import InputError
from volley.launch.config import config_files

KEY = "env.kwargs"

_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("", "~", "null", "none"), None),
}


def is_part(key: str) -> bool:
    return f"{key}.".startswith(f"{KEY}.")


def as_text(key: str, value: Any) -> str:
    """Gives a value as JSON, in which its type survives any further reading."""
    if key == KEY and isinstance(value, str):
        value = str(value)  # in quotes or not, it spells a mapping
    try:
        return json.dumps(_typed(value), sort_keys=True)
    except (InputError, RecursionError) as error:
        raise InputError(f"{key}: {error}") from error


def from_python(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spells the keywords among a program's settings as JSON, so that no text is read anew."""
    spelled = dict(settings)
    for key, value in settings.items():
        if is_part(key.strip()) and not (key.strip() == KEY and isinstance(value, str)):
            try:
                spelled[key] = json.dumps(_plain(value))
            except (InputError, RecursionError) as error:
                raise InputError(f"{key}: {error}") from error
    return spelled


def joined(values: Mapping[str, Any]) -> dict[str, Any]:
    """Puts each `env.kwargs.NAME` into the mapping that `env.kwargs` gives."""
    kwargs = json.loads(as_text(KEY, values.get(KEY)))
    if not isinstance(kwargs, dict | None):
        raise InputError(f"{KEY} takes `key: value` lines or {KEY}.NAME=VALUE, not {kwargs!r}")
    kwargs = kwargs or {}
    for key in sorted(key for key in values if is_part(key) and key != KEY):
        *parents, name = key.removeprefix(f"{KEY}.").split(".")
        mapping = kwargs
        for parent in parents:
            if not isinstance(mapping.get(parent), dict):
                mapping[parent] = {}
            mapping = mapping[parent]
        mapping[name] = json.loads(as_text(key, values[key]))
    return kwargs


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise InputError(f"the key {key!r} is not text, which config.json needs")
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | int | float | None):
        raise InputError(f"config.json cannot hold a {type(value).__name__}")
    return value


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _typed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_typed, value)]
    if isinstance(value, str) and not isinstance(value, config_files.Quoted):
        return _from_text(value.strip())
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"config.json cannot hold {value}. For no bound, write 1e300")
    if not isinstance(value, str | int | float | None):
        raise InputError("a key is given twice, or a value is no number, text, list or mapping")
    return value


def _from_text(text: str) -> Any:
    if text.startswith(("[", "{", '"', "'")):
        return _typed(config_files.parse_value(text))
    if text.startswith("(") and text.endswith(")"):  # as Python writes a tuple
        return _from_text(f"[{text[1:-1]}]")
    for kind in (int, float):
        try:
            number = kind(text.replace(".inf", "inf"))
        except ValueError:
            continue
        return _typed(number)
    return _WORDS.get(text.lower(), text)
