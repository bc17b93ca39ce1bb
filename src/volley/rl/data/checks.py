"""What recorded steps must satisfy beyond their columns' types."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, check_categories
from volley.rl.core.variables import Arrays
from volley.rl.data import columns
from volley.rl.data.inputs import Part
from volley.rl.data.schema import read_header


def check_same_spec(expected: EnvSpec, came: EnvSpec, where: str) -> None:
    def described(spec: EnvSpec) -> dict[str, Any]:
        actions = {
            name: f"{leaf} from {leaf.minimum} to {leaf.maximum}"
            for name, leaf in columns.named("action", spec.action).items()
        }
        leaves = columns.named("observation", spec.observation) | actions
        return {f"column {name!r}": str(leaf) for name, leaf in leaves.items()} | {
            name: getattr(spec, name) for name in ("frames_per_step", "is_frame_stack")
        }

    wanted, found = described(expected), described(came)
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise InputError(f"{where}, {name}: expected {wanted.get(name)}, got {found.get(name)}")


def check_same_game(expected: dict[str, Any], came: dict[str, Any], where: str) -> None:
    """Many games share one spec. The file of a user's own may lie elsewhere on each machine."""
    for key in ("name", "clip_rewards"):
        wanted, found = (plugins.short_name(str(env.get(key))) for env in (expected, came))
        if wanted != found:
            raise InputError(f"{where} has env.{key}={found}, where {wanted} was expected")


def check_values(arrays: Arrays, spec: EnvSpec, where: str) -> None:
    """Refuses what would train an agent wrongly without a word: odd rewards and categories."""
    action_specs = columns.named("action", spec.action)
    for name in ("reward", "episode_return", *action_specs):
        if name in arrays:
            columns.check_finite(arrays[name], name, where)
    for name, leaf in (columns.named("observation", spec.observation) | action_specs).items():
        if name in arrays:
            check_categories(leaf, arrays[name], f"{where}, column {name!r}")


def checked_batches(part: Part, names: Iterable[str]) -> Iterator[tuple[pa.RecordBatch, Arrays]]:
    """Gives each batch with the columns that mark its episodes, and refuses broken episodes."""
    mark_specs = dict.fromkeys(("is_first", "is_last", "is_terminal"), ArraySpec((), bool))
    if "step" in part.schema.names and read_header(part.schema, part.name):
        mark_specs["step"] = ArraySpec((), np.int64)
    columns.check_schema(part.schema, mark_specs, part.name)
    rows, was_last, last_step = 0, True, 0
    for batch in part.batches({*names, *mark_specs}):
        marks = {n: columns.to_array(batch, n, spec, part.name) for n, spec in mark_specs.items()}
        is_first, is_last = marks["is_first"], marks["is_last"]
        follows_last = np.append(was_last, is_last[:-1])
        faults = {
            ("is_first", "an episode lacks its first row"): follows_last & ~is_first,
            ("is_last", "the episode before it lacks its last row"): is_first & ~follows_last,
            ("is_terminal", "it is set, but is_last is not"): marks["is_terminal"] & ~is_last,
        }
        if "step" in marks:
            due = np.where(is_first, 0, np.append(last_step, marks["step"][:-1]) + 1)
            faults["step", "rows are missing or out of order"] = marks["step"] != due
            last_step = marks["step"][-1]
        for (name, cause), is_faulty in faults.items():
            if is_faulty.any():
                row = rows + is_faulty.argmax()
                raise InputError(f"{part.name}, column {name!r}, row {row}: {cause}")
        rows, was_last = rows + batch.num_rows, is_last[-1]
        yield batch, marks
    if not was_last:
        raise InputError(f"{part.name} is cut short: column 'is_last' is false in its last row")
