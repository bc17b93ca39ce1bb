"""`volley bench`: how near a real run comes to what this machine's cores could do."""

import dataclasses
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs.config import AtariConfig
from volley.launch.bench import stage_rates
from volley.launch.bench.timed_run import timed_run
from volley.launch.config.resolve import Layer, resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.preflight import run_checks
from volley.launch.system import cores, forking
from volley.rl.core.experience import Unrolls


def bench(layers: Sequence[Layer], seconds: float, as_json: bool) -> None:
    config = resolve({"learner.device": "cpu"}, *layers)
    _check_comparable(config)
    run_checks.check(config, resumed=None, in_this_process=False)
    config, work = _work(config)

    def measure_stages() -> dict[str, float]:
        return forking.call_in_child(
            lambda: stage_rates.measure(
                config.env.name, work, config.learner.precision, seconds / 4
            )
        )

    before = measure_stages()
    # Start-up ends with the first batch, and the rate needs some more.
    experience = config.agent.experience
    batch_frames = 4 * experience.batch_unrolls * experience.length_steps
    frames = max(int(_limit(before, work) * seconds), 4 * batch_frames)
    run = timed_run(dataclasses.replace(config, frames=frames))
    # On both sides of the run, since a shared machine's speed drifts.
    after = measure_stages()
    rates = {name: statistics.harmonic_mean([before[name], after[name]]) for name in before}
    limit, costs = _limit(rates, work), _core_seconds_per_step(rates, work)
    result = {
        "cores": cores.allowed_cores(),
        "passes": work.passes,
        "stage_steps_per_second": rates,
        "limit_frames_per_second": limit,
        "share_of_limit": run["frames_per_second"] / limit,
        "bottleneck": max(costs, key=lambda name: costs[name]),
        "import_seconds": _import_seconds(),
        **run,
    }
    print(json.dumps(result) if as_json else _describe(result), flush=True)


def _core_seconds_per_step(rates: dict[str, float], work: stage_rates.Work) -> dict[str, float]:
    return {name: (work.passes if name == "train" else 1) / rate for name, rate in rates.items()}


def _limit(rates: dict[str, float], work: stage_rates.Work) -> float:
    return cores.allowed_cores() * 4 / sum(_core_seconds_per_step(rates, work).values())


def _work(config: RunConfig) -> tuple[RunConfig, stage_rates.Work]:
    """Gives the config to time, and what the learner does with each step."""
    experience, settings = config.agent.experience, config.flat()
    work = stage_rates.Work(settings["agent.network"], settings["agent.minibatch_size"], 1)
    if isinstance(experience, Unrolls):
        return config, work._replace(passes=experience.passes)
    # A replay buffer that warms up trains nothing, which would count as speed.
    agent = dataclasses.replace(config.agent, warmup_steps=0)  # type: ignore[call-arg]
    return dataclasses.replace(config, agent=agent), work._replace(
        passes=settings["agent.samples_per_insert"], target_passes=1 + settings["agent.double_q"]
    )


def _check_comparable(config: RunConfig) -> None:
    """The stages are measured on standard Atari screens, a feed-forward network and the CPU."""
    if not isinstance(config.env, AtariConfig):
        raise InputError(f"volley bench needs an Atari game, not {config.env.name}")
    if config.env.kwargs or config.env.wrappers:
        raise InputError("volley bench knows no limit for a game with env.kwargs or env.wrappers")
    if config.agent.needs_dataset or config.dataset.path:
        raise InputError("volley bench times agents that play, and none that read a dataset")
    for key in ("agent.name", "agent.network"):
        if plugins.is_plugin(config.flat().get(key, "")):
            raise InputError(f"volley bench knows no limit for your own {key}")
    standard = {
        "env.action_repeat": 4,
        "env.screen_size": 84,
        "env.stacked_frames": 4,
        "env.grey": True,
        "agent.lstm_units": 0,
        "learner.count": 1,
        "learner.device": "cpu",
        "learner.device_count": 1,
        "actors.device": "cpu",
    }
    for key, value in standard.items():
        if config.flat().get(key, value) != value:
            raise InputError(f"volley bench knows the limit only for {key}={value}")


def _import_seconds() -> float:
    start = time.monotonic()
    command = [sys.executable, "-I", "-c", "import tensorflow"]
    subprocess.run(command, capture_output=True, check=True)
    return time.monotonic() - start


def _describe(result: dict[str, Any]) -> str:
    stages, shares = result["stage_steps_per_second"], result["time_shares"]
    return "\n".join(
        [
            "Each stage alone on one core",
            *(f"  {name:<22} {rate:>8,.0f} steps/s" for name, rate in stages.items()),
            f"Cores: {result['cores']}. Passes over each sample: {result['passes']:g}.",
            f"  {'limit':<22} {result['limit_frames_per_second']:>8,.0f} frames/s",
            f"  {'end to end':<22} {result['frames_per_second']:>8,.0f} frames/s, "
            f"{result['share_of_limit']:.0%} of the limit",
            f"  {'busy cores':<22} {result['busy_cores']:>8.2f}, for "
            f"{result['core_seconds_per_frame'] * 1e6:,.0f} µs a frame",
            f"  {'bottleneck':<22} {result['bottleneck']:>8}",
            f"  {'start-up':<22} {result['start_up_seconds']:>8.1f} s, against "
            f"{result['import_seconds']:.1f} s to import TensorFlow",
            f"  {'memory of all roles':<22} {result['peak_resident_bytes'] / 1e9:>8.1f} GB",
            "Where each role's time goes",
            *(f"  {name:<22} {share:>8.0%}" for name, share in shares.items()),
        ]
    )
