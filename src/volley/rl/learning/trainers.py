"""From a batch to updates: a trainer for on-policy unrolls, and one for replayed windows."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.specs import Nest
from volley.rl.core.agent import PRIORITY, Agent, Metrics, UpdateContext
from volley.rl.core.batch import Batch
from volley.rl.core.experience import Windows
from volley.rl.core.finite import check_finite
from volley.rl.core.frame_stacks import Unbuilt, select, unbuilt
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import replicas
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.update_graph import UpdateGraph
from volley.rl.losses.value import importance_weights
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.optimizers.soap_refresher import SoapRefresher
from volley.rl.replay.windows import unpack_windows, window_table
from volley.rl.tables.engine import Sample
from volley.rl.tables.unrolls import Unroll, time_major, unpack, unroll_table

Updates = list[dict[str, float]]  # the metrics of each
# Reads the results of some updates from the device, checks them, and sets any new priorities.
ReadBack = Callable[[], Updates]
SetPriorities = Callable[[np.ndarray, np.ndarray], None]  # takes keys and their priorities


def make_trainer(
    agent: Agent,
    strategy: Strategy,
    seed: int,
    monitor: Monitor,
    set_priorities: SetPriorities | None = None,
) -> "Trainer":
    """The agent must have been built in the strategy's scope, and restored."""
    kind = WindowTrainer if isinstance(agent.config.experience, Windows) else UnrollTrainer
    return kind(agent, strategy, seed, monitor, set_priorities)


class Trainer(abc.ABC):
    """All learners of a run must have the same seed, and call `trace` and `train` alike."""

    def __init__(
        self,
        agent: Agent,
        strategy: Strategy,
        seed: int,
        monitor: Monitor,
        set_priorities: SetPriorities | None,
    ) -> None:
        self._agent = agent
        self.experience = agent.config.experience
        self.strategy = strategy
        self._generator = np.random.default_rng(seed)
        self._monitor = monitor
        self._set_priorities = set_priorities
        self._refresher = SoapRefresher(optimizers_in(agent.state), strategy, monitor)
        self._step = UpdateGraph(self._run_step, agent, strategy, monitor)

    @abc.abstractmethod
    def trace(self) -> None:
        """Builds the graphs ahead of the first batch, while the actors are still starting."""

    @abc.abstractmethod
    def to_devices(self, batch: Any) -> list[Nest]:
        """Copies a share to each device. Another thread may do so while this one trains."""

    @abc.abstractmethod
    def train(self, batch: Any, shares: list[Nest], progress: float) -> Iterator[ReadBack]:
        """Trains on a batch's `shares`, and yields wherever it is safe to stop."""

    def advance_schedules(self, progress: float) -> dict[str, float]:
        return self._agent.scheduled_settings.advance(progress)

    @abc.abstractmethod
    def _run_step(self, shares: list[Any], context: UpdateContext, chosen: tf.Tensor) -> Nest:
        """Makes the updates of one call, from the chosen part of each device's share."""

    def _context(self, progress: float) -> UpdateContext:
        return UpdateContext(np.float32(progress), self._generator.integers(2**62, size=2))


class UnrollTrainer(Trainer):
    """Calls `prepare` once on a batch of unrolls, and then `update` on every minibatch.

    Each replica keeps its own unrolls, and draws its share of every minibatch from them.
    """

    def trace(self) -> None:
        count = self.experience.batch_unrolls // self.strategy.learners
        blank = time_major(
            specs.zeros(specs.with_leading(unroll_table(self._agent).signature, count))
        )
        shares = self._prepare.trace(self.to_devices(blank))
        self._step.trace(shares, self._context(0), self._minibatches(np.arange)[0])
        self._refresher.trace()

    def to_devices(self, batch: Unroll) -> list[Batch]:
        steps, states = self.strategy.split(batch.steps, 1), self.strategy.split(batch.state, 0)
        return list(map(Batch, steps, states))

    def train(self, batch: Unroll, shares: list[Batch], progress: float) -> Iterator[ReadBack]:
        shares = self._prepare(shares)
        for _ in range(self.experience.passes):
            for chosen in self._minibatches(self._generator.permutation):
                results = self._step(shares, self._context(progress), chosen)
                self._refresher.count(1)
                self._step.count(1)
                yield functools.partial(self._read_back, results, batch)

    def _read_back(self, results: Metrics, batch: Unroll) -> Updates:
        metrics = {name: float(value) for name, value in results.items()}
        check_finite(metrics, batch._replace(episode_info=()))
        return [metrics]

    @functools.cached_property
    def _prepare(self) -> Traced:
        strategy = self.strategy
        return strategy.traced(
            functools.partial(strategy.run, self._replica_prepare), self._monitor
        )

    def _run_step(self, shares: list[Batch], context: UpdateContext, chosen: tf.Tensor) -> Metrics:
        return self.strategy.run(self._replica_update, shares, chosen, context)[0]

    def _minibatches(self, order: Callable[[int], np.ndarray]) -> np.ndarray:
        """Gives a row of indices, of a replica's steps or unrolls, for each minibatch of a pass."""
        experience = self.experience
        unrolls = experience.batch_unrolls // self.strategy.tf_strategy.num_replicas_in_sync
        per_unroll = experience.length_steps if experience.shuffles_steps else 1
        return order(unrolls * per_unroll).reshape(experience.minibatches, -1)

    def _replica_prepare(self, packed: Batch) -> Batch:
        batch = self._agent.prepare(unpack(packed, self._agent.spec))
        if self.experience.shuffles_steps:  # an agent may have left the bootstrap row in
            batch = Batch(
                select(batch.steps, lambda rows: rows[: self.experience.length_steps]), ()
            )
        stacks = unbuilt(batch.steps.observation)  # each minibatch builds its own
        return batch.with_observation(stacks) if stacks else batch

    def _replica_update(self, batch: Batch, chosen: tf.Tensor, context: UpdateContext) -> Metrics:
        if isinstance(stacks := batch.steps.observation, Unbuilt):
            batch = batch.with_observation(stacks.build())
        if self.experience.shuffles_steps:

            def pick(rows: tf.Tensor) -> tf.Tensor:
                return tf.gather(tf.reshape(rows, [-1, *rows.shape[2:]]), chosen)[None]

            batch = Batch(select(batch.steps, pick), ())
        elif self.experience.minibatches > 1:
            batch = Batch(
                select(batch.steps, lambda rows: tf.gather(rows, chosen, axis=1)),
                tree.map_structure(lambda part: tf.gather(part, chosen), batch.state),
            )
        return self._agent.update(batch, context)


