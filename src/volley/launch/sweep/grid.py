"""A list of values in a sweep file makes a variant of each, and several lists a grid."""

import contextlib
import hashlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from volley.common.errors import InputError
from volley.common.settings import LARGEST, LIST_SETTINGS, parse_number
from volley.launch.config import config_files

Layer = Mapping[str, Any]

_MAX_NAME_BYTES = 160  # a variant's name is also its folder's


def is_axis(key: str, value: Any) -> bool:
    """Where one value is a list, it takes a list of lists."""
    if not isinstance(value, list):
        return False
    return key not in LIST_SETTINGS or any(isinstance(each, list) for each in value)


def choices(key: str, values: Sequence[Any]) -> dict[str, Layer]:
    """Gives the settings that each value stands for, by its label. A mapping gives several."""
    if not values:
        raise InputError(f"{key} has an empty list. For that as its one value, write [[]]")
    layers: dict[str, Layer] = {}
    for value in values:
        paths = config_files.flatten({key: value})
        layer = {".".join(path): each for path, each in paths}
        if (label := _label(value)) in layers:
            raise InputError(f"{key} lists {label} twice")
        layers[label] = layer
    return layers


def size(shared: Layer, own: Layer) -> int:
    return math.prod(len(v) for key, v in {**shared, **own}.items() if is_axis(key, v))


def expand(stem: str, shared: Layer, own: Layer) -> Iterator[tuple[str, list[Layer]]]:
    """Yields the name and the layers of each combination of a variant's lists.

    A name does not depend on the order of the keys, or on how a number is spelled, so that an
    edited file finds its runs again.
    """
    # A variant's own value takes the place of a list that the others share.
    layers = [{k: v for k, v in shared.items() if not (k in own and is_axis(k, v))}, own]
    given = {**shared, **own}
    axes = {key: choices(key, given[key]) for key in sorted(given) if is_axis(key, given[key])}
    for labels in itertools.product(*axes.values()):
        chosen = dict(zip(axes, labels, strict=True))
        values = {key: axes[key][label] for key, label in chosen.items()}
        yield name(stem, chosen), [_filled(layer, values) for layer in layers]


def name(stem: str, chosen: Mapping[str, Any]) -> str:
    words = [f"{key.removeprefix('agent.')}={label}" for key, label in chosen.items()]
    return _shortened(" ".join(filter(None, [stem, *words]))) if words else stem or "default"


def _filled(layer: Layer, values: Mapping[str, Layer]) -> Layer:
    filled: dict[str, Any] = {}
    for key, value in layer.items():
        for own_key, each in (values[key] if is_axis(key, value) else {key: value}).items():
            if own_key in filled:
                raise InputError(f"{own_key} is given twice")
            filled[own_key] = each
    return filled


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(f"{key}={_label(value[key])}" for key in sorted(value)) or "none"
    if isinstance(value, list):
        return "+".join(map(_label, value)) or "none"
    text = str(value).strip()
    with contextlib.suppress(InputError):
        return repr(parse_number("", text, float, -LARGEST)).removesuffix(".0")
    if text.lower() in ("", "~", "null", "none"):
        return "none"
    if text.lower() in ("true", "false"):
        return text.lower()
    return "".join(character if character.isprintable() else "?" for character in text)


def _shortened(text: str) -> str:
    data = text.encode(errors="replace")
    if len(data) <= _MAX_NAME_BYTES:
        return text
    start = data[: _MAX_NAME_BYTES - 9].decode(errors="ignore")
    return f"{start} {hashlib.sha256(data).hexdigest()[:8]}"
