"""Reads a YAML or JSON file into `{"agent.epochs": "3"}`.

YAML values stay text, and each setting's own type reads them. YAML's guesses would make text of
`1e-4` and an octal number of `010`.
"""

import collections
import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from volley.common.errors import InputError
from volley.common.settings import LIST_SETTINGS

MAX_BYTES = 256 * 1024
MAX_DEPTH = 8
MAX_VALUES = 5000  # after aliases are expanded

_REPEATED = object()  # the value of a key that a mapping gives twice
_TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep"
# An environment's keyword, in a config or a sweep file. In a search, its mapping is a range.
_KEYWORD = re.compile(r"(settings\.|variants\..+\.)?env\.kwargs\..+")


class Quoted(str):
    """Text that stood in quotes. Only a setting with no declared type asks."""


def read(path: Path, allows_lists: bool = False) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for keys, value in read_paths(path).items():
        key = ".".join(keys)
        if key in values:
            raise InputError(f"{path}: {key} is given twice")
        takes_list = allows_lists or key in LIST_SETTINGS or key.startswith("env.kwargs.")
        if isinstance(value, list) and not takes_list:
            raise InputError(f"{path}: {key} takes one value, not a list")
        values[key] = value
    return values


def read_paths(path: Path) -> dict[tuple[str, ...], Any]:
    """Gives each value by the keys that lead to it, for a file whose keys may hold dots."""
    try:
        with path.open("rb") as file:
            return dict(flatten(_parse(file.read(MAX_BYTES + 1))))
    except OSError as error:
        problem = error.strerror
    except RecursionError:
        problem = _TOO_DEEP
    except yaml.reader.ReaderError as error:
        problem = f"position {error.position} is not UTF-8 text; save the file as UTF-8"
    except (yaml.YAMLError, ValueError) as error:
        problem = _one_line(error)
    raise InputError(f"{path}: {problem}")


def parse_value(text: str) -> Any:
    """Reads one value as it would be read in a file, such as `[a, b]` or `{a: 1}`."""
    try:
        return _parse(text.encode())
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(_one_line(error)) from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).replace('in "<byte string>", ', "").split())


def launcher(layers: Sequence[Mapping[str, Any]]) -> str:
    """Gives the launcher that layers name, without the imports that resolving them takes."""
    keys = ("launcher", "launcher.name")
    names = [layer[key] for layer in layers for key in keys if key in layer]
    return str(names[-1]).strip().lower() if names else "local"


class _Loader(yaml.BaseLoader):
    """Adds merge keys and the marking of repeated keys to the loader that leaves values as text."""

    def construct_scalar(self, node: Any) -> str:
        text = super().construct_scalar(node)
        return Quoted(text) if node.style else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        pairs = self.construct_pairs(node)
        merged = [value for key, value in reversed(pairs) if key == "<<"]
        sources = [each for v in merged for each in (v if isinstance(v, list) else [v])]
        line = node.start_mark.line + 1
        if not all(isinstance(key, str) for key, _ in pairs):
            raise InputError(f"line {line}: a key must be a plain name")
        if not all(isinstance(source, dict) for source in sources):
            raise InputError(f"line {line}: << takes `key: value` lines")
        own = _as_dict(pair for pair in pairs if pair[0] != "<<")
        return dict(collections.ChainMap(own, *sources))


def _as_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        mapping[key.strip()] = _REPEATED if key.strip() in mapping else value
    return mapping


def _all_quoted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _all_quoted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_all_quoted, value)]
    return Quoted(value) if isinstance(value, str) else value


def _parse(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise InputError(f"the file is larger than {MAX_BYTES // 1024} KiB")
    # PyYAML does not read all JSON: it refuses tabs, and splits an escaped emoji in two.
    with contextlib.suppress(ValueError):
        return _all_quoted(json.loads(data, object_pairs_hook=_as_dict))
    documents = [d for d in yaml.load_all(data, _Loader) if d != "" or isinstance(d, Quoted)]
    if len(documents) > 1:
        raise InputError("expected one YAML document, found several")
    values = list(documents)
    for value in values:  # a few aliases can stand for billions of values
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            raise InputError(f"the file holds more than {MAX_VALUES} values, counting aliases")
    return documents[0] if documents else {}


def flatten(
    mapping: Any, parents: tuple[str, ...] = (), is_stored: bool = False
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A keyword's value stays whole. So does all of `env.kwargs` in a run's own config."""
    if not isinstance(mapping, dict):
        raise InputError("expected settings as `key: value` lines")
    if len(parents) >= MAX_DEPTH:
        raise InputError(_TOO_DEEP)
    is_stored = is_stored if parents else "format" in mapping
    for key, value in mapping.items():
        path = (*parents, key)
        if value is _REPEATED:
            raise InputError(f"{'.'.join(path)} is given twice")
        if _KEYWORD.fullmatch(".".join(path)) or (is_stored and path == ("env", "kwargs")):
            yield path, value
        elif isinstance(value, dict) and value:
            yield from flatten(value, path, is_stored)
        else:  # `{}` is a heading with nothing under it
            yield path, "" if value == {} else value
