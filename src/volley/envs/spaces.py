"""From Gymnasium's spaces to specs, and from their values to arrays."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec, Nest


def to_spec(space: gymnasium.Space, largest_bound: float) -> Nest:
    match space:
        case spaces.Dict():
            return {key: to_spec(child, largest_bound) for key, child in space.items()}
        case spaces.Tuple():
            return tuple(to_spec(child, largest_bound) for child in space)
        case spaces.Box():
            return ArraySpec(space.shape, space.dtype, space.low, space.high, largest_bound)
        case spaces.Discrete():
            return ArraySpec((), np.int32, space.start, space.start + space.n - 1, largest_bound)
        case spaces.MultiDiscrete():
            last = space.start + space.nvec - 1
            return ArraySpec(space.shape, np.int32, space.start, last, largest_bound)
        case spaces.MultiBinary():
            return ArraySpec(space.shape, np.int8, 0, 1)
    raise InputError(f"the space {space} has no fixed shape, so it cannot be batched")


def as_arrays(value: Any, spec: Nest) -> Nest:
    """Casts what keeps its value, and leaves the rest for `specs.check` to name."""
    if isinstance(spec, ArraySpec):
        if not isinstance(value, np.ndarray) and isinstance(value, Mapping):  # the slower test last
            return value
        array = np.array(value)
        cast = array.astype(spec.dtype, copy=False)
        is_faithful = cast is array or spec.dtype.kind == "f" or np.array_equal(cast, array)
        return cast if is_faithful else array
    if isinstance(spec, dict) and isinstance(value, Mapping):
        return {key: as_arrays(child, spec.get(key)) for key, child in value.items()}
    if isinstance(spec, tuple) and isinstance(value, tuple | list) and len(value) == len(spec):
        return tuple(map(as_arrays, value, spec))
    return value


def fits(arrays: Any, spec: Nest) -> bool:
    """Whether what `as_arrays` gave matches. `specs.check` takes longer than a simple step."""
    if isinstance(spec, ArraySpec):
        is_array = isinstance(arrays, np.ndarray)
        return is_array and arrays.shape == spec.shape and arrays.dtype == spec.dtype
    if type(arrays) is not type(spec) or len(arrays) != len(spec):
        return False
    if isinstance(spec, dict):
        return all(fits(arrays.get(key), child) for key, child in spec.items())
    return all(map(fits, arrays, spec))
