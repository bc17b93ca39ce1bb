"""Checks a run on this machine, and hands it to a launcher that places its roles elsewhere."""

import dataclasses
import importlib
import secrets

from volley import extras, plugins
from volley.envs.factory import probe_spec
from volley.errors import InputError
from volley.launch import cores, forking, plugin_copies, preflight, runtime
from volley.launch.cluster.description import Cluster
from volley.launch.cluster.parcel import Parcel
from volley.launch.cluster.plan import Plan
from volley.launch.configure import Setup
from volley.launch.job import place_here
from volley.launch.resolve import portable
from volley.rl.devices import has_nvidia_driver

LAUNCHERS = ("ray", "slurm", "ssh", "vertex")

_EXTRAS = ("ray", "vertex")
_PORTS = range(20_000, 32_000)  # below those that Linux hands out by itself


def launch(setup: Setup, is_dry_run: bool) -> None:
    config, name = setup.config, setup.config.launcher.name
    if name in _EXTRAS:
        extras.require(name, f"--launcher={name}")
    cluster = setup.cluster or _default_cluster(setup)
    # What the file left open stays as this machine has resolved it.
    placement = {key: config.flat()[key] for key in cluster.settings()}
    placement["actors.count"] = cluster.actor.size
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    with runtime.output_to_stderr():
        users_modules = forking.call_in_child(
            lambda: _check(setup), config.launcher.compile_seconds
        )
    parcel = Parcel(
        dataclasses.replace(cluster, port=cluster.port or secrets.choice(_PORTS)),
        launch_id=secrets.token_hex(4),
        silence_seconds=config.launcher.hang_seconds,
        run_dir=str(setup.directory.path),
        layers=[*map(portable, setup.layers), placement],
        plugins=plugin_copies.read(users_modules),
    )
    importlib.import_module(f"{__package__}.{name}").launch(Plan(config, parcel, is_dry_run))


def _check(setup: Setup) -> dict[str, str]:
    """Gives the user's modules. The chief checks the rest: memory, devices and checkpoints."""
    config = setup.config
    spec = probe_spec(config.env)
    if config.launcher.name == "slurm" and not setup.stored:
        preflight.check_inputs(config, spec)  # its settings are stored before a chief starts
    else:
        preflight.try_agent(config, spec, None, config.agent.name)
    return plugins.users_modules()


def _default_cluster(setup: Setup) -> Cluster:
    config = setup.config
    if config.launcher.name != "ray":
        raise InputError(
            f"--launcher={config.launcher.name} needs --cluster=FILE. To train on this machine "
            "alone, pass --launcher=local"
        )
    cluster = Cluster().with_count("learner", config.learner.count)
    cluster = cluster.with_count("actor", place_here(config, cores.allowed_cores()).actors)
    device, count = config.learner.device, config.learner.device_count
    # Ray may hide accelerators from whatever has not asked for one.
    if device == "tpu" or (device != "cpu" and has_nvidia_driver()):
        kind = "tpu" if device == "tpu" else "gpu"
        cluster = cluster.with_group("learner", accelerator=kind, accelerator_count=count)
    return cluster
