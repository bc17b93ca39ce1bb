"""Builds nests at every step, where dm-tree's checks cost as much as a small network."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tree


def unflatten_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """Does what `tree.unflatten_as` does, for as many leaves as the structure has."""
    return _filled(structure, iter(leaves))


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    return _filled(structure, map(function, tree.flatten(structure)))


def _filled(structure: Any, leaves: Iterator[Any]) -> Any:
    kind = type(structure)
    if kind is dict:
        return structure | {key: _filled(structure[key], leaves) for key in sorted(structure)}
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return tuple.__new__(kind, [_filled(part, leaves) for part in structure])
    if tree.is_nested(structure):
        return tree.map_structure(lambda _: next(leaves), structure)
    return next(leaves)
