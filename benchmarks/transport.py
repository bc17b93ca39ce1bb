"""Measures bytes on the wire and CPU time for each frame, and projects a cluster. Use idle cores:

.venv/bin/python benchmarks/transport.py --agents ppo impala apex r2d2

One actor plays an untrained policy, and exchanges real unrolls, windows and weights with real
tables in another process. Bytes are the kernel's counts of TCP payload, in both directions.
"""

# ruff: noqa: E402 - the environment must be set before TensorFlow is imported

import argparse
import contextlib
import math
import multiprocessing
import socket
import struct
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection as Pipe
from typing import NamedTuple

from volley.launch.system import runtime

runtime.set_environment()

import psutil
from volley.rl.tables.client import TableClient
from volley.rl.tables.server import TableServer

from volley.envs.factory import make_envs, probe_spec
from volley.launch.config.resolve import resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.roles.job import build_agent
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.experience import Windows
from volley.rl.core.monitor import Monitor
from volley.rl.core.prefetch import Prefetcher
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.replay.windows import window_table
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables.control import ControlClient, ControlServer, WeightsVersion
from volley.rl.tables.unroll_queue import UnrollQueue, UnrollWriter
from volley.rl.tables.unrolls import Origin, unroll_table

RATES = (100_000, 1_000_000)  # frames/s
TCP_INFO_BYTES = struct.Struct("120x QQ")  # tcpi_bytes_acked and tcpi_bytes_received


class Costs(NamedTuple):
    """For one frame."""

    experience_bytes: float
    weights_bytes: float
    playing_seconds: float
    actor_transport_seconds: float
    learner_transport_seconds: float


def wire_bytes(endpoint: Endpoint) -> int:
    total = 0
    for each in psutil.Process().net_connections("tcp"):
        if each.raddr and each.raddr.port == endpoint.port:
            with contextlib.closing(socket.fromfd(each.fd, each.family, each.type)) as wire:
                info = wire.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size)
                total += sum(TCP_INFO_BYTES.unpack(info))
    return total


def serve(config: RunConfig, shard: Endpoint, control: Endpoint, actor: Pipe) -> None:
    """Does all that a learner does for a round but train, and answers with its CPU time."""
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    agent, experience = build_agent(config, probe_spec(config.env)), config.agent.experience
    table, has_replay = unroll_table(agent), isinstance(experience, Windows)
    buffer = ReplayBuffer(agent, table, shard, Monitor()) if has_replay else None
    server = buffer.server if buffer else TableServer(shard, [table])
    weights = ControlServer(control, agent)
    queue = UnrollQueue(server, table, experience, generation=0)
    batches = Prefetcher(queue.take)
    version, earned_samples = 0, 0.0
    weights.publish(WeightsVersion(0, version, 0))
    while actor.recv():
        for _ in range(experience.slots // experience.batch_unrolls):
            batches.take()
            version += 1
            weights.publish(WeightsVersion(0, version, 0))
        if buffer and buffer.size:
            windows = experience.slots * experience.length_steps / experience.stride_steps
            earned_samples += windows * experience.samples_per_insert
            while earned_samples >= experience.call_windows:
                earned_samples -= experience.call_windows
                sample = buffer.sample()
                if experience.is_prioritized:
                    buffer.set_priorities(sample.keys.numpy(), sample.probabilities.numpy())
        actor.send(time.process_time())


def totals(config: RunConfig, shard: Endpoint, control: Endpoint, learner: Pipe) -> Iterator[Costs]:
    """Plays round after round, and yields all costs so far over the frames of one round."""
    experience, monitor = config.agent.experience, Monitor()
    envs = make_envs(config.env, range(experience.slots))
    agent = build_agent(config, envs.spec, is_blank=True)
    queue, slots = unroll_table(agent), range(envs.size)
    replay = window_table(agent) if isinstance(experience, Windows) else None
    weights = ControlClient(control, agent, monitor)
    connection = TableClient(shard, [queue, replay] if replay else [queue], monitor)
    worker = RolloutWorker(agent, envs, slots, 1, monitor)
    unrolls = UnrollWriter(agent, queue, [connection], slots)
    writer = replay and WindowWriter(agent, replay, [connection], slots, monitor)
    frames = envs.size * experience.length_steps * envs.spec.frames_per_step
    playing_seconds, round_ = 0.0, 0
    while True:
        weights.load(*weights.await_newest()[:2])
        start = time.process_time()
        timesteps = [worker.step() for _ in range(experience.length_steps)]
        last = worker.latest if writer else worker.peek()
        playing_seconds += time.process_time() - start
        origins = [Origin(0, round_, slot, 0, 0) for slot in range(envs.size)]
        if writer:
            writer.write(timesteps)
        unrolls.write([*timesteps, last], origins, envs.take_statistics())
        connection.flush()
        learner.send(True)
        seconds = playing_seconds, time.process_time() - playing_seconds, learner.recv()
        yield Costs(*(x / frames for x in (wire_bytes(shard), wire_bytes(control), *seconds)))
        round_ += 1


def measure(config: RunConfig, frames: int) -> Costs:
    experience = config.agent.experience
    rounds = math.ceil(frames / (4 * experience.slots * experience.length_steps))
    ours, theirs = multiprocessing.Pipe()
    with ports.reserve() as first, ports.reserve() as second:
        endpoints = [Endpoint("benchmark", each.getsockname()[1]) for each in (first, second)]
        arguments = config, *endpoints, theirs
        learner = multiprocessing.get_context("spawn").Process(target=serve, args=arguments)
        learner.start()
        theirs.close()
        try:
            so_far = totals(config, *endpoints, ours)
            _, before, *_, after = (next(so_far) for _ in range(2 + rounds))  # two to warm up
        finally:
            learner.kill()
    return Costs(*((a - b) / rounds for a, b in zip(after, before, strict=True)))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["ppo", "impala", "apex", "r2d2"])
    parser.add_argument("--env", default="pong")
    parser.add_argument("--frames", type=int, default=20_000)
    options = parser.parse_args()
    runtime.start_tensorflow(threads=1, uses_gpu=False)

    print("Measured, for one frame:")
    row("Agent", "Experience, bytes", "Weights, bytes", "Playing, µs", "Actor's transport, µs",
        "Learner's transport, µs")  # fmt: skip
    row(*["---"] * 6)
    measured = {}
    for agent in options.agents:
        costs = measure(resolve({"agent": agent, "env": options.env}), options.frames)
        row(f"`{agent}`", *(f"{x:,.0f}" for x in costs[:2]), *(f"{x * 1e6:.1f}" for x in costs[2:]))
        measured[agent] = costs

    print("\nA projection, which no cluster has run. Training itself is left out:")
    row("Agent", "Frames/s", "Experience, Mbit/s", "Weights, Mbit/s", "Actors of one core",
        "Learners' cores for transport", "Actors for each such core")  # fmt: skip
    row(*["---"] * 7)
    for agent, costs in measured.items():
        for rate in RATES:
            actors = rate * (costs.playing_seconds + costs.actor_transport_seconds)
            cores = rate * costs.learner_transport_seconds
            megabits = (f"{x * rate * 8 / 1e6:,.0f}" for x in costs[:2])
            counts = math.ceil(actors), f"{cores:.1f}", math.floor(actors / cores)
            row(f"`{agent}`", f"{rate:,}", *megabits, *counts)


if __name__ == "__main__":
    main()
