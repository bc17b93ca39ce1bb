"""Specs: the shape, dtype and bounds of every array in a nest, with a JSON form."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import tree

from volley.common.errors import InputError

Nest: TypeAlias = Any  # dicts and tuples, to any depth, with arrays, tensors or specs as leaves

# Environments that mean no bound write infinity, the largest float or `sys.maxsize`.
LARGEST_BOUND = 1e18
_UNSTATED_LARGEST_BOUND = 1e6  # of a stored spec that does not give its own
_MAX_CATEGORIES = 4096


class SpecMismatchError(ValueError):
    """A nest differs from its spec. Each line gives a path, what was expected and what came."""


@dataclasses.dataclass(frozen=True, eq=False)
class ArraySpec:
    """One array. Bounds are inclusive, broadcast against the shape, and may be infinite."""

    shape: tuple[int, ...]
    dtype: Any
    minimum: Any = None
    maximum: Any = None
    largest_bound: float = LARGEST_BOUND  # one of this size or more counts as none

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        for name in ("minimum", "maximum"):
            if getattr(self, name) is not None:
                bound = np.broadcast_to(np.asarray(getattr(self, name), self.dtype), self.shape)
                is_uniform = bound.size > 0 and (bound == bound.flat[0]).all()
                object.__setattr__(self, name, np.array(bound.flat[0] if is_uniform else bound))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArraySpec) and to_json(self) == to_json(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __str__(self) -> str:
        return _describe(self)

    @property
    def is_bounded(self) -> np.ndarray:
        """Whether each element has both bounds."""
        if self.minimum is None or self.maximum is None:
            return np.array(False)
        return (self.minimum > -self.largest_bound) & (self.maximum < self.largest_bound)

    @functools.cached_property
    def categories(self) -> int | None:
        """The length of each number's one-hot code, or None if the numbers are quantities."""
        is_index = self.dtype == np.int32 or (not self.shape and self.dtype.kind in "iu")
        if not (is_index and self.is_bounded.all()):
            return None
        count = int((self.maximum.astype(np.int64) - self.minimum).max()) + 1
        return count if count * math.prod(self.shape) <= _MAX_CATEGORIES else None

    @functools.cached_property
    def choice_counts(self) -> np.ndarray:
        """How many values each integer has, as Python's integers, which cannot overflow."""
        if self.dtype.kind == "f":
            return np.zeros(0, object)
        low, high = (
            np.broadcast_to(x, self.shape).astype(object) for x in (self.minimum, self.maximum)
        )
        return np.asarray(high - low + 1, object)

    def centre_and_half_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives the middle of the bounds and their distance from it, or 0 and 1 without any."""
        is_bounded = self.is_bounded
        low = np.where(is_bounded, self.minimum, -1).astype(np.float64)
        high = np.where(is_bounded, self.maximum, 1).astype(np.float64)
        half_range = np.where(high > low, (high - low) / 2, 1)
        return ((low + high) / 2).astype(np.float32), half_range.astype(np.float32)


def spec_of(nest: Nest) -> Nest:
    """Gives the unbounded specs of a nest of arrays."""
    return tree.map_structure(lambda array: ArraySpec(array.shape, array.dtype), nest)


def with_leading(specs: Nest, *sizes: int) -> Nest:
    """Puts axes, such as time and batch, in front of every spec."""
    return tree.map_structure(
        lambda spec: dataclasses.replace(spec, shape=(*sizes, *spec.shape)), specs
    )


def zeros(specs: Nest) -> Nest:
    def blank(spec: ArraySpec) -> np.ndarray:
        is_text = spec.dtype.hasobject
        return np.full(spec.shape, b"", object) if is_text else np.zeros(spec.shape, spec.dtype)

    return tree.map_structure(blank, specs)


def by_path(nest: Nest) -> dict[str, Any]:
    """Flattens a nest to `{"steps/reward": leaf}`, in the order of `tree.flatten`."""
    return {"/".join(map(_escape, path)): leaf for path, leaf in tree.flatten_with_path(nest)}


def check(specs: Nest, nest: Nest, what: str) -> None:
    """Refuses a nest of arrays or specs whose paths, shapes or dtypes differ from `specs`."""
    check_paths(by_path(specs), by_path(nest), what)


def check_paths(expected: Mapping[str, Any], actual: Mapping[str, Any], what: str) -> None:
    """Like `check`, for nests that `by_path` has flattened."""
    faults = [
        f"  {path or 'the value'}: expected {_describe(expected.get(path))}, "
        f"got {_describe(actual.get(path))}"
        for path in {**expected, **actual}
        if _layout(expected.get(path)) != _layout(actual.get(path))
    ]
    if faults:
        raise SpecMismatchError("\n".join([f"{what}:", *faults]))


def check_categories(spec: ArraySpec, array: np.ndarray, what: str) -> None:
    """Environments overstep the bounds of quantities, but an unknown category has no meaning."""
    is_discrete = not spec.shape and spec.dtype.kind in "iu" and spec.is_bounded
    if is_discrete or spec.categories:
        is_stray = (array < spec.minimum) | (array > spec.maximum)
        if is_stray.any():
            raise InputError(
                f"{what}: expected {spec.minimum} to {spec.maximum}, "
                f"got the value {array[is_stray][0]}"
            )


def to_json(specs: Nest) -> dict[str, Any]:
    """Gives strict JSON data that `from_json` turns back. Named tuples come back as dicts."""
    if isinstance(specs, ArraySpec):
        bounds = {"minimum": specs.minimum, "maximum": specs.maximum}
        unstated = dataclasses.replace(specs, largest_bound=_UNSTATED_LARGEST_BOUND)
        is_implied = np.array_equal(specs.is_bounded, unstated.is_bounded)
        return {
            "shape": list(specs.shape),
            "dtype": specs.dtype.name,
            **{name: _bound_to_json(bound) for name, bound in bounds.items() if bound is not None},
            **({} if is_implied else {"largest_bound": specs.largest_bound}),
        }
    if hasattr(specs, "_asdict"):
        specs = specs._asdict()
    if isinstance(specs, Mapping):
        return {"dict": {key: to_json(child) for key, child in specs.items()}}
    return {"tuple": [to_json(child) for child in specs]}


def from_json(data: Mapping[str, Any]) -> Nest:
    if "dict" in data:
        return {key: from_json(child) for key, child in data["dict"].items()}
    if "tuple" in data:
        return tuple(from_json(child) for child in data["tuple"])
    return ArraySpec(**{"largest_bound": _UNSTATED_LARGEST_BOUND, **data})


def layouts_to_json(specs: Nest) -> dict[str, Any]:
    """Gives each path's shape and dtype, which is all that `check_paths` compares."""
    return {path: [spec.shape, spec.dtype.name] for path, spec in by_path(specs).items()}


def layouts_from_json(data: Mapping[str, Any]) -> dict[str, ArraySpec]:
    return {path: ArraySpec(*layout) for path, layout in data.items()}


def _bound_to_json(bound: np.ndarray) -> Any:
    # JSON has no infinity. NumPy reads "inf" back by itself.
    plain = bound.astype(object)
    plain[bound == np.inf] = "inf"
    plain[bound == -np.inf] = "-inf"
    return plain.tolist()


def _escape(key: object) -> str:
    return str(key).replace("%", "%25").replace("/", "%2F")


def _layout(leaf: Any) -> object:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return leaf.dtype, tuple(leaf.shape)
    return type(leaf)


def _describe(leaf: Any) -> str:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return f"{leaf.dtype}{list(leaf.shape)}"
    return "no such field" if leaf is None else f"a Python {type(leaf).__name__}"
