"""`volley bench --tables`: the table engines side by side."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volley.launch.bench import replay, transport
from volley.launch.config.resolve import Layer, check_env_only, resolve
from volley.launch.system import cores, forking, runtime
from volley.rl.distributed.endpoint import Engine
from volley.rl.tables import engines

_TRANSPORT_AGENTS = ("ppo", "apex")
_MAX_TRANSPORT_STEPS = 10_000


def bench_tables(layers: Sequence[Layer], steps: int, as_json: bool) -> None:
    check_env_only(*layers)
    with runtime.native_output_to(Path(os.devnull)):
        result = {engine: _measure(layers, engine, steps) for engine in engines.installed()}
    print(json.dumps(result) if as_json else _describe(result), flush=True)


def _measure(layers: Sequence[Layer], engine: Engine, steps: int) -> dict[str, Any]:
    """Each measurement has a process of its own."""

    def fill() -> dict[str, Any]:
        cores.keep_to_one()
        runtime.start_tensorflow(threads=1, uses_gpu=False)
        with engines.local_endpoint("bench", engine) as endpoint:
            return replay.measure(config, endpoint, [steps // 10, steps])

    def move(agent: str) -> float:
        def work() -> dict[str, float]:
            with (
                engines.local_endpoint("bench", engine) as shard,
                engines.local_endpoint("bench", engine) as control,
            ):
                config = resolve(*layers, {"agent": agent})
                return transport.measure(config, shard, control, min(steps, _MAX_TRANSPORT_STEPS))

        costs = forking.call_in_child(work)
        return costs["actor_seconds"] + costs["learner_seconds"]

    config = resolve(
        *layers,
        {
            "agent": "dqn",
            "agent.replay_steps": steps,
            "agent.warmup_steps": 0,
            "agent.priority_exponent": 0.6,
        },
    )
    engines.load(engine)
    moved = {agent: move(agent) for agent in _TRANSPORT_AGENTS}
    return forking.call_in_child(fill) | {"transport_core_seconds_per_frame": moved}


def _describe(result: dict[Engine, dict[str, Any]]) -> str:
    rows: dict[str, list[str]] = {"": list(result)}

    def add(name: str, text: str) -> None:
        rows.setdefault(name, []).append(text)

    for figures in result.values():
        for size in figures["sizes"]:
            add(
                f"Windows sampled a second from {size['steps']:,} steps",
                f"{size['windows_per_second']:,.0f}",
            )
            add(f"Bytes a step of {size['steps']:,}", f"{size['bytes_per_step']:,.0f}")
        add(
            "Bytes a step, as estimated before a run", f"{figures['estimated_bytes_per_step']:,.0f}"
        )
        add("Seconds to save them all", f"{figures['save_seconds']:.2f}")
        add(
            "Longest pause in sampling meanwhile, seconds",
            f"{figures['longest_pause_seconds']:.2f}",
        )
        for agent, seconds in figures["transport_core_seconds_per_frame"].items():
            add(f"CPU time to move a frame of {agent}, µs", f"{seconds * 1e6:.1f}")
    return "\n".join(
        f"{name:<48}" + "".join(f"{cell:>10}" for cell in cells) for name, cells in rows.items()
    )
