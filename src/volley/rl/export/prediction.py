"""Batch inference: runs a policy on a table of observations, with one output row for each."""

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
from volley.rl.export.observations import Block, Observations
from volley.rl.export.policy import Policy
from volley.rl.networks.last_action import LAST_ACTION

_PREDICTIONS = ("action", "value", "probabilities", "q_values", "mean", "log_deviation")
_KEPT_PREFIX = "input/"  # for a kept column that has the name of a prediction


def output_schema(manifest: Manifest, parts: Sequence[Part], kept: Sequence[str]) -> pa.Schema:
    """Gives the kept columns, each in a type that holds every file's, and the predictions."""
    predictions = [
        columns.field_of(column, manifest.outputs[name].spec)
        for column, name in _prediction_columns(manifest).items()
    ]
    taken, fields = {field.name for field in predictions}, []
    for name in kept:
        new_name = name
        while new_name in taken:
            new_name = _KEPT_PREFIX + new_name
        taken.add(new_name)
        fields.append(_common_field(parts, name).with_name(new_name))
    return pa.schema([*fields, *predictions])


def predict(
    policy: Policy, table: Observations, schema: pa.Schema, threads: int
) -> Iterator[pa.RecordBatch]:
    """Threads run a file's blocks while the next is read. A stream is never read ahead."""
    initial = by_name(policy.manifest.inputs, {"state": policy.manifest.initial_state})
    names = _prediction_columns(policy.manifest).values()
    seeds = itertools.count()

    def predict_block(block: Block, seed: int) -> pa.RecordBatch:
        if initial:
            outputs = _run_recurrent(policy, block, initial, seed)
        else:
            outputs = _run(policy, block.inputs, [seed, 0])
        pairs = zip(table.kept, schema, strict=False)
        passed = [_copy(block.batch.column(name), field, table.part.name) for name, field in pairs]
        predictions = [columns.to_column(outputs[name]) for name in names]
        return pa.record_batch([*passed, *predictions], schema=schema)

    workers = 1 if initial else threads
    pending: collections.deque[Future] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:
        for batch in table.batches():
            done = []
            for block in table.blocks(batch):
                pending.append(pool.submit(predict_block, block, next(seeds)))
                if len(pending) > workers + 1:
                    done.append(pending.popleft().result())
            while pending and table.part.is_stream:
                done.append(pending.popleft().result())
            if done:
                yield pa.concat_batches(done)
        yield from (future.result() for future in pending)


def _prediction_columns(manifest: Manifest) -> dict[str, str]:
    """From each column's name to that of the graph's output."""
    return {
        "/".join(map(str, path)): name
        for field in _PREDICTIONS
        for name, (path, _) in manifest.outputs.items()
        if path[0] == field
    }


def _run(policy: Policy, inputs: Arrays, seed: list[int]) -> Arrays:
    if SEED in policy.manifest.inputs:
        inputs = inputs | {SEED: np.array(seed, np.int64)}
    return policy.run(inputs)


def _run_recurrent(policy: Policy, block: Block, initial: Arrays, seed: int) -> Arrays:
    """Runs a recurrent policy on every episode's first row, then every second row, and so on."""
    batch, inputs, rows_by_episode, played = block
    # Longest first, so that those which go on are always the front of the batch.
    by_length = sorted(rows_by_episode.items(), key=lambda pair: -len(pair[1]))
    episodes, rows_of = zip(*by_length, strict=True)
    state = {name: np.stack([(e.state or initial)[name] for e in episodes]) for name in initial}
    results = {
        name: np.empty((batch.num_rows, *info.spec.shape), info.spec.dtype)
        for name, info in policy.manifest.outputs.items()
    }
    last_actions = by_name(policy.manifest.outputs, {"next_state": {LAST_ACTION: played}})
    last_actions = {} if played is None else last_actions
    active = len(episodes)
    for step in range(len(rows_of[0])):
        while len(rows_of[active - 1]) <= step:
            active -= 1
        rows = np.array([each[step] for each in rows_of[:active]])
        given = {n: x[rows] for n, x in inputs.items()} | {n: x[:active] for n, x in state.items()}
        outputs = _run(policy, given, [seed, step])
        outputs |= {name: array[rows] for name, array in last_actions.items()}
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
        field = field.with_type(columns.value_type(field.type))  # Feather allows one dictionary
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
