"""Action masks. A mask is one flag for each choice of each discrete number in an action."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tree

from volley.common.errors import InputError
from volley.envs.specs import ArraySpec, Nest

KEY = "action_mask"  # in an environment's `info`


def choice_counts(action: Nest) -> list[int]:
    """How many choices each discrete number has, in the order of `tree.flatten`."""
    return [count for leaf in tree.flatten(action) for count in leaf.choice_counts.flat]


def read(action: Nest, given: Any, what: str) -> np.ndarray:
    """Takes the flags as one array, or in any form that a Gymnasium space's `sample` takes."""
    try:
        return _read(action, given)
    except (ValueError, TypeError, LookupError) as error:
        counts = choice_counts(action)
        parts = f", or a part for each of {counts}" if len(counts) > 1 else ""
        try:
            array = np.asarray(given)
            got = f"{array.dtype}{list(array.shape)}: {array}"
        except ValueError:
            got = str(given)
        raise InputError(
            f"{what} must have the shape [{sum(counts)}]{parts}, and hold only 0 and 1. "
            f"It is {got[:200]}"
        ) from error


def checked(action: Nest, masks: np.ndarray, is_last: Any, what: str) -> np.ndarray:
    """Refuses [B] masks that leave no choice. An episode's last one may, and then allows all."""
    has_choice = np.logical_or.reduceat(masks, _starts(action), -1).all(-1, keepdims=True)
    if (is_stuck := ~np.logical_or(has_choice.ravel(), is_last)).any():
        empty = masks[is_stuck][0].astype(int)
        raise InputError(f"{what} leaves no legal action, and the episode has not ended: {empty}")
    return masks | ~has_choice


def is_legal(spec: Nest, masks: np.ndarray, action: Nest) -> np.ndarray:
    """Says for [B] actions whether each of their discrete numbers is allowed."""
    indices = [
        leaf.reshape(len(masks), -1).astype(np.int64) - np.ravel(part.minimum)
        for part, leaf in zip(tree.flatten(spec), tree.flatten(action), strict=True)
        if part.dtype.kind != "f"
    ]
    return np.take_along_axis(masks, np.concatenate(indices, 1) + _starts(spec), 1)


def made_legal(spec: Nest, masks: np.ndarray, action: Nest, random: np.random.Generator) -> Nest:
    """Draws each masked number of [B] actions anew, uniformly from the legal ones."""
    is_kept, leaves = is_legal(spec, masks, action), [x.copy() for x in tree.flatten(action)]
    places = [
        (leaf, index, int(np.broadcast_to(part.minimum, part.shape)[index]))
        for part, leaf in zip(tree.flatten(spec), leaves, strict=True)
        if part.dtype.kind != "f"
        for index in np.ndindex(part.shape)
    ]
    by_number = np.split(masks, _starts(spec)[1:], 1)
    for slot, number in np.argwhere(~is_kept):
        leaf, index, lowest = places[number]
        place = (slot, *index)
        leaf[place] = lowest + random.choice(np.flatnonzero(by_number[number][slot]))
    return tree.unflatten_as(action, leaves)


def _starts(action: Nest) -> np.ndarray:
    return np.cumsum([0, *choice_counts(action)[:-1]])


def _read(action: Nest, given: Any) -> np.ndarray:
    width = sum(choice_counts(action))
    if given is None:
        return np.ones(width, bool)
    if _has_shape(given, (width,)):
        return _flags(given)
    if isinstance(action, dict) and isinstance(given, Mapping) and given.keys() <= action.keys():
        return np.concatenate([_read(action[key], given.get(key)) for key in sorted(action)])
    if isinstance(action, tuple):
        return np.concatenate([_read(*pair) for pair in zip(action, given, strict=True)])
    if not isinstance(action, ArraySpec):
        raise TypeError("it is no mapping of the action's keys")
    counts = action.choice_counts
    if action.dtype == np.int8 and (counts == 2).all() and _has_shape(given, action.shape):
        # MultiBinary's own form: 0 and 1 fix a bit, and 2 leaves it free.
        bits = np.reshape(given, (-1, 1))
        _flags(bits[bits != 2])
        return (bits != [1, 0]).ravel()
    return _read_rows(counts, given)


def _read_rows(counts: Any, given: Any) -> np.ndarray:
    if np.ndim(counts):
        return np.concatenate([_read_rows(*pair) for pair in zip(counts, given, strict=True)])
    if not _has_shape(given, (counts,)):
        raise ValueError("a part has the wrong shape")
    return _flags(given)


def _has_shape(given: Any, shape: tuple[int, ...]) -> bool:
    try:
        array = np.asarray(given)
    except ValueError:  # its parts differ in length
        return False
    return array.shape == shape and array.dtype != object


def _flags(given: Any) -> np.ndarray:
    flags = np.array(given, bool)
    if not np.array_equal(flags, given):
        raise ValueError("a flag is neither 0 nor 1")
    return flags
