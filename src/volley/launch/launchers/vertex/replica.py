"""What a job's container runs: it finds its roles from CLUSTER_SPEC, and keeps them going.

The service ends the job when the primary replica exits, or any other fails. So only the chief
learner's end ends a container. Every other role is started again however it has ended, even well:
a chief that the service moves to another machine first tells them all to exit.
"""

import dataclasses
import json
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from volley.common import buckets, keys, linux, run_files
from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.command import Command
from volley.launch.launchers.process_manager import ProcessManager
from volley.launch.launchers.vertex import pools
from volley.launch.supervisor.launch_spec import LaunchSpec
from volley.launch.system import network, signals, subcommand
from volley.launch.system.display import say
from volley.launch.system.restart_policy import RestartPolicy

_CHIEF = ("learner", 0)
_STOP_SECONDS = 20.0


class Place(NamedTuple):
    roles: pools.Roles
    cluster: Cluster  # with the chief's address and port
    names: Sequence[str] = ()  # of all the job's replicas, if it has several


def place(cluster: Cluster, cluster_spec: str | None) -> Place:
    layout = pools.pools(cluster)
    if len(layout) == 1:
        alone = dataclasses.replace(cluster, address="127.0.0.1", interface=None)
        return Place(layout[0].replicas[0], alone)
    try:
        spec = json.loads(cluster_spec or "")
        pool, index = int(spec["task"]["type"].removeprefix("workerpool")), spec["task"]["index"]
        roles = layout[pool].replicas[int(index)]
        host, _, port = spec["cluster"]["workerpool0"][0].rpartition(":")
        names = [each.rpartition(":")[0] for pool in spec["cluster"].values() for each in pool]
        return Place(roles, dataclasses.replace(cluster, address=host, port=int(port)), names)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"CLUSTER_SPEC names no replica of this job: {(cluster_spec or 'it is not set')[:500]}"
        ) from error


def run(launch_spec: LaunchSpec) -> int:
    """Gives the container's exit status."""
    roles, cluster, names = place(launch_spec.cluster, os.environ.get("CLUSTER_SPEC"))
    if names and roles[0] == _CHIEF:
        cluster = dataclasses.replace(cluster, address=_own_address(names, cluster.wait_seconds))
    launch_spec = dataclasses.replace(launch_spec, cluster=cluster)
    manager = ProcessManager[tuple[str, int]](lambda role: _start(role, launch_spec))
    for role in roles:
        manager.add(role, RestartPolicy.with_backoff())
    with signals.deferred():
        (provide_key if _CHIEF in roles else _await_key)(Path(launch_spec.key_file or ""))
        try:
            for role, (status, *_) in manager.exits():
                assert status is not None
                status = 128 - status if status < 0 else status  # as a shell gives it
                if role == _CHIEF:
                    return status
                kind, index = role
                say(f"The command of {kind} {index} ended with status {status}, and starts again.")
                manager.restart(role)
        finally:
            manager.stop([_CHIEF], _STOP_SECONDS)  # it needs the others until it has saved
            manager.stop(roles, _STOP_SECONDS)
    return 128 + signal.SIGTERM if _CHIEF in roles else 0


def provide_key(path: Path) -> None:
    """A primary that the service has moved keeps the key, which the others still hold."""
    buckets.check_mounted(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        for earlier in path.parent.glob(run_files.key("*")):
            earlier.unlink()
        keys.write(path, keys.generate())


def _await_key(path: Path) -> None:
    if not path.exists():
        say(f"Waiting for the primary replica to write the job's key to {path}.")
    while not (path.exists() or signals.received()):
        time.sleep(1)


def _own_address(names: Sequence[str], wait_seconds: float) -> str:
    """A replica's name may stand for a virtual address, which forwards its one port alone.

    So the chief listens on the address by which it reaches the job's network, and gives that to
    those who connect by name. The names may be published after its start.
    """
    deadline = time.monotonic() + wait_seconds
    while True:
        for name in names:
            interface = network.toward(name)
            if interface and interface.name != "lo":
                return interface.address
        if time.monotonic() > deadline:
            raise RunError(f"no route from the primary replica to {names[0]}, or to any other")
        time.sleep(1)


def _start(role: tuple[str, int], launch_spec: LaunchSpec) -> Command:
    kind, index = role
    text = (launch_spec if role == _CHIEF else launch_spec.for_others()).to_text()
    # It counts every replica as a learner. The learners make their own list.
    inherited = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
    if role == _CHIEF:  # MLflow's store is in the current folder, which vanishes with the job
        store = Path(launch_spec.run_dir or "") / run_files.MLFLOW_STORE
        inherited["MLFLOW_TRACKING_URI"] = inherited.get("MLFLOW_TRACKING_URI") or str(store)
    return Command(
        [*subcommand.COMMAND, "role", kind, f"--index={index}", f"--launch_spec={text}"],
        env=inherited | launch_spec.cluster.env_of(kind),
        preexec_fn=lambda: linux.signal_at_parents_death(signal.SIGTERM),
    )
