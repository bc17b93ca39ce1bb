"""Takes an agent through its unrolls: `prepare` once, then `update` on every minibatch."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.rl.agent import Metrics, UpdateContext
from volley.rl.finite import check_finite
from volley.rl.graphs import Traced
from volley.rl.replay.unrolls import Unroll, stack, unpack
from volley.rl.step import Batch
from volley.rl.trainers.base import Lesson, Trainer


class UnrollTrainer(Trainer):
    """Each replica keeps its own unrolls, and draws its share of every minibatch from them."""

    def trace(self) -> None:
        count = self._experience.batch_unrolls // self._spread.learners
        blank = self.stage(stack([specs.zeros(self._table.signature)] * count))
        shares = self._prepare.trace(blank.shares)
        self._update.trace(shares, self._minibatches(np.arange)[0], self._context(0))
        self._refresher.trace()

    def stage(self, data: Unroll) -> Lesson:
        steps, states = self._spread.split(data.steps, 1), self._spread.split(data.state, 0)
        return Lesson(data, list(map(Batch, steps, states)))

    def train(self, lesson: Lesson, progress: float) -> Iterator[list[dict[str, float]]]:
        shares = self._prepare(lesson.shares)
        for _ in range(self._experience.passes):
            for chosen in self._minibatches(self._generator.permutation):
                results = self._update(shares, chosen, self._context(progress))
                metrics = {name: float(value) for name, value in results.items()}
                check_finite(metrics, lesson.data)
                self._refresher.count(1)
                yield [metrics]

    @functools.cached_property
    def _prepare(self) -> Traced:
        spread = self._spread
        return spread.traced(functools.partial(spread.run, self._replica_prepare), self._watcher)

    @functools.cached_property
    def _update(self) -> Traced:
        spread = self._spread
        return spread.traced(lambda *a: spread.run(self._replica_update, *a)[0], self._watcher)

    def _minibatches(self, order: Callable[[int], np.ndarray]) -> np.ndarray:
        """Gives a row of indices, of a replica's steps or unrolls, for each minibatch of a pass."""
        experience = self._experience
        unrolls = experience.batch_unrolls // self._spread.strategy.num_replicas_in_sync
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
