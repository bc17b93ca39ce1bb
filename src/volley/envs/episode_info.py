"""The numbers in the `info` of an episode's last step, such as `is_success`."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from volley.envs import masks

Info = Mapping[str, float]

MAX_NAMES = 100
_LARGEST = 3e38  # TensorBoard keeps a float32, and a sum must not overflow
_MAX_DEPTH = 4
_MAX_NAME_LENGTH = 100
_UNSAFE = re.compile(r"[^\w./ -]")  # a name heads a column, and is a TensorBoard tag


def numbers_in(info: Any) -> dict[str, float]:
    """Gives the finite numbers and flags. Those of a nested mapping are named `outer/inner`."""
    return dict(itertools.islice(_numbers(info, ()), MAX_NAMES))


def means(infos: Iterable[Info]) -> dict[str, float]:
    """Gives each number's mean over the episodes that have it."""
    by_name: dict[str, list[float]] = {}
    for info in infos:
        for name, value in info.items():
            by_name.setdefault(name, []).append(value)
    return {name: statistics.fmean(by_name[name]) for name in sorted(by_name)}


def _numbers(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping) and len(path) < _MAX_DEPTH:
        for key, each in value.items():
            if key != masks.KEY:
                yield from _numbers(each, (*path, key))
    elif path and isinstance(value, int | float | np.generic | np.ndarray):
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf" and abs(array.item()) < _LARGEST:
            name = _UNSAFE.sub("_", "/".join(map(str, path)))
            yield name[:_MAX_NAME_LENGTH], float(array.item())
