"""Finds an export's outputs in the traced graph of an agent's `act`, as it plays in evaluation.

An agent declares nothing for this. If its action is sampled from one of Volley's distributions,
the export gives that distribution and has nothing random in it. Otherwise it gives the action.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import tensorflow as tf
import tree

from volley.envs.specs import Nest
from volley.envs.step import Step
from volley.rl.core import actions
from volley.rl.core.agent import ActContext, Agent
from volley.rl.export.manifest import DISTRIBUTIONS, SEED
from volley.rl.networks.distributions import (
    Categorical,
    Distribution,
    Draw,
    EpsilonGreedy,
    Factored,
    masked,
    recording_draws,
)
from volley.rl.networks.last_action import with_last_action

_NAMES = {kind: name for name, kind in DISTRIBUTIONS.items()}
# The built-in agents' own, which the other outputs give or which only a learner needs.
_OMITTED_EXTRAS = ("value", "best_q", "reward_unit")


class TracedAct(NamedTuple):
    outputs: dict[str, Nest]  # symbolic tensors
    distribution: str | None
    plays_samples: bool
    used_inputs: set[str]


def trace_act(agent: Agent, inputs: dict[str, Nest], frames: int) -> TracedAct:
    """Must run while a graph is traced. The inputs are a step's fields, `state` and `seed`."""
    step = Step(**{name: inputs.get(name, ()) for name in Step._fields})
    rows = step.reward.shape[0] or tf.shape(tree.flatten(step.observation)[0])[0]
    context = ActContext(
        inputs[SEED], tf.constant(frames, tf.int64), tf.range(rows), is_evaluation=True
    )
    with recording_draws() as draws:
        action, extras, state = agent.act(step, inputs["state"], context)
    outputs = {"action": action, "next_state": state}
    if isinstance(extras, Mapping) and tf.is_tensor(extras.get("value")):
        outputs["value"] = extras["value"]

    def inputs_of(nest: Nest) -> set[str]:
        operations = _ancestors(tree.flatten(nest))
        return {path[0] for path, x in tree.flatten_with_path(inputs) if x.op in operations}

    def with_extras(outputs: dict[str, Nest]) -> dict[str, Nest]:
        """Leaves out those that would need a further input, such as the seed of a sample."""
        used = inputs_of(outputs)
        kept = {
            "_".join(map(str, ("extras", *path))): leaf
            for path, leaf in tree.flatten_with_path(extras)
            if inputs_of(leaf) <= used and not (path and path[0] in _OMITTED_EXTRAS)
        }
        return outputs | kept

    for draw in draws:
        if _is_played(draw, action, agent.spec.action):
            offered = outputs | _outputs_of(draw.distribution, agent.spec.action)
            offered["next_state"] = with_last_action(state, offered["action"])
            if SEED not in (used := inputs_of(offered)):
                name = _NAMES[type(draw.distribution)]
                return TracedAct(with_extras(offered), name, SEED in inputs_of(action), used)
    return TracedAct(with_extras(outputs), None, False, inputs_of(outputs))


def _ancestors(tensors: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """Gives every operation that these tensors need."""
    found: set[tf.Operation] = set()
    waiting = [tensor.op for tensor in tensors if tf.is_symbolic_tensor(tensor)]
    while waiting:
        if (operation := waiting.pop()) not in found:
            found.add(operation)
            waiting += [tensor.op for tensor in operation.inputs]
    return found


def _is_played(draw: Draw, action: Nest, spec: Nest) -> bool:
    """An agent that changes its choice afterwards does not follow the distribution."""
    distribution, choice = draw
    if type(distribution) not in _NAMES:
        return False
    if choice.graph is not tree.flatten(action)[0].graph:  # it was drawn in a branch or a loop
        return False
    if isinstance(distribution, Categorical | EpsilonGreedy):
        is_index = distribution[0].shape[-1] == actions.combinations(spec)
        if not (actions.is_discrete(spec) or is_index) or actions.continuous_width(spec):
            return False
        if choice.shape.rank != 1:
            return False
        if action is choice and spec.minimum == 0:
            return True
    elif not isinstance(distribution, Factored):
        width = actions.continuous_width(spec)
        if width != actions.width(spec) or choice.shape[1:] != [width]:
            return False
    expected = actions.from_choice(spec, choice)
    return all(map(_is_same, tree.flatten(action), tree.flatten(expected)))


def _is_same(a: tf.Tensor, b: tf.Tensor) -> bool:
    """Says whether two tensors are the same operations on the same inputs."""
    if a is b:
        return True
    first, second = a.op, b.op
    return (
        first.type == second.type != "Placeholder"
        and first.node_def.attr == second.node_def.attr
        and all(map(_is_same, first.inputs, second.inputs))
    )


def _outputs_of(distribution: Distribution, spec: Nest) -> dict[str, Nest]:
    fields = distribution._asdict()
    mask = fields.pop("mask", ())
    outputs = {name: x for name, x in fields.items() if name != "counts" and x is not None}
    outputs["action"] = actions.from_choice(spec, distribution.mode())
    if isinstance(distribution, Categorical | EpsilonGreedy | Factored):
        name = "q_values" if isinstance(distribution, EpsilonGreedy) else "logits"
        outputs[name] = masked(outputs[name], mask)
        outputs["probabilities"] = distribution.probabilities()
    if "mean" in outputs:  # an agent may give one deviation for all rows
        shape = tf.shape(outputs["mean"])
        outputs["log_deviation"] = tf.broadcast_to(outputs["log_deviation"], shape)
    if isinstance(distribution, EpsilonGreedy):
        outputs["value"] = tf.reduce_max(outputs["q_values"], -1)
    return outputs
