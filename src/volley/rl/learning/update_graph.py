"""The graph of a trainer's updates, which a CPU compiles with XLA once the run has proved long."""

import concurrent.futures
import math
import time
from collections.abc import Callable

import tensorflow as tf

from volley.common import plugins
from volley.envs.specs import Nest
from volley.rl.core.agent import Agent
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.networks.images import has_image

# By then, the plain graph has lost about as much time as XLA takes to compile.
_UPDATES_BEFORE_XLA = 5000
_MAX_XLA_WEIGHTS = 50_000  # more are mostly matrix products, which oneDNN does as well
_MAX_COMPILE_SECONDS = 300
_HEARTBEAT_SECONDS = 0.2


class UpdateGraph:
    """The switch comes at a fixed update, so the weights do not depend on the machine's speed."""

    def __init__(
        self, function: Callable[..., Nest], agent: Agent, strategy: Strategy, monitor: Monitor
    ) -> None:
        self._function, self._monitor = function, monitor
        self._graph = strategy.traced(function, monitor)
        is_lone_cpu = strategy.is_on_host and strategy.learners == 1
        awaits_xla = is_lone_cpu and gains_from_xla_on_cpu(agent)
        self._updates_until_xla = _UPDATES_BEFORE_XLA if awaits_xla else math.inf

    def trace(self, *args: Nest) -> None:
        self._graph.trace(*args)

    def count(self, updates: int) -> None:
        """Call it only where it is safe to stop, since the next call may raise `Stopped`."""
        self._updates_until_xla -= updates

    def __call__(self, *args: Nest) -> Nest:
        if self._updates_until_xla <= 0 and not tf.config.functions_run_eagerly():
            self._updates_until_xla = math.inf
            self._switch_to_xla(args)
        return self._graph(*args)

    def _switch_to_xla(self, args: tuple[Nest, ...]) -> None:
        """A thread compiles, which takes longer than a run has to answer a signal."""
        self._monitor.say("Compiling the update with XLA, which takes some seconds.")
        graph = Traced(self._function, Monitor(), xla=True)
        thread = concurrent.futures.ThreadPoolExecutor(1, "compiler")
        compiling = thread.submit(graph.warm_up, *args)
        thread.shutdown(wait=False)
        deadline = time.monotonic() + _MAX_COMPILE_SECONDS
        while not compiling.done() and time.monotonic() < deadline:
            self._monitor.heartbeat()
            concurrent.futures.wait([compiling], _HEARTBEAT_SECONDS)
        try:
            compiling.result(timeout=0)
        except (tf.errors.OpError, concurrent.futures.TimeoutError) as error:
            self._monitor.say(f"Warning: going on without XLA, after {type(error).__name__}.")
        else:
            self._graph = graph


def gains_from_xla_on_cpu(agent: Agent) -> bool:
    """XLA fuses small operations, but slows convolutions, and may recompile a user's code."""
    names = agent.config.name, getattr(agent.config, "network", "")
    if any(map(plugins.is_plugin, names)):
        return False
    weights = sum(variable.shape.num_elements() for variable in agent.policy.values())
    return weights <= _MAX_XLA_WEIGHTS and not has_image(agent.spec)
