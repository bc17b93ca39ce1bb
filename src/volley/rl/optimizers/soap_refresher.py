"""Refreshes SOAP's bases between updates, with eigenvectors that the host finds.

Inside a compiled step, XLA would find them by a serial Jacobi loop of thousands of rounds.
"""

import functools
import sys
from collections.abc import Sequence

import tensorflow as tf

from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import replicas
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import Optimizer
from volley.rl.optimizers.soap import next_refresh_step


class SoapRefresher:
    """Counts updates on the host, so that those between two refreshes cost nothing more."""

    def __init__(
        self, optimizers: Sequence[Optimizer], strategy: Strategy, monitor: Monitor
    ) -> None:
        self._refreshes = {
            optimizer: Traced(functools.partial(_refresh, optimizer, strategy), monitor)
            for optimizer in optimizers
            if optimizer.covariances
        }
        self.read_steps()

    def read_steps(self) -> None:
        """Must follow any write to the optimisers' state."""
        steps = {optimizer: int(optimizer.steps.numpy()) for optimizer in self._refreshes}
        self._due_steps = {optimizer: next_refresh_step(done) for optimizer, done in steps.items()}
        gaps = [self._due_steps[optimizer] - done for optimizer, done in steps.items()]
        self.updates_left = min(gaps, default=sys.maxsize)

    def trace(self) -> None:
        for refresh in self._refreshes.values():
            refresh.trace()

    def count(self, updates: int) -> None:
        """Refreshes if that is due. No more than `updates_left` should go uncounted."""
        self.updates_left -= updates
        if self.updates_left <= 0:
            for optimizer, refresh in self._refreshes.items():
                # A user's `update` may take no step, or several.
                if optimizer.steps.numpy() >= self._due_steps[optimizer]:
                    refresh()
            self.read_steps()


def _refresh(optimizer: Optimizer, strategy: Strategy) -> tf.Tensor:
    covariances = [tf.convert_to_tensor(covariance) for covariance in optimizer.covariances]
    with tf.device(strategy.host):
        # A gradient that is not finite must reach the learner's check, not fail here.
        finite = [tf.where(tf.math.is_finite(each), each, 0.0) for each in covariances]
        bases = [tf.linalg.eigh(each)[1] for each in finite]

    def change_bases(own: list[tf.Tensor]) -> tf.Tensor:
        optimizer.change_bases(_of_first_replica(own))
        return tf.identity(optimizer.steps)  # a graph must give something

    return strategy.run(change_bases, [bases] * strategy.count)[0]


def _of_first_replica(bases: list[tf.Tensor]) -> list[tf.Tensor]:
    """Where eigenvalues are close, one bit of rounding would give learners different bases."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return bases
    share = tf.cast(tf.equal(context.replica_id_in_sync_group, 0), tf.float32)
    return replicas.total([share * basis for basis in bases])
