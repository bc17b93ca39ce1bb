"""Traces a user's agent, to find its mistakes before a run begins."""

import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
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
    kinds = tf.Module | tf.Variable | dict | list | tuple
    leaves = tree.flatten([part for part in vars(agent).values() if isinstance(part, kinds)])
    held = [leaf for leaf in leaves if isinstance(leaf, tf.Variable)]
    held += [v for leaf in leaves if isinstance(leaf, tf.Module) for v in leaf.variables]
    known = {variable.ref() for variable in kept.values()}
    if lost := [variable.name for variable in held if variable.ref() not in known]:
        raise InputError(
            f"{', '.join(sorted(set(lost)))} would be neither trained nor saved. Keep each layer "
            "in the network or the extensions, under a name that does not start with an underscore"
        )
