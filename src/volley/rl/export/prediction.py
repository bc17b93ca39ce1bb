"""A policy's answers to tables of observations, as tables, row for row."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from volley.common.errors import InputError
from volley.rl.core.variables import Arrays
from volley.rl.data import columns
from volley.rl.data.inputs import Part
from volley.rl.export.manifest import SEED, Manifest, by_name
from volley.rl.export.observations import Block, Observations, joined
from volley.rl.export.policy import Policy
from volley.rl.networks.last_action import LAST_ACTION

_ANSWERS = ("action", "value", "probabilities", "q_values", "mean", "log_deviation")
_KEPT_PREFIX = "input/"  # for a kept column that has the name of an answer


def answers_schema(manifest: Manifest, parts: Sequence[Part], kept: Sequence[str]) -> pa.Schema:
    """Gives the kept columns, each in a type that holds every file's, and then the answers."""
    answers = [
        columns.field_of(column, manifest.outputs[name].spec)
        for column, name in _answer_names(manifest).items()
    ]
    taken, fields = {field.name for field in answers}, []
    for name in kept:
        new_name = name
        while new_name in taken:
            new_name = _KEPT_PREFIX + new_name
        taken.add(new_name)
        fields.append(_common_field(parts, name).with_name(new_name))
    return pa.schema([*fields, *answers])


def predict(
    policy: Policy, table: Observations, kept: Sequence[str], schema: pa.Schema, threads: int
) -> Iterator[pa.RecordBatch]:
    """Threads answer a file's blocks while the next is read. A stream is never read ahead."""
    initial = by_name(policy.manifest.inputs, {"state": policy.manifest.initial_state})
    names = _answer_names(policy.manifest).values()
    seeds = itertools.count()

    def answer(block: Block, seed: int) -> pa.RecordBatch:
        if initial:
            outputs = _run_in_order(policy, block, initial, seed)
        else:
            outputs = _run(policy, block.inputs, [seed, 0])
        pairs = zip(kept, schema, strict=False)
        passed = [_copy(block.batch.column(name), field, table.part.name) for name, field in pairs]
        answers = [columns.to_column(outputs[name]) for name in names]
        return pa.record_batch([*passed, *answers], schema=schema)

    workers = 1 if initial else threads
    waiting: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for batch in table.batches():
            done = []
            for block in table.blocks(batch):
                waiting.append(pool.submit(answer, block, next(seeds)))
                if len(waiting) > workers + 1:
                    done.append(waiting.popleft().result())
            while waiting and table.part.is_stream:
                done.append(waiting.popleft().result())
            if done:
                yield joined(done)
        yield from (future.result() for future in waiting)


def _answer_names(manifest: Manifest) -> dict[str, str]:
    """From each column's name to that of the graph's output."""
    return {
        "/".join(map(str, path)): name
        for answer in _ANSWERS
        for name, (path, _) in manifest.outputs.items()
        if path[0] == answer
    }


def _run(policy: Policy, inputs: Arrays, seed: list[int]) -> Arrays:
    if SEED in policy.manifest.inputs:
        inputs = inputs | {SEED: np.array(seed, np.int64)}
    return policy.run(inputs)


def _run_in_order(policy: Policy, block: Block, initial: Arrays, seed: int) -> Arrays:
    """Answers every episode's first row together, then every second row, and so on."""
    _, inputs, stretches, played = block
    assert stretches
    # Longest first, so that those which go on are always the front of the batch.
    episodes, rows_of = zip(
        *sorted(stretches.rows_of.items(), key=lambda pair: -len(pair[1])), strict=True
    )
    state = {name: np.stack([(e.state or initial)[name] for e in episodes]) for name in initial}
    results = {
        name: np.empty((len(stretches.is_first), *port.spec.shape), port.spec.dtype)
        for name, port in policy.manifest.outputs.items()
    }
    going = len(episodes)
    for turn in range(len(rows_of[0])):
        while len(rows_of[going - 1]) <= turn:
            going -= 1
        rows = np.array([each[turn] for each in rows_of[:going]])
        given = {n: x[rows] for n, x in inputs.items()} | {n: x[:going] for n, x in state.items()}
        outputs = _run(policy, given, [seed, turn])
        if played is not None:
            outputs[f"next_state_{LAST_ACTION}"] = played[rows]
        state = {name: outputs[f"next_{name}"] for name in initial}
        for name, array in outputs.items():
            results[name][rows] = array
    for episode, each in zip(episodes, rows_of, strict=True):
        episode.state = {name: results[f"next_{name}"][each[-1]].copy() for name in initial}
    return results


def _common_field(parts: Sequence[Part], name: str) -> pa.Field:
    common = pa.schema([])
    for part in parts:
        field = part.schema.field(name).with_nullable(True)
        if pa.types.is_dictionary(field.type):  # a Feather file can hold only one dictionary
            field = field.with_type(field.type.value_type)
        try:
            common = pa.unify_schemas([common, pa.schema([field])], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"{part.name}, column {name!r}: {field.type} does not go with the "
                f"{common.field(name).type} of the files before it"
            ) from error
    return common.field(name)


def _copy(column: pa.Array, field: pa.Field, where: str) -> pa.Array:
    """A view would keep the whole batch that it came with in memory."""
    try:
        return pa.concat_arrays([column.cast(field.type)])
    except pa.ArrowException as error:
        raise InputError(f"{where}, column {field.name!r}: {error}") from error
