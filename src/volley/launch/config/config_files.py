"""Reads a YAML or JSON file into `{"agent.epochs": "3"}`.

YAML values stay text, and each setting's own type reads them. YAML's guesses would make text of
`1e-4` and an octal number of `010`.
"""

import codecs
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from volley.common.errors import InputError

MOST_BYTES = 256 * 1024
MOST_DEPTH = 8
MOST_VALUES = 5000  # after aliases are expanded


class _Pairs(list):
    """A mapping as it was written, repeated keys and all."""


def read(path: Path, allows_lists: bool = False) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for keys, value in read_paths(path).items():
        key = ".".join(keys)
        if key in values:
            raise InputError(f"{path}: {key} is given twice")
        if isinstance(value, list) and not allows_lists:
            raise InputError(f"{path}: {key} takes one value, not a list")
        values[key] = value
    return values


def read_paths(path: Path) -> dict[tuple[str, ...], Any]:
    """Gives each value by the keys that lead to it, for a file whose keys may hold dots."""
    try:
        document = _parse(_read_text(path))
        if not isinstance(document, _Pairs):
            raise InputError("expected settings as `key: value` lines")
        return dict(_flatten(document))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise InputError(f"the file is larger than {MOST_BYTES // 1024} KiB")
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InputError(error.strerror) from error
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from error


def _parse(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_Pairs)
    except (ValueError, RecursionError):
        pass
    try:
        _check_depth(text)
        documents = [n for n in yaml.compose_all(text, yaml.BaseLoader) if n.value != ""]
    except yaml.YAMLError as error:
        raise InputError(
            " ".join(str(error).replace('in "<unicode string>", ', "").split())
        ) from error
    if len(documents) > 1:
        raise InputError("expected one YAML document, found several")
    return _expand(documents[0], 0, iter(range(MOST_VALUES))) if documents else _Pairs()


def _check_depth(text: str) -> None:
    # Before composing, which recurses.
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _refuse_deep(depth)


def _refuse_deep(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise InputError(f"settings are nested more than {MOST_DEPTH} deep")


def _expand(node: yaml.Node, depth: int, allowance: Iterator[int]) -> Any:
    _refuse_deep(depth)
    if next(allowance, None) is None:
        raise InputError(f"the file holds more than {MOST_VALUES} values, counting aliases")
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_expand(child, depth + 1, allowance) for child in node.value]
    pairs = _Pairs()
    merged: dict[str, Any] = {}
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"line {key.start_mark.line + 1}: a key must be a plain name")
        value = _expand(child, depth + 1, allowance)
        sources = value if type(value) is list else [value]
        if key.value == "<<" and all(isinstance(each, _Pairs) for each in sources):
            for source in reversed(sources):  # the first wins
                merged.update(source)
        else:
            pairs.append((key.value, value))
    own_keys = {key for key, _ in pairs}
    return _Pairs([*(pair for pair in merged.items() if pair[0] not in own_keys), *pairs])


def _flatten(pairs: _Pairs, parents: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    _refuse_deep(len(parents) + 1)
    seen = set()
    for key, value in pairs:
        path = (*parents, key.strip())
        if path in seen:
            raise InputError(f"{'.'.join(path)} is given twice")
        seen.add(path)
        if isinstance(value, _Pairs) and value:
            yield from _flatten(value, path)
        else:  # `{}` is a heading with nothing under it
            yield path, "" if isinstance(value, _Pairs) else value


def launcher(layers: Sequence[Mapping[str, Any]]) -> str:
    """Gives the launcher that layers name, without the imports that resolving them takes."""
    keys = ("launcher", "launcher.name")
    names = [layer[key] for layer in layers for key in keys if key in layer]
    return str(names[-1]).strip().lower() if names else "local"
