"""Measures bytes on the wire and CPU time for each frame, and projects a cluster. Use idle cores:

.venv/bin/python benchmarks/transport.py --agents ppo impala apex r2d2

It is the measurement of `volley bench --tables`, but over TCP, as between hosts.
Bytes are the kernel's counts of TCP payload, in both directions.
"""

# ruff: noqa: E402 - the environment must be set before TensorFlow is imported

import argparse
import contextlib
import math
import socket
import struct

from volley.launch.system import runtime

runtime.set_environment()

import psutil

from volley.launch.bench import transport
from volley.launch.config.resolve import resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.system import forking
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint

RATES = (100_000, 1_000_000)  # frames/s
TCP_INFO_BYTES = struct.Struct("120x QQ")  # tcpi_bytes_acked and tcpi_bytes_received


def wire_bytes(endpoint: Endpoint) -> int:
    total = 0
    for each in psutil.Process().net_connections("tcp"):
        if each.raddr and each.raddr.port == endpoint.port:
            with contextlib.closing(socket.fromfd(each.fd, each.family, each.type)) as wire:
                info = wire.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_INFO_BYTES.size)
                total += sum(TCP_INFO_BYTES.unpack(info))
    return total


def measure(config: RunConfig, steps: int) -> list[float]:
    """Gives a frame's bytes of experience and weights, and its seconds of play and at each end."""
    with ports.reserve() as first, ports.reserve() as second:
        shard, control = (
            Endpoint("benchmark", each.getsockname()[1], engine=config.tables.engine)
            for each in (first, second)
        )
        costs = forking.call_in_child(
            lambda: transport.measure(
                config,
                shard,
                control,
                steps,
                lambda: {"experience": wire_bytes(shard), "weights": wire_bytes(control)},
            )
        )
    names = "experience", "weights", "playing_seconds", "actor_seconds", "learner_seconds"
    return [costs[name] for name in names]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["ppo", "impala", "apex", "r2d2"])
    parser.add_argument("--env", default="pong")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--engine", default="native")
    options = parser.parse_args()

    print("Measured, for one frame:")
    row("Agent", "Experience, bytes", "Weights, bytes", "Playing, µs", "Actor's transport, µs",
        "Learner's transport, µs")  # fmt: skip
    row(*["---"] * 6)
    measured = {}
    for agent in options.agents:
        costs = measure(
            resolve({"agent": agent, "env": options.env, "tables.engine": options.engine}),
            options.steps,
        )
        row(f"`{agent}`", *(f"{x:,.0f}" for x in costs[:2]), *(f"{x * 1e6:.1f}" for x in costs[2:]))
        measured[agent] = costs

    print("\nA projection, which no cluster has run. Training itself is left out:")
    row("Agent", "Frames/s", "Experience, Mbit/s", "Weights, Mbit/s", "Actors of one core",
        "Learners' cores for transport", "Actors for each such core")  # fmt: skip
    row(*["---"] * 7)
    for agent, costs in measured.items():
        playing_seconds, actor_seconds, learner_seconds = costs[2:]
        for rate in RATES:
            actors = rate * (playing_seconds + actor_seconds)
            cores = rate * learner_seconds
            megabits = (f"{x * rate * 8 / 1e6:,.0f}" for x in costs[:2])
            counts = math.ceil(actors), f"{cores:.1f}", math.floor(actors / cores)
            row(f"`{agent}`", f"{rate:,}", *megabits, *counts)


if __name__ == "__main__":
    main()
