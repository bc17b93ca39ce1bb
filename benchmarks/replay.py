"""Fills a real replay buffer, and measures its memory, sampling and saving. Use idle cores:

.venv/bin/python benchmarks/replay.py --agent=dqn --env=pong --steps 100000 1000000

To save time, the same 16,000 steps are written again and again. Reverb stores each copy anew.
"""

# ruff: noqa: E402 - the environment must be set before TensorFlow is imported

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

from volley.launch.system import runtime

runtime.set_environment()

import psutil

from volley.envs.factory import make_envs
from volley.launch.config.resolve import resolve
from volley.launch.roles.job import build_agent
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay import footprint
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables.unrolls import unroll_table

PLAYED_STEPS = 16_000


def samples_per_second(buffer: ReplayBuffer) -> float:
    rates = []
    for _ in range(5):
        start = time.perf_counter()
        count = sum(len(buffer.sample().keys) for _ in range(40))
        rates.append(count / (time.perf_counter() - start))
    return statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="dqn")
    parser.add_argument("--env", default="pong")
    parser.add_argument("--steps", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    chosen = {"agent": options.agent, "env": options.env, "agent.replay_steps": max(options.steps)}
    config, monitor = resolve(chosen), Monitor()
    experience = config.agent.experience
    envs = make_envs(config.env, range(experience.slots))
    agent = build_agent(config, envs.spec)
    worker = RolloutWorker(agent, envs, range(envs.size), 1, monitor)
    round_steps = envs.size * experience.length_steps
    rounds = [
        [worker.step() for _ in range(experience.length_steps)]
        for _ in range(PLAYED_STEPS // round_steps)
    ]
    estimate = footprint.bytes_per_step(agent, make_envs(config.env, [0]))
    print(f"estimated before a run: {estimate:,.0f} bytes a step")

    with tempfile.TemporaryDirectory() as folder, ports.reserve() as holder:
        endpoint = Endpoint("benchmark", holder.getsockname()[1])
        saving = {"run_directory": Path(folder), "every_seconds": 0}
        buffer = ReplayBuffer(agent, unroll_table(agent), endpoint, monitor, **saving)
        connection = buffer.server.connection
        writer = WindowWriter(agent, buffer.table, [connection], range(envs.size), monitor)
        empty_bytes, written, endless = (
            psutil.Process().memory_info().rss,
            0,
            itertools.cycle(rounds),
        )
        for steps in sorted(options.steps):
            while written < steps:
                writer.write(next(endless))
                connection.flush()
                written += round_steps
            step_bytes = (psutil.Process().memory_info().rss - empty_bytes) / written
            rate, start = samples_per_second(buffer), time.perf_counter()
            buffer.save()
            print(
                f"{steps:>9,} steps: {step_bytes:,.0f} bytes a step, {rate:,.0f} samples/s, "
                f"saved in {time.perf_counter() - start:.1f} s",
                flush=True,
            )
        buffer.stop()


if __name__ == "__main__":
    main()
