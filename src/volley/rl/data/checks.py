"""Checks of recorded steps that go beyond their columns' types."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs import masks
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, check_categories
from volley.envs.step import Step
from volley.rl.core.variables import Arrays
from volley.rl.data import columns
from volley.rl.data.inputs import Part
from volley.rl.data.schema import read_header


def check_same_spec(expected: EnvSpec, actual: EnvSpec, where: str) -> None:
    def described(spec: EnvSpec) -> dict[str, Any]:
        actions = {
            name: f"{leaf} from {leaf.minimum} to {leaf.maximum}"
            for name, leaf in columns.named("action", spec.action).items()
        }
        leaves = columns.named("observation", spec.observation) | actions
        return {f"column {name!r}": str(leaf) for name, leaf in leaves.items()} | {
            name: getattr(spec, name) for name in ("frames_per_step", "is_frame_stack")
        }

    wanted, found = described(expected), described(actual)
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise InputError(f"{where}, {name}: expected {wanted.get(name)}, got {found.get(name)}")


def check_same_game(expected: dict[str, Any], actual: dict[str, Any], where: str) -> None:
    """Many games share one spec, so this compares names, without the folder of a user's file."""
    for key in ("name", "clip_rewards"):
        wanted, found = (plugins.short_name(str(env.get(key))) for env in (expected, actual))
        if wanted != found:
            raise InputError(f"{where} has env.{key}={found}, where {wanted} was expected")


def checked_arrays(
    batch: pa.RecordBatch, specs: Mapping[str, ArraySpec], finite: Collection[str], where: str
) -> Arrays:
    """Converts columns. It refuses unknown categories, and NaN or infinity in those of `finite`."""
    arrays = columns.to_arrays(batch, specs, where)
    for name, array in arrays.items():
        column = f"{where}, column {name!r}"
        if name in finite and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{column}: {array[~np.isfinite(array)][0]} is not a finite number")
        check_categories(specs[name], array, column)
    return arrays


def with_checked_mask(steps: Step, spec: EnvSpec, where: str) -> Step:
    """Refuses an episode in which a masked action was played."""
    mask = masks.checked(spec.action, steps.action_mask, steps.is_last, f"{where}: {masks.KEY}")
    is_masked = ~masks.is_legal(spec.action, mask, steps.action).all(-1) & ~steps.is_last
    if is_masked.any():
        raise InputError(
            f"{where}, step {is_masked.argmax()}: the column {masks.KEY!r} forbids the action"
        )
    return steps._replace(action_mask=mask)


def checked_batches(part: Part, names: Iterable[str]) -> Iterator[tuple[pa.RecordBatch, Arrays]]:
    """Yields each batch with the columns that delimit its episodes. Refuses incomplete episodes."""
    marker_specs = dict.fromkeys(("is_first", "is_last", "is_terminal"), ArraySpec((), bool))
    if "step" in part.schema.names and read_header(part.schema, part.name):
        marker_specs["step"] = ArraySpec((), np.int64)
    columns.check_schema(part.schema, marker_specs, part.name)
    rows, was_last, last_step = 0, True, 0
    for batch in part.batches({*names, *marker_specs}):
        markers = columns.to_arrays(batch, marker_specs, part.name)
        is_first, is_last = markers["is_first"], markers["is_last"]
        follows_last = np.append(was_last, is_last[:-1])
        faults = {
            ("is_first", "an episode lacks its first row"): follows_last & ~is_first,
            ("is_last", "the episode before it lacks its last row"): is_first & ~follows_last,
            ("is_terminal", "it is set, but is_last is not"): markers["is_terminal"] & ~is_last,
        }
        if "step" in markers:
            due = np.where(is_first, 0, np.append(last_step, markers["step"][:-1]) + 1)
            faults["step", "rows are missing or out of order"] = markers["step"] != due
            last_step = markers["step"][-1]
        for (name, cause), is_faulty in faults.items():
            if is_faulty.any():
                row = rows + is_faulty.argmax()
                raise InputError(f"{part.name}, column {name!r}, row {row}: {cause}")
        rows, was_last = rows + batch.num_rows, is_last[-1]
        yield batch, markers
    if not was_last:
        raise InputError(f"{part.name} is cut short: column 'is_last' is false in its last row")
