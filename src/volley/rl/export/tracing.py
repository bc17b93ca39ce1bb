"""Traces an agent into a policy: one graph of standard operations, for any batch size."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.common import plugins
from volley.common.errors import InputError, trying
from volley.envs import specs
from volley.envs.config import EnvConfig
from volley.envs.specs import ArraySpec, Nest
from volley.envs.step import FLAGS
from volley.rl.core.agent import Agent
from volley.rl.export import manifest
from volley.rl.export.acting import TracedAct, trace_act
from volley.rl.export.manifest import SEED, Manifest, Signature
from volley.rl.export.policy import Policy

_OPTIONAL_INPUTS = {  # a policy has those that its `act` uses
    "reward": ArraySpec((), np.float32),
    **dict.fromkeys(FLAGS, ArraySpec((), bool)),
    SEED: ArraySpec((2,), np.int64),
}
_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_TRIAL_ROWS = 3

Tensors = dict[str, tf.Tensor]


class _Trace(NamedTuple):
    function: Any  # concrete, from every possible input to the outputs, each by name
    act: TracedAct
    outputs: Signature


def trace(agent: Agent, env: EnvConfig, frames: int, warn: Callable[[str], None]) -> Policy:
    """The policy shares the agent's variables."""
    name = plugins.short_name(agent.config.name)
    initial = tree.map_structure(lambda x: np.asarray(np.asarray(x)[0]), agent.initial_state(1))
    nests = {"observation": agent.spec.observation, "state": specs.spec_of(initial)}
    optional = _OPTIONAL_INPUTS | {"action_mask": agent.spec.action_mask}
    nests |= optional
    all_inputs = manifest.signature_of(nests)
    try:
        traced = _trace_once(agent, nests, frames, rows=None)
        call = traced.function
    except Exception as error:  # whatever the user's code makes of an unknown size
        with trying(f"tracing {name}"):
            traced = _trace_once(agent, nests, frames, rows=1)
        call = _row_by_row(traced)
        cause = str(error).strip().partition("\n")[0]
        warn(f"{name} needs a fixed batch size, so it will take rows one by one ({cause})")
    _check_portable(traced.function.graph, name)
    unused = optional.keys() - traced.act.used_inputs
    inputs = {key: info for key, info in all_inputs.items() if info.path[0] not in unused}

    def predict(**given: tf.Tensor) -> Tensors:
        rows = tf.shape(next(x for key, x in given.items() if key != SEED))[0]
        return call(_zeros(all_inputs, rows) | given)

    function = tf.function(predict, autograph=False).get_concrete_function(**tensor_specs(inputs))
    described = Manifest(
        name=name,
        frames=frames,
        env=dataclasses.asdict(env),
        spec=dataclasses.replace(agent.spec, statistics=agent.env_statistics.read()),
        initial_state=initial,
        inputs=inputs,
        outputs=traced.outputs,
        distribution=traced.act.distribution,
        plays_samples=traced.act.plays_samples,
    )
    return Policy(described, function, agent)


def tensor_specs(signature: Signature, rows: int | None = None) -> dict[str, tf.TensorSpec]:
    return {
        name: tf.TensorSpec(_shape(name, spec, rows), spec.dtype, name)
        for name, (_, spec) in signature.items()
    }


def _shape(name: str, spec: ArraySpec, rows: Any) -> list[Any]:
    return list(spec.shape) if name == SEED else [rows, *spec.shape]


def _zeros(signature: Signature, rows: Any) -> Tensors:
    return {name: tf.zeros(_shape(name, s, rows), s.dtype) for name, (_, s) in signature.items()}


def _trace_once(agent: Agent, nests: dict[str, Nest], frames: int, rows: int | None) -> _Trace:
    signature = manifest.signature_of(nests)
    found: list[TracedAct] = []

    def act(inputs: Tensors) -> Tensors:
        found.append(trace_act(agent, manifest.as_nests(signature, inputs, nests), frames))
        return manifest.by_name(manifest.signature_of(found[0].outputs), found[0].outputs)

    with _without_inner_functions():
        function = tf.function(act, autograph=False).get_concrete_function(
            tensor_specs(signature, rows)
        )
    # Running it finds what an unknown size has broken, and the shapes that the graph leaves open.
    results, outputs = function(_zeros(signature, rows or _TRIAL_ROWS)), {}
    for name, (path, _) in manifest.signature_of(found[0].outputs).items():
        shape, dtype = results[name].shape, results[name].dtype.as_numpy_dtype
        if shape[:1] != [rows or _TRIAL_ROWS]:
            raise ValueError(f"{name} has the shape {shape}, without a row for each input")
        outputs[name] = manifest.TensorInfo(path, ArraySpec(shape[1:], dtype))
    return _Trace(function, found[0], outputs)


@contextlib.contextmanager
def _without_inner_functions() -> Iterator[None]:
    """Inlines nested `tf.function`s into the outer graph, so that none asks for XLA."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def _row_by_row(traced: _Trace) -> Callable[[Tensors], Tensors]:
    def call(inputs: Tensors) -> Tensors:
        def run_row(row: tf.Tensor) -> Tensors:
            one = {name: tf.gather(x, [row]) for name, x in inputs.items() if name != SEED}
            one[SEED] = inputs[SEED] + tf.stack([tf.cast(row, tf.int64), 0])
            return {name: x[0] for name, x in traced.function(one).items()}

        row_specs = {n: tf.TensorSpec(s.shape, s.dtype) for n, (_, s) in traced.outputs.items()}
        rows = tf.range(tf.shape(inputs["reward"])[0])
        return tf.map_fn(run_row, rows, fn_output_signature=row_specs)

    return call


def _check_portable(graph: tf.Graph, name: str) -> None:
    definition = graph.as_graph_def()
    inner = [node for function in definition.library.function for node in function.node_def]
    for node in [*definition.node, *inner]:
        if node.op in _PYTHON_CALLS:
            raise InputError(f"{name} calls Python while it acts ({node.op}), which no graph holds")
        if any(each.type == tf.bfloat16.as_datatype_enum for each in node.attr.values()):
            raise InputError(f"{name} computes {node.name} in bfloat16, and an export is float32")
