"""Federated averaging (McMahan et al., 2017), around an agent's `update` and `state`."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError, RunError
from volley.envs.step import Step
from volley.rl.core import variables
from volley.rl.core.agent import PRIORITY, Agent, Metrics, UpdateContext
from volley.rl.core.batch import Batch
from volley.rl.core.experience import Windows
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.data.clients import ClientId
from volley.rl.data.recording import Recording
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.optimizers.soap_refresher import SoapRefresher


class FederatedAveraging:
    """Clients train one agent in turn, each from the same weights, which are then averaged.

    All trainable variables are averaged, a critic's too. Running statistics pass from client to
    client, and so cover all data. The rest is optimiser state, which each client keeps for itself:
    an average of SOAP's eigenbases would not be a basis.
    """

    def __init__(self, agent: Agent, seed: int) -> None:
        experience = agent.config.experience
        if not (isinstance(experience, Windows) and experience.skips_last_rows):
            raise InputError(
                f"{agent.config.name} does not learn from single transitions, as bc, dqn and sac "
                "do, so it cannot be federated"
            )
        if getattr(agent.config, "average_updates", 1) > 1:
            raise InputError("federating averages over clients, so agent.average_updates must be 1")
        self._agent, self._experience = agent, experience
        self._generator = np.random.default_rng(seed)
        self._shared = {n: v for n, v in (agent.policy | agent.state).items() if v.trainable}
        self._local = {
            name: variable
            for name, variable in agent.state.items()
            if not (variable.trainable or name.startswith("extensions/"))
        }
        self._initial_local = variables.read(self._local)
        self._local_by_client: dict[ClientId, variables.Arrays] = {}
        self._traced_update = Traced(self._update, Monitor())
        on_host = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
        self._refresher = SoapRefresher(optimizers_in(agent.state), on_host, Monitor())
        self.updates = 0

    def round(self, clients: Mapping[ClientId, Recording], progress: float) -> dict[str, float]:
        """Trains once on each client's steps. Gives their number, and the metrics' means."""
        start = variables.read(self._shared)
        change = {name: np.zeros(array.shape) for name, array in start.items()}
        totals: dict[str, float] = collections.defaultdict(float)
        examples = 0
        for client, recording in clients.items():
            variables.write(self._shared, start)
            variables.write(self._local, self._local_by_client.get(client, self._initial_local))
            self._refresher.read_steps()
            client_examples = 0
            for batch in minibatches(recording, self._experience, self._generator):
                client_examples += len(batch.importance)
                for name, value in self._train(client, batch, progress).items():
                    totals[name] += value * len(batch.importance)
            self._local_by_client[client] = variables.read(self._local)
            for name, array in variables.read(self._shared).items():
                change[name] += client_examples * (array.astype(np.float64) - start[name])
            examples += client_examples
        if not examples:
            raise InputError("the clients of this round have no steps")
        mean = {n: np.asarray(a + change[n] / examples, a.dtype) for n, a in start.items()}
        variables.write(self._shared, mean)
        variables.write(self._local, self._initial_local)
        return {"examples": examples} | {name: total / examples for name, total in totals.items()}

    def _train(self, client: ClientId, batch: Batch, progress: float) -> dict[str, float]:
        context = UpdateContext(np.float32(progress), self._generator.integers(2**62, size=2))
        if len(batch.importance) == self._experience.minibatch_windows:
            results = self._traced_update(batch, context)
        else:  # a graph for each size of remainder would cost more to trace than it saves
            results = self._update(*tree.map_structure(tf.constant, (batch, context)))
        self.updates += 1
        metrics = {name: float(value) for name, value in results.items() if name != PRIORITY}
        for name, value in metrics.items():
            if not np.isfinite(value):
                raise RunError(f"{name} is {value} on client {client!r}")
        self._refresher.count(1)
        return metrics

    def _update(self, batch: Batch, context: UpdateContext) -> Metrics:
        return self._agent.update(self._agent.prepare(batch), context)


def minibatches(
    recording: Recording, experience: Windows, generator: np.random.Generator
) -> Iterator[Batch]:
    """Gives every transition once, shuffled among as many as the replay buffer would hold."""
    for buffer in _shuffle_buffers(recording, experience.capacity_steps):
        leaves = [tree.flatten(steps) for steps in buffer]
        lasts = np.array([len(steps.reward) - 1 for steps in buffer])
        episodes = np.repeat(np.arange(len(buffer)), lasts)
        starts = np.concatenate([np.arange(last) for last in lasts])
        order = generator.permutation(len(starts))
        for begin in range(0, len(order), experience.minibatch_windows):
            chosen = order[begin : begin + experience.minibatch_windows]
            # A return stops at the last row, so that row may fill the rest of a window.
            rows = starts[chosen, None] + np.arange(experience.rows)
            rows = np.minimum(rows, lasts[episodes[chosen], None])
            windows = [
                [leaf[window] for leaf in leaves[episode]]
                for episode, window in zip(episodes[chosen], rows, strict=True)
            ]
            stacked = [np.stack(column, axis=1) for column in zip(*windows, strict=True)]
            yield Batch(tree.unflatten_as(buffer[0], stacked), (), np.ones(len(chosen), np.float32))


def _shuffle_buffers(recording: Recording, capacity_steps: int) -> Iterator[list[Step]]:
    buffer, size = [], 0
    for _, steps, _ in recording.episodes():
        buffer.append(steps._replace(extras=()))
        size += len(steps.reward)
        if size >= capacity_steps:
            yield buffer
            buffer, size = [], 0
    if buffer:
        yield buffer
