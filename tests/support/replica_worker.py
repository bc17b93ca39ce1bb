"""One learner of several, which trains agents on its part of fixed batches.

    python -m tests.support.replica_worker FOLDER DEVICES INDEX [PORT ...]

It is a process of its own, because devices and peers are set before TensorFlow's first operation.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent, play_unrolls
from volley.launch.system import runtime
from volley.rl.core import variables
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.devices import choose_device
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer
from volley.rl.replay.windows import stored_columns
from volley.rl.tables.engine import Sample


def global_batch(settings):
    """Gives a round of unrolls, or a window from each environment with uneven probabilities."""
    config = configure(**settings)
    rows = getattr(config.agent.experience, "rows", None)
    unrolls = play_unrolls(config, make_agent(config), rows and rows - 1)
    if not rows:
        return unrolls
    steps = tree.map_structure(lambda leaf: leaf.swapaxes(0, 1), unrolls.steps)
    flags = np.stack([steps.is_first, steps.is_last, steps.is_terminal, steps.life_lost], -1)
    stored = stored_columns(steps, flags)
    probabilities = np.linspace(0.01, 0.1, config.agent.envs)
    return Sample((), probabilities, Batch(stored, unrolls.state))


def part_of(batch, index, count):
    def cut(nest, axis):
        return tree.map_structure(lambda leaf: np.split(leaf, count, axis)[index], nest)

    if isinstance(batch, Sample):
        return cut(batch, 0)
    return batch._replace(steps=cut(batch.steps, 1), state=cut(batch.state, 0))


def train(settings, batch, strategy):
    """Gives what one device batch leaves on this learner's last device."""
    with strategy.tf_strategy.scope():
        agent = make_agent(configure(**settings), settings.get("learner__precision", "float32"))
    priorities = []
    trainer = make_trainer(agent, strategy, 1, Monitor(), lambda _, new: priorities.extend(new))
    (updates,) = [read() for read in trainer.train(batch, trainer.to_devices(batch), 0.5)]
    copies = {
        name: strategy.tf_strategy.experimental_local_results(variable)[-1]
        for name, variable in (agent.policy | agent.state).items()
    }
    return {
        "metrics": updates[-1],
        "priorities": priorities,
        "variables": variables.read(copies),
        "gradient": _mean_gradient(agent.optimizer),
    }


def _mean_gradient(optimizer):
    """Gives the first moment out of SOAP's bases, which rounding alone can change."""
    means = [
        each._rotate(each.mean, back=True) if hasattr(each, "axes") else each.mean
        for each in optimizer.moments.values()
    ]
    return np.concatenate([mean.numpy().ravel() for mean in means])


def main(folder, devices, index, *ports):
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    peers = [Endpoint("run", int(port)) for port in ports]
    strategy = Strategy.over(choose_device("cpu", "float32", int(devices)), peers, int(index))
    if int(index):  # its host finds other eigenvectors, which are as good
        eigh = tf.linalg.eigh
        tf.linalg.eigh = lambda matrix: (None, -eigh(matrix)[1])
    results = {}
    for name, (settings, batch) in pickle.loads(Path(folder, "cases").read_bytes()).items():
        part = part_of(batch, int(index), strategy.learners)
        results[name] = train(settings, part, _as_on_gpus(strategy) if "GPU" in name else strategy)
    Path(folder, f"results-{index}").write_bytes(pickle.dumps(results))


def _as_on_gpus(strategy):
    """Each replica's step is a function of its own, as XLA needs, though it is not compiled.

    XLA has no exchange between CPU devices. This stays in force, so such cases come last.
    """
    function = tf.function
    tf.function = lambda step, **options: function(step, **options | {"jit_compile": False})
    strategy.tf_strategy.extended._use_merge_call = lambda: False
    return Strategy(strategy.tf_strategy, xla=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
