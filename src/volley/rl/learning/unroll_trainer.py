"""Takes an agent through its unrolls: `prepare` once, then `update` on every minibatch."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.rl.core.agent import Metrics, UpdateContext
from volley.rl.core.finite import check_finite
from volley.rl.core.graphs import Traced
from volley.rl.core.step import Batch
from volley.rl.learning.trainer import DeviceBatch, Trainer
from volley.rl.tables.unrolls import Unroll, stack, unpack


class UnrollTrainer(Trainer):
    """Each replica keeps its own unrolls, and draws its share of every minibatch from them."""

    def trace(self) -> None:
        count = self._experience.batch_unrolls // self._strategy.learners
        blank = self.stage(stack([specs.zeros(self._table.signature)] * count))
        shares = self._prepare.trace(blank.shares)
        self._update.trace(shares, self._minibatches(np.arange)[0], self._context(0))
        self._refresher.trace()

    def stage(self, data: Unroll) -> DeviceBatch:
        steps, states = self._strategy.split(data.steps, 1), self._strategy.split(data.state, 0)
        return DeviceBatch(data, list(map(Batch, steps, states)))

    def train(self, device_batch: DeviceBatch, progress: float) -> Iterator[list[dict[str, float]]]:
        shares = self._prepare(device_batch.shares)
        for _ in range(self._experience.passes):
            for chosen in self._minibatches(self._generator.permutation):
                results = self._update(shares, chosen, self._context(progress))
                metrics = {name: float(value) for name, value in results.items()}
                check_finite(metrics, device_batch.data)
                self._refresher.count(1)
                yield [metrics]

    @functools.cached_property
    def _prepare(self) -> Traced:
        strategy = self._strategy
        return strategy.traced(
            functools.partial(strategy.run, self._replica_prepare), self._monitor
        )

    @functools.cached_property
    def _update(self) -> Traced:
        strategy = self._strategy
        return strategy.traced(lambda *a: strategy.run(self._replica_update, *a)[0], self._monitor)

    def _minibatches(self, order: Callable[[int], np.ndarray]) -> np.ndarray:
        """Gives a row of indices, of a replica's steps or unrolls, for each minibatch of a pass."""
        experience = self._experience
        unrolls = experience.batch_unrolls // self._strategy.tf_strategy.num_replicas_in_sync
        per_unroll = experience.length_steps if experience.shuffles_steps else 1
        return order(unrolls * per_unroll).reshape(experience.minibatches, -1)

    def _replica_prepare(self, packed: Batch) -> Batch:
        batch = self._agent.prepare(unpack(packed, self._agent.spec))
        if self._experience.shuffles_steps:  # an agent may have left the bootstrap row in
            length = self._experience.length_steps
            return Batch(tree.map_structure(lambda rows: rows[:length], batch.steps), ())
        return batch

    def _replica_update(self, batch: Batch, chosen: tf.Tensor, context: UpdateContext) -> Metrics:
        if self._experience.shuffles_steps:

            def pick(rows: tf.Tensor) -> tf.Tensor:
                return tf.gather(tf.reshape(rows, [-1, *rows.shape[2:]]), chosen)[None]

            batch = Batch(tree.map_structure(pick, batch.steps), ())
        elif self._experience.minibatches > 1:
            batch = Batch(
                tree.map_structure(lambda rows: tf.gather(rows, chosen, axis=1), batch.steps),
                tree.map_structure(lambda part: tf.gather(part, chosen), batch.state),
            )
        return self._agent.update(batch, context)
