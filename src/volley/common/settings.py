"""Typed settings: dataclass fields with ranges, read from text as people type it."""

import contextlib
import dataclasses
import json
import math
import re
import types
import typing
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, Literal, TypeVar

from volley.common.errors import InputError, unknown

Section = TypeVar("Section")

LARGEST = 2**63 - 1
LIST_SETTINGS = ("hooks", "env.wrappers")  # of a run. All others take one value

_NUMBER = re.compile(
    r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:e[+-]?\d{1,3})?) ?([kmb]?)", re.IGNORECASE | re.ASCII
)
_SUFFIX_POWERS = {"": 0, "k": 3, "m": 6, "b": 9}
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")
_NONE = ("", "~", "null", "none")


def setting(default: Any, low: float, high: float = LARGEST) -> Any:
    """Declares a number that must lie from `low` to `high`, both included."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def build(section: type[Section], values: Mapping[str, Any], prefix: str = "") -> Section:
    """Makes a settings dataclass from typed values or text. Errors name `prefix` + key."""
    parsed = {name: parse(section, name, value, prefix) for name, value in values.items()}
    return section(**parsed)


def build_nested(section: type[Section], values: Mapping[str, Any], prefix: str = "") -> Section:
    """Like `build`, for dotted keys. A field may also be a section, or a tuple or map of text."""
    kinds = typing.get_type_hints(section)
    by_field: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        name, _, rest = key.partition(".")
        if name not in kinds:
            raise unknown("key", prefix + name, [prefix + known for known in kinds])
        by_field.setdefault(name, {})[rest] = value
    fields = {name: _nested_field(section, name, given, prefix) for name, given in by_field.items()}
    try:
        return section(**fields)
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error


def _nested_field(section: type, name: str, given: dict[str, Any], prefix: str) -> Any:
    """`given` holds the field's own value under "", and what lies below it by its key."""
    key, kind = prefix + name, typing.get_type_hints(section)[name]
    own = given.pop("", None)
    is_blank = str(own).strip().lower() in _NONE
    inner: Any = next(filter(dataclasses.is_dataclass, (kind, *typing.get_args(kind))), None)
    if inner or typing.get_origin(kind) is Mapping:
        if not is_blank:
            raise InputError(f"{key} takes `key: value` lines, not {own!r}")
        if inner:
            return build_nested(inner, given, f"{key}.")
        return {entry: _text(f"{key}.{entry}", value) for entry, value in given.items()}
    if given:
        raise InputError(f"{key} takes a value, not `key: value` lines such as {min(given)!r}")
    if typing.get_origin(kind) is tuple:
        entries = own if isinstance(own, list | tuple) else [] if is_blank else [own]
        return tuple(_text(key, entry).strip() for entry in entries)
    return parse(section, name, _text(key, own), prefix)


def _text(key: str, value: Any) -> str:
    if isinstance(value, list | tuple | dict):
        raise InputError(f"{key} takes one value, not a list")
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise InputError(f"{key} holds a character that no command can take")
    return text


def flatten(section: Any) -> dict[str, Any]:
    """Gives the dotted keys from which `build_nested` makes the same again."""
    values: dict[str, Any] = {}
    for name, value in vars(section).items():
        below = flatten(value) if dataclasses.is_dataclass(value) else value
        if isinstance(below, Mapping):
            values |= {f"{name}.{key}": each for key, each in below.items()}
        elif value is not None:
            values[name] = value
    return values


def parse(section: type, name: str, value: Any, prefix: str = "") -> Any:
    """Gives `value` as the type of the field `name`, within its range."""
    fields = {field.name: field for field in dataclasses.fields(section)}
    key = prefix + name
    if name not in fields:
        raise unknown("setting", key, [prefix + known for known in fields])
    kind = typing.get_type_hints(section)[name]
    if kind == tuple[str, ...]:
        return parse_list(key, value)
    text = str(value).strip()
    if typing.get_origin(kind) in (typing.Union, types.UnionType):
        kinds = set(typing.get_args(kind)) - {type(None)}
        if text.lower() in _NONE:
            return None
        kind = kinds.pop() if len(kinds) == 1 else kind
    if typing.get_origin(kind) is Literal:
        choices = {str(choice).lower(): choice for choice in typing.get_args(kind)}
        if text.lower() not in choices:
            raise unknown(key, text, choices)
        return choices[text.lower()]
    if kind not in (bool, str, int, float):
        raise InputError(f"{key} is a {kind}, but a setting is a bool, str, int, float or Literal")
    if kind is bool:
        return parse_bool(key, text)
    if kind is str:
        return text
    return parse_number(key, text, kind, *fields[name].metadata.get("range", (-LARGEST, LARGEST)))


def parse_list(key: str, value: Any) -> tuple[str, ...]:
    """Reads a list, or text such as `a,b`, `[a, b]` or `["a", "b"]`."""
    if not isinstance(value, list | tuple):
        text = _text(key, value).strip()
        value = [] if text.lower() in _NONE else text.removeprefix("[").removesuffix("]").split(",")
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(text) if text.startswith("[") else value
    return tuple(filter(None, (_text(f"an entry of {key}", entry).strip() for entry in value)))


def parse_bool(key: str, text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise InputError(f"{key} must be true or false, not {text!r}")
    return text.lower() in _TRUE


def parse_number(key: str, text: str, kind: type, low: float, high: float = LARGEST) -> Any:
    """Reads `2M`, `200k`, `2e6`, `2_000_000` or `1e-4` as an int or a float."""
    match = _NUMBER.fullmatch(text.strip()) if len(text) < 100 else None
    if not match:
        raise InputError(f"{key} must be a number such as 3, 1e-4, 200k or 2M, not {text!r}")
    number = Decimal(match[1]).scaleb(_SUFFIX_POWERS[match[2].lower()])
    if kind is int and number != math.floor(number):
        raise InputError(f"{key} must be a whole number, not {text}")
    if not low <= kind(number) <= high:
        raise InputError(f"{key} must be from {low:,} to {high:,}, not {text}")
    return kind(number)
