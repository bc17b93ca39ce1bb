"""Configures a sweep's runs, so that all runs of a variant have the same hyperparameters."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from volley.common.errors import InputError
from volley.envs.config import GAMES
from volley.launch.config import older_configs
from volley.launch.config.configure import Setup, configure
from volley.launch.config.resolve import RECIPE_SECTIONS, Layer, differences, resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.rundir import sweep_folder
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.rundir.sweep_folder import PlannedRun
from volley.launch.sweep.sweep_file import Sweep


def set_up(sweep: Sweep, folder: Path) -> dict[PlannedRun, Setup]:
    """A variant that an earlier release began passes its stored settings on to its new runs."""
    setups = {}
    for run, layers in sweep.layers.items():
        with naming(run):
            setups[run] = configure(layers, str(folder / run.path), None)
    new = [run for run, setup in setups.items() if not setup.stored]
    growing = {run.variant for run in new}
    inherited: dict[PlannedRun, Layer] = {}
    for run in [*setups, *sweep_folder.started_besides(folder, list(setups))]:
        with naming(run):
            stored = run.variant in growing and RunDirectory(folder / run.path).stored_config()
            if stored:
                config = setups[run].config if run in setups else resolve(stored)
                inherited[run] = _defaults_to_match(config, _layers_of(run, config, sweep))
    for run in new:
        with naming(run):
            if defaults := _defaults_for(run, inherited):
                setups[run] = configure(sweep.layers[run], str(folder / run.path), None, defaults)
    return setups


@contextlib.contextmanager
def naming(run: PlannedRun) -> Iterator[None]:
    """Puts the run's path in front of an error."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{run.path}: {error}") from error


def _layers_of(run: PlannedRun, config: RunConfig, sweep: Sweep) -> Sequence[Layer]:
    """Gives what the file says of a run, or would say if it still listed its seed and game."""
    siblings = [other for other in sweep.layers if other.variant == run.variant]
    nearest = max(siblings, key=lambda other: other.env == run.env)
    layers = sweep.layers[nearest]
    if nearest.env == run.env:
        return [*layers, {"seed": run.seed}]
    own = {k: v for k, v in config.flat().items() if k in ("seed", "env.name", "env.protocol")}
    return [own if "seed" in layer else layer for layer in layers]


def _defaults_to_match(config: RunConfig, layers: Sequence[Layer]) -> Layer:
    """Gives the defaults with which these layers make a new run like a stored one.

    Only an earlier release's run may need any. Otherwise a difference comes from an edit of the
    file, which would split the variant, and is refused.
    """
    stored, defaults = config.flat(), {}
    new = configure(layers, None, None).config
    if older_configs.is_older(stored):
        changed = dict(stored.items() - new.flat().items())
        defaults = {k: v for k, v in changed.items() if k.startswith(RECIPE_SECTIONS)}
        new = configure(layers, None, None, defaults).config
    if lines := differences(config, new):
        heading = "the variant's new runs would have other settings than this one:"
        advice = "Put them in the file, or give the variant a new name."
        raise InputError("\n".join([heading, *lines, advice]))
    return defaults


def _defaults_for(run: PlannedRun, inherited: Mapping[PlannedRun, Layer]) -> Layer:
    """Takes them from the variant's run whose environment is most like this one's."""
    older = [other for other in inherited if other.variant == run.variant and inherited[other]]
    alike = [other for other in older if (other.env in GAMES) == (run.env in GAMES)]
    if older and not alike:  # presets differ between Atari and the rest
        raise InputError(
            "an earlier release began this variant, and none of its runs shows what its defaults "
            f"were for an environment like {run.env}. Use a variant with a new name for that"
        )
    return inherited[max(alike, key=lambda other: other.env == run.env)] if alike else {}
