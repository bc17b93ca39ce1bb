"""Measures recorded games: bytes a step, reading against training, and memory. Use idle cores:

.venv/bin/python benchmarks/data.py --env=pong --episodes=8

The learner's rate is that of its update alone, on one minibatch that is always at hand. No run
can train faster, so a real run's ratios are no lower.
"""

# ruff: noqa: E402 - the environment must be set before TensorFlow is imported

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from volley.launch.system import runtime

runtime.set_environment()

import numpy as np
import psutil
import tensorflow as tf

from volley import data
from volley.launch.config.resolve import resolve
from volley.launch.policy.record import record
from volley.launch.roles.job import build_agent
from volley.launch.system import cores
from volley.rl.core.agent import Compute, UpdateContext
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor
from volley.rl.data.federated import minibatches
from volley.rl.data.inputs import open_parts
from volley.rl.data.outputs import Output
from volley.rl.distributed.devices import choose_device
from volley.rl.distributed.strategy import Strategy
from volley.rl.optimizers.optimizer import optimizers_in
from volley.rl.optimizers.soap_refresher import SoapRefresher

BATCH_SIZE = 128


def per_second(work: Callable[[], int], repeats: int) -> float:
    """`work` gives how much it did. Its first call is not timed."""
    work()
    rates = []
    for _ in range(repeats):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return statistics.median(rates)


def read_episodes(path: Path) -> int:
    return sum(len(episode.steps.reward) for episode in data.Recording(path).episodes())


def read_dataset(path: Path) -> int:
    return sum(len(steps.reward) for steps in data.Recording(path).dataset(BATCH_SIZE))


def training_rate(name: str, path: Path, threads: int, repeats: int) -> float:
    """Gives the recorded steps that the learner gets through in a second."""
    recording = data.Recording(path)
    config = resolve({"agent": name, "env": recording.env["name"]})
    compute = Compute(choose_device("cpu", "auto").precision, runtime.batch_pieces(threads))
    agent, experience = build_agent(config, recording.spec, compute), config.agent.experience
    batch = next(minibatches(recording, experience, np.random.default_rng(0)))
    context = UpdateContext(np.float32(0), np.array([1, 2]))
    update = Traced(lambda batch, context: agent.update(agent.prepare(batch), context), Monitor())
    on_host = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    refresher = SoapRefresher(optimizers_in(agent.state), on_host, Monitor())

    def train() -> int:
        for _ in range(20):
            update(batch, context)
            refresher.count(1)
        return 20 * len(batch.importance)

    return per_second(train, repeats) / experience.samples_per_insert


def copy(source: Path, target: Path, times: int) -> Path:
    (part,) = open_parts(source)
    with Output(target).writing(part.schema) as write:
        for _ in range(times):
            for batch in part.batches():
                write(batch)
    return target


def peak_bytes_while_reading(path: Path) -> int:
    batches = data.Recording(path).dataset(BATCH_SIZE)
    return max(psutil.Process().memory_info().rss for _ in batches)


def in_new_process(path: Path) -> int:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(peak_bytes_while_reading, [path])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--player", default="random", help="a run, an export or random")
    parser.add_argument("--env", default="pong")
    parser.add_argument("--episodes", type=int, default=8)
    parser.add_argument("--agents", nargs="+", default=["bc", "dqn"])
    parser.add_argument("--formats", nargs="+", default=["parquet", "feather"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    threads = cores.allowed_cores()
    runtime.start_tensorflow(threads, uses_gpu=False)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        played = folder / "played.arrows"
        layers = [{"env": options.env}]
        record(options.player, layers, Output(played), episodes=options.episodes, threads=threads)
        steps = data.Recording(played).count().steps
        training = {a: training_rate(a, played, threads, options.repeats) for a in options.agents}
        for agent, rate in training.items():
            print(f"{agent} trains through {rate:,.0f} recorded steps/s")
        for suffix in options.formats:
            once, tenfold = (copy(played, folder / f"{n}.{suffix}", n) for n in (1, 10))
            print(f"{suffix}: {once.stat().st_size / steps:,.0f} bytes a step")
            for read in (read_episodes, read_dataset):
                rate = per_second(lambda: read(tenfold), options.repeats)  # noqa: B023
                ratios = ", ".join(f"{rate / own:.1f} x {agent}" for agent, own in training.items())
                print(f"  {read.__name__}: {rate:,.0f} rows/s, {ratios}")
            small, large = in_new_process(once), in_new_process(tenfold)
            print(
                f"  peak memory: {small / 1e6:,.0f} MB, and {large / 1e6:,.0f} MB at 10 times the "
                f"data ({large / small:.2f} x)",
                flush=True,
            )


if __name__ == "__main__":
    main()
