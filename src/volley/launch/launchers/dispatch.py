"""Checks a run on this machine, and hands it to a launcher that places its roles elsewhere."""

import dataclasses
import importlib
import secrets

from volley.common import extras, plugins
from volley.common.errors import InputError
from volley.common.linux import has_nvidia_driver
from volley.envs.factory import probe_spec
from volley.launch.config.cluster import Cluster
from volley.launch.config.configure import Setup
from volley.launch.config.resolve import portable
from volley.launch.launchers import tracker_checks
from volley.launch.launchers.plan import Plan
from volley.launch.preflight import run_checks
from volley.launch.roles.job import inference_workers, place_here
from volley.launch.rundir import plugin_copies
from volley.launch.supervisor.launch_spec import LaunchSpec
from volley.launch.system import cores, forking, runtime

LAUNCHERS = ("ray", "slurm", "ssh", "vertex")

_EXTRAS = ("ray", "vertex")
_PORTS = range(20_000, 32_000)  # below those that Linux hands out by itself


def launch(setup: Setup, is_dry_run: bool) -> None:
    config, name = setup.config, setup.config.launcher.name
    if name in _EXTRAS:
        extras.require(name, f"--launcher={name}")
    run_checks.check_private(config)
    cluster = setup.cluster or _default_cluster(setup)
    tracker_checks.check(config.tracker.name, name, cluster)
    if cluster.actor.accelerator and inference_workers(config, None, has_gpu=False) is not None:
        raise InputError(
            "under central inference the network runs on the chief learner's host, so the actors' "
            "GPUs would stand idle. Leave actor.accelerator out, or set actors.inference=local"
        )
    # What the file left open stays as this machine has resolved it.
    placement = {key: config.flat()[key] for key in cluster.settings()}
    placement["actors.count"] = cluster.actor.size
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    with runtime.output_to_stderr():
        user_modules = forking.call_in_child(lambda: _check(setup), config.launcher.compile_seconds)
    launch_spec = LaunchSpec(
        dataclasses.replace(cluster, port=cluster.port or secrets.choice(_PORTS)),
        launch_id=secrets.token_hex(4),
        silence_seconds=config.launcher.hang_seconds,
        run_dir=str(setup.directory.path),
        layers=[*map(portable, setup.layers), placement],
        plugins=plugin_copies.read(user_modules),
    )
    importlib.import_module(f"{__package__}.{name}").launch(Plan(config, launch_spec, is_dry_run))


def _check(setup: Setup) -> dict[str, str]:
    """Gives the user's modules. The chief checks the rest: memory, devices and checkpoints."""
    config = setup.config
    run_checks.check_hooks(config)
    spec = probe_spec(config.env)
    if config.launcher.name == "slurm" and not setup.stored:
        run_checks.check_inputs(config, spec)  # its settings are stored before a chief starts
    else:
        run_checks.try_agent(config, spec, None, config.agent.name)
    return plugins.user_modules()


def _default_cluster(setup: Setup) -> Cluster:
    config = setup.config
    if config.launcher.name != "ray":
        raise InputError(
            f"--launcher={config.launcher.name} needs --cluster=FILE. To train on this machine "
            "alone, pass --launcher=local"
        )
    cluster = Cluster().with_count("learner", config.learner.count)
    device, count = config.learner.device, config.learner.device_count
    # Ray may hide accelerators from whatever has not asked for one.
    if device == "tpu" or (device != "cpu" and has_nvidia_driver()):
        kind = "tpu" if device == "tpu" else "gpu"
        cluster = cluster.with_group("learner", accelerator=kind, accelerator_count=count)
    workers = inference_workers(config, None, has_gpu=cluster.learner.device == "gpu")
    return cluster.with_count("actor", place_here(config, cores.allowed_cores(), workers).actors)
