"""Finds what would make any run of a sweep fail, before one starts."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.factory import probe_spec
from volley.launch.config.configure import Setup
from volley.launch.preflight import memory_budget, run_checks
from volley.launch.rundir.sweep_folder import PlannedRun
from volley.launch.sweep.configured_run import ConfiguredRun
from volley.launch.sweep.setups import naming, set_up
from volley.launch.sweep.sweep_file import Sweep
from volley.launch.system import forking, runtime
from volley.launch.system.watchdog import Watchdog
from volley.rl.core.experience import Windows


@dataclasses.dataclass(frozen=True)
class CheckedRun(ConfiguredRun):
    spec: EnvSpec
    replay_bytes: float
    user_modules: dict[str, str]  # of the whole sweep

    @property
    def memory_bytes(self) -> float:
        return memory_budget.needed_bytes(self.setup.config, self.spec, self.replay_bytes)


def check(sweep: Sweep, folder: Path, runs_here: bool) -> list[CheckedRun]:
    """A child process tries the environments, since one may hang or crash."""
    setups = set_up(sweep, folder)
    found, modules = forking.call_in_child(
        lambda: (_try(setups, runs_here), plugins.user_modules())
    )
    return [
        CheckedRun(planned, setup, EnvSpec.from_json(spec), replay_bytes, modules)
        for (planned, setup), (spec, replay_bytes) in zip(setups.items(), found, strict=True)
    ]


def _try(setups: Mapping[PlannedRun, Setup], runs_here: bool) -> list[tuple[Any, float]]:
    """Gives each run's spec as JSON data, and the bytes of its replay buffer."""
    if not runtime.has_tensorflow_started():
        tf.config.set_visible_devices([], "GPU")  # they are for the runs
    found = []
    spec_of = functools.cache(probe_spec)
    variants: set[str] = set()
    replay_bytes: dict[tuple[str, str], float] = {}
    checked_inputs: set[tuple[str, str]] = set()
    for planned, setup in setups.items():
        watchdog = Watchdog(compile_seconds=setup.config.launcher.compile_seconds)
        with naming(planned), runtime.output_to_stderr(), watchdog.grace_period():
            config, kind = setup.config, (planned.variant, planned.env)
            if config.launcher.name not in ("local", "inline"):
                raise InputError("each run keeps to one machine. Give --launcher to volley sweep")
            run_checks.check_private(config)
            run_checks.check_hooks(config)
            spec = spec_of(config.env)
            config.agent.check(spec)
            has_inputs = (config.init_from or config.dataset.path) and not setup.stored
            if has_inputs and kind not in checked_inputs:
                run_checks.check_inputs(config, spec)
                checked_inputs.add(kind)
            # Building an agent takes seconds, but each game's screens pack differently.
            has_replay = isinstance(config.agent.experience, Windows)
            if planned.variant not in variants or (has_replay and kind not in replay_bytes):
                if runs_here:
                    resumed = setup.directory.path if setup.stored else None
                    run_checks.check_env_and_agent(config, resumed, is_one_host=True)
                agent = run_checks.try_agent(config, spec, None, planned.variant)
                replay_bytes[kind] = memory_budget.replay_bytes(config, agent)
                variants.add(planned.variant)
        found.append((spec.to_json(), float(replay_bytes.get(kind, 0))))
    return found


def check_gpus(runs: Sequence[CheckedRun], gpus_each: int) -> None:
    for run in runs:
        config = run.setup.config
        device, count = config.learner.device, config.learner.device_count
        learns_on_gpus = device == "gpu" or (device == "auto" and count > 1)
        needed = count if learns_on_gpus else int(config.plays_on_gpu)
        if needed > gpus_each:
            raise InputError(
                f"{run.planned.path} needs {needed} GPUs, and gets {gpus_each} (gpus_per_run)"
            )
