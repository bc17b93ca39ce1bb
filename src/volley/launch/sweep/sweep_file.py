"""Reads a sweep file."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from volley.common import settings
from volley.common.errors import InputError, unknown
from volley.common.settings import parse_number, setting
from volley.envs.config import identify
from volley.envs.suites import SUITES
from volley.launch.config import config_files
from volley.launch.rundir import sweep_folder
from volley.launch.rundir.search_folder import Search
from volley.launch.rundir.sweep_folder import PlannedRun
from volley.launch.sweep import grid, search_section
from volley.launch.sweep.grid import Layer

MAX_RUNS = 10_000

_SET_BY_THE_SWEEP = ("env", "env.name", "seed")
_SYNONYMS = {"games": "envs"}


@dataclasses.dataclass(frozen=True)
class Options:
    envs: tuple[str, ...] = ()
    seeds: tuple[str, ...] = ("1",)
    parallel: int | None = setting(None, 1, MAX_RUNS)
    cores_per_run: int | None = setting(None, 1, 4096)
    gpus_per_run: float | None = setting(None, 0, 64)
    drop_replay: bool = False


class Sweep(NamedTuple):
    options: Options
    layers: Mapping[PlannedRun, Sequence[Layer]]  # every run's settings
    search: Search | None = None  # which plans its own runs


def read(path: Path) -> Sweep:
    values = config_files.read_paths(path)
    try:
        return _build(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _build(values: Mapping[tuple[str, ...], Any]) -> Sweep:
    own: dict[str, Any] = {}
    shared: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    searched: dict[str, Any] = {}
    known = ["settings", "variants", "search", *_SYNONYMS, *vars(Options())]
    for (first, *below), value in values.items():
        heading, *rest = *first.split("."), *below
        if heading not in known:
            raise unknown("key", heading, known)
        if heading == "settings":
            _enter(shared, rest, value, "settings")
        elif heading == "variants" and rest:
            _enter(variants.setdefault(rest[0], {}), rest[1:], value, f"the variant {rest[0]}")
        elif heading == "variants":
            _enter({}, rest, value, "variants")
        elif heading == "search":
            if (key := ".".join(rest)) in searched:
                raise InputError(f"search.{key} is given twice")
            searched[key] = value
        elif (key := ".".join([_SYNONYMS.get(heading, heading), *rest])) in own:
            raise InputError(f"{key} is given twice")
        else:
            own[key] = value
    options = settings.build_nested(Options, own)
    seeds = _seeds(options.seeds, is_list=isinstance(own.get("seeds", []), list))
    envs = _envs(options.envs)
    if searched:
        if variants:
            raise InputError("a search has no variants. Make a file for each, or list choices")
        search = search_section.build(searched, envs, seeds, shared)
        _check_count(len(envs) * (len(seeds) * search.options.trials + 2 * len(search.fresh_seeds)))
        plan(envs, seeds, {"trial": []})  # two environments may ask for one folder
        return Sweep(options, {}, search)
    for name in variants:
        if not (0 < len(name) <= 60 and name.isprintable()) or name in sweep_folder.OWN_NAMES:
            raise InputError(f"{name[:70]!r} cannot name a variant, which also names its folder")
    variants = variants or {"": {}}
    _check_count(len(envs) * len(seeds) * sum(grid.size(shared, v) for v in variants.values()))
    return Sweep(options, plan(envs, seeds, _expanded(shared, variants)))


def _enter(layer: dict[str, Any], path: Sequence[str], value: Any, where: str) -> None:
    key = ".".join(path)
    if not key and str(value).lower() not in ("", "~", "null", "none"):
        raise InputError(f"{where} takes `key: value` lines, not {value!r}")
    if key in _SET_BY_THE_SWEEP:
        raise InputError(f"{where} gives {key}, which is for `envs` and `seeds` to say")
    if key in layer:
        raise InputError(f"{where} gives {key} twice")
    if key:
        layer[key] = value


def _envs(names: Sequence[str]) -> dict[str, str]:
    """Gives each environment's spelling, which may imply a protocol, by its one name."""
    spellings: dict[str, str] = {}
    for name in names:
        suite = SUITES.get(re.sub("[-_ ]", "", name.lower()))
        if suite is None and re.fullmatch(r"atari.?\d+k?", name.lower()):
            raise unknown("suite", name, SUITES)
        for spelling in suite or [name]:
            env, protocol = identify(spelling)
            if identify(spellings.setdefault(env, spelling))[1] != protocol:
                raise InputError(f"envs gives {env} under two protocols. Make a variant for each")
    if not spellings:
        raise InputError(f"envs must list environments or suites ({', '.join(SUITES)})")
    return spellings


def _seeds(texts: Sequence[str], is_list: bool) -> Sequence[int]:
    if not texts:
        raise InputError("seeds must be a list of seeds, or how many there are")
    if not is_list:
        return range(1, parse_number("seeds", texts[0], int, 1, MAX_RUNS) + 1)
    seeds = [parse_number("a seed", text, int, 0) for text in texts]
    if len(set(seeds)) < len(seeds):
        raise InputError(f"seeds gives {max(seeds, key=seeds.count)} twice")
    return seeds


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"it makes {runs:,} runs, and a sweep may have {MAX_RUNS:,}")


def _expanded(shared: Layer, variants: Mapping[str, Layer]) -> dict[str, list[Layer]]:
    expanded: dict[str, list[Layer]] = {}
    for stem, own in variants.items():
        for name, layers in grid.expand(stem, shared, own):
            if name in expanded:
                raise InputError(f"two variants would be named {name}")
            expanded[name] = layers
    return expanded


def plan(
    envs: Mapping[str, str], seeds: Sequence[int], variants: Mapping[str, Sequence[Layer]]
) -> dict[PlannedRun, list[Layer]]:
    """Gives the layers of each run. `envs` has each environment's spelling by its name."""
    by_path: dict[str, PlannedRun] = {}
    # Seed by seed, so that the first results already cover the whole table.
    for seed, env, variant in itertools.product(seeds, envs, variants):
        run = sweep_folder.plan(variant, env, seed)
        if (other := by_path.setdefault(run.path, run)) != run:
            raise InputError(
                f"{other.variant} on {other.env} and {variant} on {env} would share {run.path}"
            )
    return {
        run: [{"env": envs[run.env], "seed": run.seed}, *variants[run.variant]]
        for run in by_path.values()
    }
