"""`volley train`, and `volley role` for the chief learner, which is the same with a cluster."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from volley.common import buckets, linux, plugins, run_files
from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.scores import SCORE_WINDOW_GAMES
from volley.launch.config import init_from
from volley.launch.config.cluster import DEFAULT_PORT, Cluster
from volley.launch.config.configure import Setup, configure
from volley.launch.config.resolve import Layer
from volley.launch.config.run_config import RunConfig
from volley.launch.launchers import dispatch
from volley.launch.preflight import run_checks
from volley.launch.roles.job import Job, inference_workers, place_apart, place_here
from volley.launch.roles.role import CHIEF, Role, contact_seconds, roles_of
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import RunDirectory, config_document
from volley.launch.supervisor.coordinator import Coordinator, identity
from volley.launch.supervisor.starting import start_inline, start_process
from volley.launch.supervisor.supervisor import Supervisor
from volley.launch.system import cores, forking, network, runtime, signals
from volley.launch.system.display import describe_score, open_display, say
from volley.launch.trackers.process import tracking
from volley.rl.distributed import devices, ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables import engines

# These launchers show what the chief says, and only it can tell what its host holds.
_SHOW_CHIEF = ("ray", "ssh")


def train(
    layers: Sequence[Layer],
    run_dir: str | None,
    cluster: Cluster | None,
    started_at: float,
    debug: bool,
    dry_run: bool,
) -> None:
    setup = configure(layers, run_dir, cluster)
    launcher = setup.config.launcher.name
    if launcher not in _SHOW_CHIEF or debug:
        with runtime.output_to_stderr() if dry_run else contextlib.nullcontext():
            say(_describe_start(setup, is_named=bool(run_dir)))
    if launcher in dispatch.LAUNCHERS and not debug:
        dispatch.launch(setup, dry_run)
    elif cluster:
        reason = "--debug runs on this machine" if debug else f"--launcher is {launcher}"
        raise InputError(
            f"--cluster is for the launchers {', '.join(dispatch.LAUNCHERS)}; {reason}"
        )
    else:
        _supervise(setup, started_at, debug or launcher == "inline", debug, dry_run)


def train_as_chief(
    layers: Sequence[Layer],
    run_dir: str | None,
    cluster: Cluster,
    key: str,
    started_at: float,
    launch_id: str | None,
) -> None:
    setup = configure(layers, run_dir, cluster)
    say(_describe_start(setup, is_named=bool(run_dir)))
    _supervise(setup, started_at, launch_id=launch_id, key=key)


def _supervise(
    setup: Setup,
    started_at: float,
    is_inline: bool = False,
    debug: bool = False,
    dry_run: bool = False,
    launch_id: str | None = None,
    key: str | None = None,
) -> None:
    config, directory, cluster = setup.config, setup.directory, setup.cluster
    if debug and CHIEF.uses_tpu(config):
        raise InputError("--debug runs eagerly, which a TPU cannot. Add --set=learner.device=cpu")
    engines.load(config.tables.engine)  # here, so that the roles share the import
    placement = _place(config, cluster, is_inline)
    groups = placement.inference_groups(config.agent.experience.slots)
    if is_inline:
        uses_gpu = config.learner.device != "cpu" or config.plays_on_gpu
        other_roles = len(groups or roles_of(config, placement)[1:])
        runtime.start_tensorflow(placement.learner_threads, uses_gpu, other_roles)
        tf.config.run_functions_eagerly(debug)
    with runtime.output_to_stderr() if dry_run else contextlib.nullcontext():
        resumed = directory.path if setup.stored else None
        spec, user_modules = run_checks.check(config, resumed, is_inline, not cluster)
    run_checks.check_private(config)  # last, since no trust would mend what the others find
    if dry_run:
        print(json.dumps(config_document(dataclasses.asdict(config)), indent=2), flush=True)
        return

    sources = plugin_copies.read(user_modules)
    with contextlib.ExitStack() as stack:
        coordinator = None
        if cluster:
            assert key
            coordinator = _open_coordinator(setup, cluster, key, sources, launch_id, placement)
            stack.enter_context(coordinator)
        stack.enter_context(directory.locked(setup.stored))
        directory.write_config(dataclasses.asdict(config), sources)
        plugin_copies.use(directory.path)
        say(_describe_plan(config, placement, directory))
        for notice in _notices(setup, spec):
            say(notice)
        if config.tracker.name:
            stack.enter_context(tracking(directory))
        seconds = 1e9 if debug else contact_seconds(config, is_one_host=not cluster)
        # It makes a new key for the tables, which other hosts get with their job.
        chief = Endpoint(directory.run_id, 0, contact_seconds=seconds, engine=config.tables.engine)
        if cluster and coordinator:
            host, interface = cluster.chief_address, coordinator.interface.name
            chief = dataclasses.replace(chief, host=host, interface=interface)

        sockets = not cluster and stack.enter_context(ports.socket_folder())

        def on_port() -> Endpoint:
            port = stack.enter_context(ports.reserve()).getsockname()[1]
            return dataclasses.replace(chief, port=port)

        def private(name: str) -> Endpoint:
            path = f"{sockets}/{name}"
            return dataclasses.replace(chief, socket_path=path) if sockets else on_port()

        def for_tables(name: str) -> Endpoint:
            return private(name) if config.tables.engine == "native" else on_port()

        learners_here = range(1 if cluster else config.learner.count)
        replays = tuple(for_tables(str(index)) for index in learners_here)
        collectives = tuple(on_port() for _ in learners_here)
        control = for_tables("control")
        job = Job(
            config, spec, placement, directory.path, control, replays, collectives, started_at
        )
        job = dataclasses.replace(
            job, inference=tuple(private(f"i{n}") for n in range(len(groups)))
        )
        if is_inline:
            stack.enter_context(runtime.native_output_to(directory.log_path("learner")))
        display = stack.enter_context(open_display(config.frames, may_be_live=not debug))
        worker = start_inline if is_inline else start_process
        summary = Supervisor(job, directory, worker, coordinator, display, debug).run()
    say(_describe_end(config, summary, directory))
    if summary and summary.get("dataset_ended") and not summary["learner_steps"]:
        say("Warning: it ended within agent.warmup_steps, so nothing was learned.")


def _place(config: RunConfig, cluster: Cluster | None, is_inline: bool) -> cores.Placement:
    allowed, device = cores.allowed_cores(), config.learner.device
    has_gpu = (
        device in ("auto", "gpu")
        and linux.has_nvidia_driver()
        and forking.call_in_child(lambda: devices.has_usable_gpu(device))
    )
    workers = inference_workers(config, None if cluster or is_inline else allowed, has_gpu)
    if cluster:
        return place_apart(config, cluster.learner.cores_of(allowed), workers)
    return place_here(config, allowed, workers)


def _open_coordinator(
    setup: Setup,
    cluster: Cluster,
    key: str,
    sources: plugin_copies.Sources,
    launch_id: str | None,
    placement: cores.Placement,
) -> Coordinator:
    return Coordinator(
        network.of_chief(cluster.chief_address, cluster.interface),
        cluster.port or DEFAULT_PORT,
        key,
        [Role(*role) for role in cluster.roles[1:]],
        identity(launch_id) | {"run id": setup.directory.run_id},
        sources,
        hang_seconds=setup.config.launcher.hang_seconds,
        wait_seconds=cluster.wait_seconds,
        is_central=placement.is_central,
    )


def _notices(setup: Setup, spec: EnvSpec) -> Iterator[str]:
    config = setup.config
    yield from plugins.describe_edits()
    if not setup.stored and (taken := init_from.describe_settings(config)):
        yield taken
    warmup_steps = config.agent.experience.warmup_steps
    if warmup_steps * spec.frames_per_step >= config.frames:
        yield (
            f"Warning: the budget of {config.frames:,} frames ends within the replay buffer's "
            f"warm-up (agent.warmup_steps={warmup_steps}), so nothing will be learned."
        )
    if config.frames != setup.before.frames:
        yield _describe_new_budget(setup.before.frames, config)


def _describe_start(setup: Setup, is_named: bool) -> str:
    """A slip in `--run_dir` must not pass for a resume."""
    config, path = setup.config, setup.directory.path
    run = f"{config.agent.name} on {config.env.name}"
    if setup.stored and (path / run_files.STARTS).exists():
        return f"Resuming the run in {path}: {run}."
    if setup.stored:
        return f"Starting the run that is planned in {path}: {run}."
    if not is_named:
        return f"Starting a new run in {path}: {run}."
    if buckets.is_unmounted(path):
        return f"This machine cannot see {path}. If it holds no run, a new one starts: {run}."
    return f"Starting a new run, because there is none in {path}: {run}."


def _describe_plan(config: RunConfig, placement: cores.Placement, directory: RunDirectory) -> str:
    protocol = getattr(config.env, "protocol", None)
    env = f"{config.env.name} ({protocol})" if protocol else config.env.name
    inference = {None: "", 0: " Inference: central, in the learner."}.get(
        workers := placement.inference_workers, f" Inference workers: {workers}."
    )
    return (
        f"Training {config.agent.name} ({config.preset}) on {env} in {directory.path}\n"
        f"Environments: {config.agent.experience.slots}. Actors: {placement.actors}. "
        f"Threads: {placement.actor_threads} per actor, {placement.learner_threads} to learn."
        f"{inference}"
    )


def _describe_new_budget(old_frames: int, config: RunConfig) -> str:
    lines = [f"The budget changes from {old_frames:,} to {config.frames:,} frames."]
    if "learning_rate" not in config.schedules:
        direction = "rises again" if config.frames > old_frames else "drops"
        lines.append(
            f"The learning rate falls over the whole budget, so it now {direction} to its place "
            "on the new schedule."
        )
    if config.schedules:
        lines.append("A schedule that is a function, or in percent, moves with the budget.")
    return " ".join(lines)


def _describe_end(
    config: RunConfig, summary: Mapping[str, Any] | None, directory: RunDirectory
) -> str:
    if summary is None:
        return f"Stopped before a new checkpoint was saved. Resume with --run_dir={directory.path}"
    figures = f"{summary['frames']:,} frames, {summary['wall_seconds']:.0f} s, "
    updates = f"{summary['learner_steps']:,} updates"
    figures += updates if config.dataset.path else describe_score(summary)
    if summary["episodes"]:
        figures += f" over the last {min(summary['episodes'], SCORE_WINDOW_GAMES)} games"
    if signals.received():
        return f"Stopped and saved: {figures}. Resume with --run_dir={directory.path}"
    if summary.get("dataset_ended"):
        return f"The dataset has ended: {figures}."
    if summary.get("stopped_by_hook"):
        return f"Stopped by the hook {summary['stopped_by_hook']}. It is saved: {figures}."
    if summary["frames"] < config.frames:
        return f"Reached the stop score: {figures}. To go on, pass --stop_at_score=none"
    return f"Finished: {figures}."
