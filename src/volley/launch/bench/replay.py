"""Fills a real replay buffer, and measures its memory, its sampling and a save."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from volley.envs.factory import make_envs
from volley.launch.config.run_config import RunConfig
from volley.launch.roles.job import build_agent
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay import footprint
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables import engines
from volley.rl.tables.unrolls import unroll_table

# To save time, these are written again and again. Both engines store each copy anew.
_PLAYED_STEPS = 16_000
_TURNS, _SAMPLES_PER_TURN = 5, 40


def measure(config: RunConfig, endpoint: Endpoint, sizes_steps: Sequence[int]) -> dict[str, Any]:
    """Gives figures at each of the rising sizes, and those of saving the largest all at once."""
    experience, monitor = config.agent.experience, Monitor()
    round_steps = experience.slots * experience.length_steps
    with contextlib.closing(make_envs(config.env, range(experience.slots))) as envs:
        agent = build_agent(config, envs.spec)
        worker = RolloutWorker(agent, envs, range(envs.size), config.seed, monitor)
        rounds = [
            [worker.step() for _ in range(experience.length_steps)]
            for _ in range(min(_PLAYED_STEPS, sizes_steps[-1]) // round_steps + 1)
        ]
    with contextlib.closing(make_envs(config.env, [0])) as envs:
        estimate = footprint.bytes_per_step(agent, envs, endpoint.engine)

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        queue = unroll_table(agent)
        buffer = ReplayBuffer(
            agent, queue, endpoint, monitor, run_directory=folder, every_seconds=0
        )
        stack.callback(buffer.stop)
        client = engines.connect(endpoint, [buffer.table], monitor)
        stack.callback(client.close)
        writer = WindowWriter(agent, buffer.table, [client], range(experience.slots), monitor)
        endless = itertools.cycle(rounds)
        writer.write(next(endless))  # tracing and the first sample take memory only once
        client.flush()
        _sample_and_update(buffer)
        empty_bytes, written, sizes = psutil.Process().memory_info().rss, 0, []
        for steps in sizes_steps:
            while written < steps:
                writer.write(next(endless))
                client.flush()
                written += round_steps
            sizes.append(
                {
                    "steps": steps,
                    "bytes_per_step": (psutil.Process().memory_info().rss - empty_bytes) / written,
                    "windows_per_second": _windows_per_second(buffer),
                }
            )
        return {"sizes": sizes, "estimated_bytes_per_step": estimate, **_save(buffer)}


def _sample_and_update(buffer: ReplayBuffer) -> int:
    keys, probabilities, _ = buffer.sample()
    buffer.set_priorities(np.asarray(keys), np.asarray(probabilities) * buffer.size)
    return len(keys)


def _windows_per_second(buffer: ReplayBuffer) -> float:
    rates = []
    for _ in range(_TURNS):
        start = time.perf_counter()
        count = sum(_sample_and_update(buffer) for _ in range(_SAMPLES_PER_TURN))
        rates.append(count / (time.perf_counter() - start))
    return statistics.median(rates)


def _save(buffer: ReplayBuffer) -> dict[str, float]:
    """A pause is the time from one sample to the next."""
    sampled_at = [time.perf_counter()]
    buffer.save()
    while len(sampled_at) == 1 or buffer.is_saving:
        _sample_and_update(buffer)
        sampled_at.append(time.perf_counter())
    return {
        "save_seconds": sampled_at[-1] - sampled_at[0],
        "longest_pause_seconds": float(np.diff(sampled_at).max()),
    }
