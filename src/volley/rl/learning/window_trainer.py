"""Takes an agent through a sample from its replay: `prepare` and `update` on every minibatch."""

import functools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.rl.core.agent import PRIORITY, Metrics, UpdateContext
from volley.rl.core.finite import check_finite
from volley.rl.core.graphs import Traced
from volley.rl.core.step import Batch
from volley.rl.distributed import replicas
from volley.rl.learning.trainer import DeviceBatch, Trainer
from volley.rl.losses.value import importance_weights
from volley.rl.replay.sampler import Sample
from volley.rl.replay.windows import unpack_windows

Share = tuple[Batch, tf.Tensor]  # packed windows, and their probabilities


class WindowTrainer(Trainer):
    def trace(self) -> None:
        count = self._experience.call_windows // self._strategy.learners
        blank = specs.zeros(specs.with_leading(self._table.signature, count))
        shares = self.stage(Sample((), np.ones(count), blank)).shares
        self._updates.trace(shares, self._context(0), np.zeros(2, np.int32))
        self._refresher.trace()

    def stage(self, data: Sample) -> DeviceBatch:
        probabilities = np.asarray(data.probabilities, np.float32)  # a TPU has no float64
        return DeviceBatch(data.windows, self._strategy.split((data.windows, probabilities), 0))

    def train(self, device_batch: DeviceBatch, progress: float) -> Iterator[list[dict[str, float]]]:
        context, count = self._context(progress), self._experience.updates_per_call
        updates: list[dict[str, float]] = []
        priorities = []
        while (start := len(updates)) < count:  # a refresh of the bases cuts a call in two
            stop = min(start + self._refresher.updates_left, count)
            results = self._updates(device_batch.shares, context, np.array([start, stop], np.int32))
            columns = {name: rows.numpy() for name, rows in results[0].items() if name != PRIORITY}
            for update in range(start, stop):
                updates.append({name: float(rows[update]) for name, rows in columns.items()})
                check_finite(updates[-1], device_batch.data)
            if device_batch.set_priorities and PRIORITY in results[0]:
                priorities.append([each[PRIORITY].numpy()[start:stop] for each in results])
            self._refresher.count(stop - start)
        if device_batch.set_priorities and priorities:
            in_order = np.concatenate(priorities, axis=1).ravel()  # by device, update and window
            check_finite({PRIORITY: in_order.sum()}, device_batch.data)
            device_batch.set_priorities(in_order)
        yield updates

    @functools.cached_property
    def _updates(self) -> Traced:
        return self._strategy.traced(self._some_updates, self._monitor)

    def _some_updates(
        self, shares: list[Share], context: UpdateContext, span: tf.Tensor
    ) -> list[Metrics]:
        """Makes the updates from `span[0]` up to `span[1]`, and stacks each device's metrics.

        The stacks have a row for each of `updates_per_call`, since XLA needs static shapes.
        """
        count = self._experience.updates_per_call
        seeds = tf.random.experimental.stateless_split(context.seed, count)
        leaves = [tf.reshape(leaf, [count, -1, *leaf.shape[1:]]) for leaf in tree.flatten(shares)]

        def update(index: tf.Tensor) -> list[Metrics]:
            minibatch = tree.unflatten_as(shares, [leaf[index] for leaf in leaves])
            own_context = context._replace(seed=seeds[index])
            return self._strategy.run(self._replica_update, minibatch, own_context)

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

    def _replica_update(self, share: Share, context: UpdateContext) -> Metrics:
        windows, probabilities = share
        first, last = self._experience.importance_exponents
        # Weights are relative to the rarest window of the whole minibatch, whoever has it.
        with_rarest = tf.concat([probabilities, [-replicas.largest(-probabilities)]], 0)
        importance = importance_weights(with_rarest, first + (last - first) * context.progress)
        batch = unpack_windows(windows, self._agent.spec)._replace(importance=importance[:-1])
        return self._agent.update(self._agent.prepare(batch), context)
