"""Finds the settings of a run, from what the user gave, the cluster and the run's directory."""

import dataclasses
import math
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from volley.common import buckets, extras, plugins, settings
from volley.common.errors import InputError
from volley.launch.config import config_files, init_from
from volley.launch.config.cluster import Cluster
from volley.launch.config.resolve import Layer, merged, resolve, resolve_resume
from volley.launch.config.run_config import ActorsConfig, DatasetConfig, RunConfig
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import runtime
from volley.rl.storage import checkpoints

_SOURCES = ("init_from", "dataset", "dataset.path")
_EVALUATIONS = 10  # for a cluster that has an evaluator, unless the settings say otherwise


@dataclasses.dataclass(frozen=True)
class Setup:
    """A run's resolved settings, and where they came from."""

    directory: RunDirectory
    layers: Sequence[Layer]
    stored: Layer | None  # None for a new run
    before: RunConfig  # the stored settings, or `config` for a new run
    config: RunConfig
    cluster: Cluster | None


def configure(
    layers: Sequence[Layer],
    run_dir: str | None,
    cluster: Cluster | None,
    defaults: Layer | None = None,
) -> Setup:
    """The cluster overrides a config file, and flags override both. `defaults` are a new run's."""
    if cluster:
        layers = [*layers[:1], cluster.settings(), *layers[1:]]
    # A job's machines see the bucket, and this one need not.
    is_for_job = config_files.launcher(layers) == "vertex"
    locate = buckets.mount_path if is_for_job else buckets.mounted
    layers = [_located(layer, locate) for layer in layers]
    is_named = bool(run_dir)
    runs = (is_for_job and cluster and cluster.vertex.job_dir) or "runs"
    with runtime.output_to_stderr():  # a plug-in may print
        stored = RunDirectory(locate(run_dir)).stored_config() if run_dir else None
        given = layers if stored else [_dataset_defaults(layers), *layers]
        defaults = {} if stored else {**init_from.defaults(given), **(defaults or {})}
        run_dir = run_dir or f"{runs}/{_new_run_name(resolve(*given, defaults=defaults))}"
        directory = RunDirectory(locate(run_dir))
        if stored:
            directory.check_resumable()
            plugin_copies.use(directory.path)
            before, config = resolve_resume(stored, *layers)
        elif is_named and cluster and buckets.is_unmounted(directory.path):
            config, cluster = _resolve_without_directory(given, defaults, cluster)
            before = config
        else:
            directory.check_unused()
            before = config = resolve(*given, defaults=defaults)
    if config.agent.needs_dataset and not config.dataset.path:
        raise InputError(f"{config.agent.name} learns from recorded games, so it needs --dataset")
    if _can_read(config.dataset.path):
        from volley.launch.config import offline

        config = offline.fit(config, not cluster and config.launcher.name in ("local", "inline"))
        if stored and _has_other_epochs(before, config):
            raise InputError(
                f"{config.dataset.path} has another number of steps than the run's dataset had, "
                "so its epochs no longer add up. Give --frames, or start a run with --init_from"
            )
        before = before if stored else config
    if stored:
        _check_end_not_passed(directory.path, before, config)
    if cluster:
        cluster = cluster.with_count("learner", config.learner.count)
        cluster = cluster.with_count("actor", config.actors.count or cluster.actor.size)
        config = _with_evaluator(config) if cluster.evaluator else config
    return Setup(directory, layers, stored, before, config, cluster)


def _located(layer: Layer, locate: Callable[[str], str | Path]) -> Layer:
    sources = {key: str(layer.get(key) or "").strip() for key in _SOURCES}
    return {**layer, **{key: str(locate(source)) for key, source in sources.items() if source}}


def _can_read(dataset: str | None) -> bool:
    """A dataset in a bucket that only a job's machines mount is left to their chief."""
    if not dataset or buckets.is_unmounted(Path(dataset)):
        return False
    extras.require("data", "--dataset")
    return True


def _has_other_epochs(before: RunConfig, after: RunConfig) -> bool:
    old, new = before.dataset.epochs, after.dataset.epochs
    return bool(old and new and before.frames * new != after.frames * old)


def _check_end_not_passed(run: Path, before: RunConfig, after: RunConfig) -> None:
    """A resume may not move the end to a point already passed: reports would misread the run."""
    lowers_budget = after.frames < before.frames
    lowers_score = _stop_score(after) < _stop_score(before)
    # The learner gives the warnings.
    checkpoint = (lowers_budget or lowers_score) and checkpoints.read_newest(run, lambda _: None)
    if not checkpoint:
        return
    counters = checkpoint.counters
    if lowers_budget and counters.frames > after.frames:
        epochs = f" (dataset.epochs={after.dataset.epochs})" if after.dataset.epochs else ""
        raise InputError(
            f"the run in {run} has trained for {counters.frames:,} frames, so its budget cannot "
            f"drop from {before.frames:,} to {after.frames:,}{epochs}. To score it at that point, "
            "use volley report --frames"
        )
    if lowers_score and counters.reached(after.stop_at_score):
        raise InputError(
            f"the run in {run} already averages {counters.mean_score:g}, so it cannot stop at "
            f"{after.stop_at_score:g}. To find when it got there, use volley report --goal"
        )


def _stop_score(config: RunConfig) -> float:
    return math.inf if config.stop_at_score is None else config.stop_at_score


def _dataset_defaults(layers: Sequence[Layer]) -> Layer:
    given = merged(layers)
    dataset = settings.parse(DatasetConfig, "path", given.get("dataset.path"), "dataset.")
    if not dataset:
        return {}
    if not _can_read(dataset):
        if "env.name" not in given:
            raise InputError(
                f"this machine cannot see {dataset}, so name its environment with --env"
            )
        return {"agent": "bc"}
    from volley.launch.config import offline

    return {"agent": "bc"} | offline.recorded_env(offline.parts_of(dataset), given)


def _resolve_without_directory(
    layers: Sequence[Layer], defaults: Layer, cluster: Cluster
) -> tuple[RunConfig, Cluster]:
    """The chief may find a stored config, so the default agent must not limit the actors."""
    given = merged(layers)
    actors = settings.parse(ActorsConfig, "count", given["actors.count"], "actors.")
    try:
        unlimited = {} if "agent.name" in given else {"actors.count": None}
        config = resolve(*layers, unlimited, defaults=defaults)
    except InputError as error:
        raise InputError(
            f"{error}\nThis machine cannot see the run directory. If that holds a run, repeat "
            "the run's flags."
        ) from error
    return config, cluster.with_count("actor", actors or cluster.actor.size)


def _with_evaluator(config: RunConfig) -> RunConfig:
    every_frames = config.evaluator.every_frames or max(config.frames // _EVALUATIONS, 1)
    evaluator = dataclasses.replace(config.evaluator, every_frames=every_frames)
    return dataclasses.replace(config, evaluator=evaluator)


def _new_run_name(config: RunConfig) -> str:
    agent, env = map(plugins.short_name, (config.agent.name, config.env.name))
    stem = f"{agent}-{env.replace('/', '-')}-{time.strftime('%Y%m%d-%H%M%S')}"
    return f"{stem}-{secrets.token_hex(2)}"
