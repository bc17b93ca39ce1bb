"""Traces a user's agent, to find its mistakes before a run begins."""

from collections.abc import Iterator, Mapping

import tensorflow as tf

from volley.common.errors import InputError
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.core.variables import is_keras_layer, unwrap
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer


def trace_agent(agent: Agent) -> None:
    names = set(agent.policy | agent.state)
    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    make_trainer(agent, strategy, 0, Monitor()).trace()

    kept = agent.policy | agent.state
    if late := sorted(set(kept) - names):
        raise InputError(
            f"{', '.join(late)} would never be trained, since the optimiser is made first. "
            "Call each layer once where you make it"
        )
    known = {id(unwrap(variable)) for variable in kept.values()}
    held = _variables_in(vars(agent), set())
    if lost := [variable.name for variable in held if id(variable) not in known]:
        raise InputError(
            f"{', '.join(sorted(set(lost)))} would be neither trained nor saved. Keep each layer "
            "in the network or the extensions, under a name that does not start with an "
            "underscore. Inside a Keras layer, make each variable with add_weight"
        )


def _variables_in(owner: object, seen: set[int]) -> Iterator[tf.Variable]:
    """Follows private attributes too. `tf.Module.variables` would miss the layers of Keras 3."""
    if id(owner) in seen:
        return
    seen.add(id(owner))
    parts: list[object] = []
    if isinstance(owner, tf.Variable):
        yield owner
    elif is_keras_layer(owner):
        parts = [*map(unwrap, owner.weights)]
        if not isinstance(owner, tf.Module):  # Keras 3, whose weights leave out plain variables
            parts += vars(owner).values()
    elif isinstance(owner, tf.Module):
        parts = [*map(unwrap, vars(owner).values())]
    elif isinstance(owner, Mapping):
        parts = [*owner.values()]
    elif isinstance(owner, list | tuple):
        parts = [*owner]
    for part in parts:
        yield from _variables_in(part, seen)
