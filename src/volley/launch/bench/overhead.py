"""`volley bench --overhead`: the rate that is left when the network costs nothing."""

import concurrent.futures
import dataclasses
import json
import multiprocessing
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from volley.common.errors import InputError
from volley.envs.config import AtariConfig
from volley.launch.bench import free_network, intake, stage_rates
from volley.launch.bench.timed_run import timed_run
from volley.launch.config.resolve import Layer, merged, resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.system import cores, forking, runtime

_AGENTS = ("ppo", "impala", "dqn", "apex")
_FEW_AND_MANY_ACTORS = (2, 16)
# One inference worker's part of a large machine.
_MANY_ENVS = {
    "actors": 8,
    "actors.inference": "central",
    "agent.envs": 128,
    "agent.unroll_steps": 16,
}


def bench_overhead(layers: Sequence[Layer], seconds: float, as_json: bool) -> None:
    def configure(agent: str, *more: Layer) -> RunConfig:
        config = resolve({"learner.device": "cpu"}, *layers, {"agent": agent}, *more)
        if hasattr(config.agent, "warmup_steps"):  # or the warm-up would count as speed
            return resolve(config.flat(), {"agent.warmup_steps": 0})
        return config

    def run(config: RunConfig, frames_per_second: float) -> dict[str, Any]:
        experience = config.agent.experience
        least_frames = 4 * 4 * experience.slots * experience.length_steps  # of four rounds
        frames = max(int(frames_per_second * seconds), least_frames)
        return timed_run(dataclasses.replace(config, frames=frames))

    env = configure("ppo").env
    if not isinstance(env, AtariConfig) or merged(layers).keys() - {"env.name", "env.protocol"}:
        raise InputError("--overhead takes only an Atari game and its protocol")
    # Between the runs, since a shared machine's speed drifts.
    bare, shares = [_bare_frames_per_second(env.name, seconds / 4)], {}
    for agent in _AGENTS:
        rate = run(configure(agent, free_network.SETTINGS), bare[-1])["frames_per_second"]
        bare.append(_bare_frames_per_second(env.name, seconds / 4))
        shares[agent] = rate / statistics.fmean(bare[-2:])
    few, many = (
        run(configure("ppo", {"actors": count, "actors.inference": inference}), bare[-1] / 4)
        for count, inference in zip(_FEW_AND_MANY_ACTORS, ("local", "central"), strict=True)
    )
    large = run(configure("ppo", free_network.SETTINGS, _MANY_ENVS), bare[-1])
    with runtime.native_output_to(Path(os.devnull)):
        free_ppo = configure("ppo", free_network.SETTINGS)
        taken_in = forking.call_in_child(lambda: intake.frames_per_second(free_ppo, seconds))
    result = {
        "bare_frames_per_second": statistics.fmean(bare),
        "share_of_bare": shares,
        "many_actors_cost": many["core_seconds_per_frame"] / few["core_seconds_per_frame"],
        "actor_private_bytes": many["actor_private_bytes"],
        "intake_frames_per_second": taken_in,
        "central_core_seconds_per_frame": large["core_seconds_per_frame_by_role"],
    }
    print(json.dumps(result) if as_json else _describe(result), flush=True)


def _bare_frames_per_second(game: str, seconds: float) -> float:
    """Each core has a process of its own, so none waits for another."""
    count, context = cores.allowed_cores(), multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(count, context) as pool:
        return 4 * sum(pool.map(stage_rates.emulate_alone, [game] * count, [seconds] * count))


def _describe(result: dict[str, Any]) -> str:
    (few, many), cost = _FEW_AND_MANY_ACTORS, result["many_actors_cost"]
    rows = {
        "The bare emulator on all cores, frames/s": f"{result['bare_frames_per_second']:,.0f}",
        **{
            f"Share of that which {agent} keeps with a free network": f"{share:.0%}"
            for agent, share in result["share_of_bare"].items()
        },
        f"CPU time a frame, {many} central actors over {few} local": f"{cost:.2f}",
        f"Private memory of one of the {many}, MB": f"{result['actor_private_bytes'] / 1e6:.0f}",
        "Frames/s that one learner takes in": f"{result['intake_frames_per_second']:,.0f}",
        **{
            f"CPU time a frame of a large central run, µs: {role}": f"{seconds * 1e6:.1f}"
            for role, seconds in result["central_core_seconds_per_frame"].items()
        },
    }
    return "\n".join(f"{name:<56}{value:>10}" for name, value in rows.items())
