"""`volley role`."""

import dataclasses
import os
import sys
import time

from volley.common import files, keys
from volley.common.errors import InputError, unknown
from volley.launch.cli import flags
from volley.launch.config import cluster_file
from volley.launch.config.cluster import KINDS
from volley.launch.launchers.vertex import replica
from volley.launch.roles.role import CHIEF, Role
from volley.launch.rundir import plugin_copies
from volley.launch.supervisor import stdin_watch
from volley.launch.supervisor.launch_spec import LaunchSpec
from volley.launch.system import exit_report, runtime
from volley.rl.distributed import ports

COMMAND = flags.Command(
    "role",
    "Start one role of a run on this host. Learner 0 takes the settings, and tells the others.",
    {
        "cluster=FILE": "the cluster file, the same on every host",
        "key_file=FILE": "the secret that all roles share, in a file of mode 600 or on - (input)",
        "index=N": "which role of this kind, from 0 (the default)",
        "address=HOST": "the host of learner 0, in place of the cluster file's",
        **flags.RECIPE,
        **flags.RUN,
        "launch_spec=TEXT": "the cluster and the settings, from a launcher; - is standard input",
    },
    operand="|".join(KINDS),
    numbers={"index": (int, 0)},
)


def run(parsed: flags.Parsed) -> None:
    started_at = time.monotonic() - time.process_time()
    kind, index = parsed["operand"].lower(), parsed["index"] or 0
    # A cloud's container, which finds its own roles.
    if kind == "replica" and parsed["launch_spec"]:
        os._exit(replica.run(_launch_spec(parsed)))
    if kind not in KINDS:
        raise unknown("role", kind, KINDS)
    spec = _launch_spec(parsed)
    cluster = spec.cluster
    if kind not in cluster.groups:
        raise InputError(f"the cluster file has no {kind}")
    cluster = dataclasses.replace(cluster, address=parsed["address"] or cluster.chief_address)
    key = _key(spec)
    os.environ.update(cluster.env_of(kind))
    ports.bypass_proxy([cluster.chief_address])
    if Role(kind, index) == CHIEF:
        runtime.import_tensorflow()
        from volley.launch.train.training import train_as_chief

        with plugin_copies.received(spec.plugins):
            train_as_chief(spec.layers, spec.run_dir, cluster, key, started_at, spec.launch_id)
    else:
        from volley.launch.supervisor.node_agent import NodeAgent

        NodeAgent(Role(kind, index), cluster, key, spec.launch_id, spec.layers).run()


def _key(spec: LaunchSpec) -> str:
    if spec.key:
        return spec.key
    if not spec.key_file:
        raise InputError(
            "volley role needs --key_file=FILE, with the same key on every host. "
            f"To make one: {keys.HOW_TO_MAKE}"
        )
    return keys.read(spec.key_file)


def _launch_spec(parsed: flags.Parsed) -> LaunchSpec:
    source = parsed["launch_spec"]
    if bool(source) == bool(parsed["cluster"]):
        raise InputError(
            "volley role needs --cluster=FILE, unless a launcher gives it --launch_spec"
        )
    if not source:
        cluster = cluster_file.read(files.typed_path(parsed["cluster"]))
        layers, key_file = flags.layers(parsed), parsed["key_file"]
        return LaunchSpec(cluster, run_dir=parsed["run_dir"], layers=layers, key_file=key_file)
    if source != "-":
        return LaunchSpec.from_text(source)
    spec = LaunchSpec.from_text(sys.stdin.buffer.readline())
    stdin_watch.start(spec.silence_seconds)
    # The launcher's `PipedCommand` expects the exit report alone on standard output.
    exit_report.send_to(os.dup(1))
    os.dup2(2, 1)
    return spec
