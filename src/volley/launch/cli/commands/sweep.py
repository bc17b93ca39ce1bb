"""`volley sweep`."""

import dataclasses
from pathlib import Path

from volley.common import extras, files
from volley.common.errors import InputError, unknown
from volley.launch.cli import flags
from volley.launch.config import cluster_file
from volley.launch.config.cluster import Cluster
from volley.launch.system import runtime

_LAUNCHERS = ("local", "ray", "slurm")

COMMAND = flags.Command(
    "sweep",
    "Train every variant on every environment with every seed, or search for settings.",
    {
        "out=DIR": "the sweep's folder; the default is under runs/, named after the file",
        "launcher=NAME": "local (the default), ray or slurm",
        "cluster=FILE": "Ray's address, or Slurm's account, partition and set-up",
        "drop_replay": "delete the saved replay buffer of every run that has finished",
        "dry_run": "check everything, and estimate hours and disk from a short trial",
        "task=N": "for Slurm's jobs, with a search's folder for the file: train one part of it",
    },
    operand="FILE.yaml",
    numbers={"task": (int, 1)},
)


def run(parsed: flags.Parsed) -> None:
    from volley.launch.sweep import sweep_file

    path, launcher = files.typed_path(parsed["operand"]), (parsed["launcher"] or "local").lower()
    if parsed["task"]:
        extras.require("search", "a search")
        runtime.import_tensorflow()
        from volley.launch.sweep.search_runner import run_task

        run_task(path, parsed["task"], parsed["drop_replay"])
        return
    if launcher not in _LAUNCHERS:
        raise unknown("launcher for a sweep", launcher, _LAUNCHERS)
    if launcher == "local" and parsed["cluster"]:
        raise InputError("--cluster needs --launcher=ray or --launcher=slurm")
    if launcher == "ray":
        extras.require("ray", "--launcher=ray")
    cluster = (
        cluster_file.read(files.typed_path(parsed["cluster"])) if parsed["cluster"] else Cluster()
    )
    sweep = sweep_file.read(path)
    if sweep.search:
        extras.require("search", "a search")
    if parsed["drop_replay"]:
        sweep = sweep._replace(options=dataclasses.replace(sweep.options, drop_replay=True))
    folder = files.typed_path(parsed["out"] or Path("runs") / path.stem)
    runtime.import_tensorflow()
    from volley.launch.sweep.runner import run_sweep

    run_sweep(sweep, folder, launcher, cluster, parsed["dry_run"])
