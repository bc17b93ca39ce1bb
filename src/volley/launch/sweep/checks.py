"""Finds what would make any run of a sweep fail, before one starts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from volley.envs.base import EnvSpec
from volley.envs.factory import probe_spec
from volley.errors import InputError
from volley.launch import memory_budget, preflight, runtime
from volley.launch.configure import Setup, configure
from volley.launch.older_configs import former_recipe
from volley.launch.resolve import Layer, differences
from volley.launch.sweep.sweep_file import Sweep
from volley.launch.sweep_folder import PlannedRun
from volley.rl.experience import Windows


@dataclasses.dataclass(frozen=True)
class CheckedRun:
    planned: PlannedRun
    setup: Setup
    spec: EnvSpec
    replay_bytes: float

    @property
    def path(self) -> Path:
        return self.setup.directory.path

    @property
    def memory_bytes(self) -> float:
        return memory_budget.needed_bytes(self.setup.config, self.spec, self.replay_bytes)


def check(sweep: Sweep, folder: Path, runs_here: bool) -> list[CheckedRun]:
    runs = []
    spec_of = functools.cache(probe_spec)
    variants: set[str] = set()
    replay_bytes: dict[tuple[str, str], float] = {}
    with_sound_inputs: set[tuple[str, str]] = set()
    for planned, setup in _setups(sweep, folder).items():
        with _blaming(planned), runtime.output_to_stderr():
            config, kind = setup.config, (planned.variant, planned.env)
            if config.launcher.name not in ("local", "inline"):
                raise InputError("each run keeps to one machine. Give --launcher to volley sweep")
            spec = spec_of(config.env)
            config.agent.check(spec)
            has_inputs = (config.init_from or config.dataset.path) and not setup.stored
            if has_inputs and kind not in with_sound_inputs:
                preflight.check_inputs(config, spec)
                with_sound_inputs.add(kind)
            # Building an agent takes seconds, but each game's screens pack differently.
            has_replay = isinstance(config.agent.experience, Windows)
            if planned.variant not in variants or (has_replay and kind not in replay_bytes):
                if runs_here:
                    resumed = setup.directory.path if setup.stored else None
                    preflight.check_beyond_devices(config, resumed, is_one_host=True)
                agent = preflight.try_agent(config, spec, None, planned.variant)
                replay_bytes[kind] = memory_budget.replay_bytes(config, agent)
                variants.add(planned.variant)
        runs.append(CheckedRun(planned, setup, spec, replay_bytes.get(kind, 0)))
    _check_newcomers(runs)
    return runs


def _setups(sweep: Sweep, folder: Path) -> dict[PlannedRun, Setup]:
    """A variant that an earlier release began keeps that release's defaults for its new runs."""

    def set_up(planned: PlannedRun, *defaults: Layer) -> Setup:
        with _blaming(planned), runtime.output_to_stderr():
            return configure([*defaults, *sweep.layers[planned]], str(folder / planned.path), None)

    setups = {planned: set_up(planned) for planned in sweep.layers}
    kept: dict[str, Layer] = {}
    for planned, setup in setups.items():
        settings = setup.before.flat()
        if setup.stored and (former := former_recipe(setup.stored, settings)):
            kept[planned.variant] = dict(former.items() & settings.items())
    return setups | {run: set_up(run, kept[run.variant]) for run in setups if run.variant in kept}


def _check_newcomers(runs: Sequence[CheckedRun]) -> None:
    """A setting that left the file stays in force in the runs that exist, but not in new ones."""
    growing = {run.planned.variant for run in runs if not run.setup.stored}
    for run in runs:
        if run.setup.stored and run.planned.variant in growing:
            with _blaming(run.planned), runtime.output_to_stderr():
                fresh = configure(run.setup.layers, None, None).config
                if lines := differences(run.setup.config, fresh):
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
