"""Refreshes SOAP's bases between updates, with eigenvectors that the host finds.

Inside a compiled step, XLA would find them by a serial Jacobi loop of thousands of rounds.
"""

import concurrent.futures
import sys
from collections.abc import Sequence

import tensorflow as tf
import tree

from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import replicas
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import Optimizer
from volley.rl.optimizers.soap import FIRST_STEPS, next_refresh_step

Matrices = list[list[tf.Tensor]]  # by optimiser and rotated axis


class SoapRefresher:
    """Counts updates on the host, so that nothing is read from the device between refreshes.

    An accelerator trains on while a thread finds its eigenvectors, and takes them at the next
    refresh. That delay is fixed, so the weights do not depend on the host's speed.
    """

    def __init__(
        self, optimizers: Sequence[Optimizer], strategy: Strategy, monitor: Monitor
    ) -> None:
        self._optimizers = [optimizer for optimizer in optimizers if optimizer.covariances]
        self._strategy = strategy
        # The thread must not speak for the learner's loop, so it has a monitor of its own.
        self._find = Traced(self._eigenvectors, Monitor())
        self._change = Traced(self._change_bases, monitor)
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "eigenvectors")
        self.read_steps()

    def read_steps(self) -> None:
        """Must follow any write to the optimisers' state."""
        steps = [int(optimizer.steps.numpy()) for optimizer in self._optimizers]
        self._updates = max(steps, default=0)
        self._pending: concurrent.futures.Future[Matrices] | None = None

    @property
    def updates_left(self) -> int:
        return next_refresh_step(self._updates) - self._updates if self._optimizers else sys.maxsize

    def trace(self) -> None:
        if self._optimizers:
            self._change.trace(self._find.trace(self._covariances()))

    def count(self, updates: int) -> None:
        """Refreshes if that is due. No more than `updates_left` should go uncounted."""
        is_due = updates >= self.updates_left
        self._updates += updates
        if not is_due:
            return
        if self._strategy.is_on_host or self._updates <= FIRST_STEPS:
            self._change(self._find(self._covariances()))
            return
        if self._pending:
            self._change(self._pending.result())
        self._pending = self._thread.submit(self._find, self._covariances())

    def _covariances(self) -> Matrices:
        """Later updates do not change these tensors, which stay on the device."""
        return [[each.read_value() for each in one.covariances] for one in self._optimizers]

    def _eigenvectors(self, covariances: Matrices) -> Matrices:
        def of(covariance: tf.Tensor) -> tf.Tensor:
            # A gradient that is not finite must reach the learner's check, not fail here.
            return tf.linalg.eigh(tf.where(tf.math.is_finite(covariance), covariance, 0.0))[1]

        with tf.device(self._strategy.host):
            return tree.map_structure(of, covariances)

    def _change_bases(self, bases: Matrices) -> tf.Tensor:
        def change(own: Matrices) -> tf.Tensor:
            for optimizer, its_bases in zip(self._optimizers, own, strict=True):
                optimizer.change_bases(_of_first_replica(its_bases))
            return tf.identity(self._optimizers[0].steps)  # a graph must give something

        return self._strategy.run(change, [bases] * self._strategy.count)[0]


def _of_first_replica(bases: list[tf.Tensor]) -> list[tf.Tensor]:
    """Where eigenvalues are close, one bit of rounding would give learners different bases."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return bases
    share = tf.cast(tf.equal(context.replica_id_in_sync_group, 0), tf.float32)
    return replicas.total([share * basis for basis in bases])
