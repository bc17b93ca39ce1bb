"""Finds what would make any run of a sweep fail, before one starts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.config import GAMES
from volley.envs.factory import probe_spec
from volley.launch.config.configure import Setup, configure
from volley.launch.config.older_configs import ADDED_SETTINGS, former_recipe
from volley.launch.config.resolve import Layer, differences
from volley.launch.config.run_config import RunConfig
from volley.launch.preflight import memory_budget, run_checks
from volley.launch.rundir.sweep_folder import PlannedRun
from volley.launch.sweep.sweep_file import Sweep
from volley.launch.system import forking, runtime
from volley.launch.system.watchdog import Watchdog
from volley.rl.core.experience import Windows


@dataclasses.dataclass(frozen=True)
class CheckedRun:
    planned: PlannedRun
    setup: Setup
    spec: EnvSpec
    replay_bytes: float
    users_modules: dict[str, str]  # of the whole sweep

    @property
    def path(self) -> Path:
        return self.setup.directory.path

    @property
    def memory_bytes(self) -> float:
        return memory_budget.needed_bytes(self.setup.config, self.spec, self.replay_bytes)


def check(sweep: Sweep, folder: Path, runs_here: bool) -> list[CheckedRun]:
    """A child tries the environments, since one may hang or crash."""
    setups = set_up(sweep, folder)
    found, modules = forking.call_in_child(
        lambda: (_try(setups, runs_here), plugins.users_modules())
    )
    return [
        CheckedRun(planned, setup, EnvSpec.from_json(spec), replay_bytes, modules)
        for (planned, setup), (spec, replay_bytes) in zip(setups.items(), found, strict=True)
    ]


def _try(setups: Mapping[PlannedRun, Setup], runs_here: bool) -> list[tuple[Any, float]]:
    """Gives each run's spec as JSON data, and the bytes of its replay."""
    if not runtime.has_tensorflow_started():
        tf.config.set_visible_devices([], "GPU")  # they are for the runs
    found = []
    spec_of = functools.cache(probe_spec)
    variants: set[str] = set()
    replay_bytes: dict[tuple[str, str], float] = {}
    with_sound_inputs: set[tuple[str, str]] = set()
    for planned, setup in setups.items():
        watchdog = Watchdog(compile_seconds=setup.config.launcher.compile_seconds)
        with _blaming(planned), runtime.output_to_stderr(), watchdog.patience():
            config, kind = setup.config, (planned.variant, planned.env)
            if config.launcher.name not in ("local", "inline"):
                raise InputError("each run keeps to one machine. Give --launcher to volley sweep")
            spec = spec_of(config.env)
            config.agent.check(spec)
            has_inputs = (config.init_from or config.dataset.path) and not setup.stored
            if has_inputs and kind not in with_sound_inputs:
                run_checks.check_inputs(config, spec)
                with_sound_inputs.add(kind)
            # Building an agent takes seconds, but each game's screens pack differently.
            has_replay = isinstance(config.agent.experience, Windows)
            if planned.variant not in variants or (has_replay and kind not in replay_bytes):
                if runs_here:
                    resumed = setup.directory.path if setup.stored else None
                    run_checks.check_beyond_devices(config, resumed, is_one_host=True)
                agent = run_checks.try_agent(config, spec, None, planned.variant)
                replay_bytes[kind] = memory_budget.replay_bytes(config, agent)
                variants.add(planned.variant)
        found.append((spec.to_json(), float(replay_bytes.get(kind, 0))))
    return found


def set_up(sweep: Sweep, folder: Path) -> dict[PlannedRun, Setup]:
    """A variant that an earlier release began keeps that release's defaults for its new runs."""

    def setup_of(run: PlannedRun, defaults: Layer | None = None, afresh: bool = False) -> Setup:
        with _blaming(run), runtime.output_to_stderr():
            run_dir = None if afresh else str(folder / run.path)
            return configure(sweep.layers[run], run_dir, None, defaults)

    setups = {run: setup_of(run) for run in sweep.layers}
    growing = {run.variant for run, setup in setups.items() if not setup.stored}
    begun = [run for run, setup in setups.items() if setup.stored and run.variant in growing]
    kept: dict[PlannedRun, Layer] = {}
    for run in begun:
        settings = setups[run].before.flat()
        if former := former_recipe(setups[run].stored or {}, settings):
            todays = setup_of(run, afresh=True).config.flat()
            recipe = [*former, *(key for key in settings if settings[key] != todays.get(key))]
            kept[run] = {key: settings[key] for key in recipe if key.startswith(("agent.", "env."))}
    for run in begun:
        newcomer = setup_of(run, _nearest(run, kept), afresh=True)
        with _blaming(run):
            _check_newcomer(setups[run].config, newcomer.config)
    for run in sweep.layers:
        if not setups[run].stored and (defaults := _nearest(run, kept)):
            setups[run] = setup_of(run, defaults)
    return setups


def _nearest(run: PlannedRun, kept: Mapping[PlannedRun, Layer]) -> Layer:
    """Gives the defaults of the variant's run whose environment is most like this one's."""
    relatives = [other for other in kept if other.variant == run.variant]
    alike = [other for other in relatives if (other.env in GAMES) == (run.env in GAMES)]
    if alike:
        return kept[max(alike, key=lambda other: other.env == run.env)]
    defaults = kept[relatives[0]] if relatives else {}
    return {k: v for k, v in defaults.items() if k.startswith("agent.") or k in ADDED_SETTINGS}


def _check_newcomer(begun: RunConfig, newcomer: RunConfig) -> None:
    """A setting that left the file stays in force in the runs that exist, but not in new ones."""
    if lines := differences(begun, newcomer):
        heading = "the variant's new runs would have other settings than this one:"
        advice = "Put them in the file, or give the variant a new name."
        raise InputError("\n".join([heading, *lines, advice]))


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


@contextlib.contextmanager
def _blaming(run: PlannedRun) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{run.path}: {error}") from error