class WindowTrainer(Trainer):
    """Calls `prepare` and `update` on every minibatch of a sample from the replay buffer."""

    def trace(self) -> None:
        count = self.experience.call_windows // self.strategy.learners
        blank = specs.zeros(specs.with_leading(window_table(self._agent).signature, count))
        shares = self.to_devices(Sample((), np.ones(count), blank))
        self._step.trace(shares, self._context(0), np.zeros(2, np.int32))
        self._refresher.trace()

    def to_devices(self, batch: Sample) -> list[Nest]:
        probabilities = np.asarray(batch.probabilities, np.float32)  # a TPU has no float64
        return self.strategy.split((batch.windows, probabilities), 0)

    def train(self, batch: Sample, shares: list[Nest], progress: float) -> Iterator[ReadBack]:
        context, count = self._context(progress), self.experience.updates_per_call
        calls, start = [], 0
        while start < count:  # a refresh of SOAP's bases cuts a call in two
            stop = min(start + self._refresher.updates_left, count)
            results = self._step(shares, context, np.array([start, stop], np.int32))
            calls.append((slice(start, stop), results))
            self._refresher.count(stop - start)
            start = stop
        self._step.count(count)
        yield functools.partial(self._read_back, calls, batch)

    def _read_back(self, calls: list[tuple[slice, list[Metrics]]], batch: Sample) -> Updates:
        updates: Updates = []
        priorities = []
        for made, results in calls:
            columns = {name: rows.numpy() for name, rows in results[0].items() if name != PRIORITY}
            for update in range(made.start, made.stop):
                updates.append({name: float(rows[update]) for name, rows in columns.items()})
                check_finite(updates[-1], batch.windows)
            if self._set_priorities and PRIORITY in results[0]:
                priorities.append([each[PRIORITY].numpy()[made] for each in results])
        if self._set_priorities and priorities:
            in_order = np.concatenate(priorities, axis=1).ravel()  # by device, update and window
            check_finite({PRIORITY: in_order.sum()}, batch.windows)
            self._set_priorities(np.asarray(batch.keys), in_order)
        return updates

    def _run_step(
        self, shares: list[Nest], context: UpdateContext, span: tf.Tensor
    ) -> list[Metrics]:
        """Makes the updates from `span[0]` up to `span[1]`, and stacks each device's metrics.

        The stacks have a row for each of `updates_per_call`, since XLA needs static shapes.
        """
        count = self.experience.updates_per_call
        seeds = tf.random.experimental.stateless_split(context.seed, count)
        leaves = [tf.reshape(leaf, [count, -1, *leaf.shape[1:]]) for leaf in tree.flatten(shares)]

        def update(index: tf.Tensor) -> list[Metrics]:
            minibatch = tree.unflatten_as(shares, [leaf[index] for leaf in leaves])
            own_context = context._replace(seed=seeds[index])
            return self.strategy.run(self._replica_update, minibatch, own_context)

        if count == 1:
            return tree.map_structure(lambda value: tf.stack([value]), update(0))
        if tf.executing_eagerly():
            start, stop = span.numpy()
            made = [update(index) for index in range(start, stop)]
            rows = [made[0]] * start + made + [made[0]] * (count - stop)
            return tree.map_structure(lambda *values: tf.stack(values), *rows)
        once = tf.function(update, autograph=False).get_concrete_function(tf.constant(0))

        def add_row(index: tf.Tensor, stacks: list[Metrics]) -> tuple[tf.Tensor, list[Metrics]]:
            def put(stack: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
                return tf.tensor_scatter_nd_update(stack, [[index]], value[None])

            return index + 1, tree.map_structure(put, stacks, once(index))

        blank = tree.map_structure(
            lambda value: tf.zeros([count, *value.shape], value.dtype), once.structured_outputs
        )
        return tf.while_loop(
            lambda index, _: index < span[1], add_row, (span[0], blank), parallel_iterations=1
        )[1]

    def _replica_update(self, share: tuple[Batch, tf.Tensor], context: UpdateContext) -> Metrics:
        windows, probabilities = share
        first, last = self.experience.importance_exponents
        # Weights are relative to the rarest window of the whole minibatch, whoever has it.
        with_rarest = tf.concat([probabilities, [-replicas.largest(-probabilities)]], 0)
        importance = importance_weights(with_rarest, first + (last - first) * context.progress)
        batch = unpack_windows(windows, self._agent.spec)._replace(importance=importance[:-1])
        return self._agent.update(self._agent.prepare(batch), context)
