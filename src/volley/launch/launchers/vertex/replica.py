"""What a job's container runs: it finds its roles from CLUSTER_SPEC, and keeps them going.

The service ends the job when the primary replica exits, or any other fails. So only the chief
learner's end ends a container. Every other role is started again however it has ended, even well:
a chief that the service moves to another machine first dismisses them all.
"""

import contextlib
import dataclasses
import json
import math
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.vertex import pools
from volley.launch.supervisor.launch_spec import LaunchSpec
from volley.launch.system import network, signals, subcommand
from volley.launch.system.display import say

_CHIEF = ("learner", 0)
_TICK_SECONDS = 0.2
_PAUSE_SECONDS = 3.0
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
    commands = [
        _Command(role, launch_spec if role == _CHIEF else launch_spec.for_others())
        for role in roles
    ]
    chief = commands[0] if roles[0] == _CHIEF else None
    with signals.deferred():
        while not signals.received() and not (chief and chief.status is not None):
            for command in commands:
                command.tend()
            time.sleep(_TICK_SECONDS)
        _stop(commands[:1] if chief else [])  # it needs the others until it has saved
        _stop(commands)
    if not chief:
        return 0
    return 128 + signal.SIGTERM if chief.status is None else chief.status


def _own_address(names: Sequence[str], wait_seconds: float) -> str:
    """A replica's name may stand for a virtual address, which forwards its one port alone.

    So the chief listens on the address by which it reaches the job's network, and gives that to
    those who call it by name. The names may be published after its start.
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


class _Command:
    def __init__(self, role: tuple[str, int], launch_spec: LaunchSpec) -> None:
        self._role = kind, index = role
        flags = [f"--index={index}", f"--launch_spec={launch_spec.to_text()}"]
        self._words = [*subcommand.COMMAND, "role", kind, *flags]
        # It counts every replica as a learner. The learners make their own list.
        inherited = {name: value for name, value in os.environ.items() if name != "TF_CONFIG"}
        self._env = inherited | launch_spec.cluster.env_of(kind)
        self.process: subprocess.Popen | None = None
        self._ended_at = -math.inf

    @property
    def status(self) -> int | None:
        code = self.process.poll() if self.process else None
        return 128 - code if code and code < 0 else code

    def tend(self) -> None:
        if self.status is not None and self._role != _CHIEF:
            kind, index = self._role
            say(f"The command of {kind} {index} ended with status {self.status}, and starts again.")
            self.process, self._ended_at = None, time.monotonic()
        if not self.process and time.monotonic() - self._ended_at > _PAUSE_SECONDS:
            self.process = subprocess.Popen(
                self._words,
                env=self._env,
                preexec_fn=lambda: signals.at_parents_death(signal.SIGTERM),
            )


def _stop(commands: Sequence[_Command]) -> None:
    processes = [command.process for command in commands if command.process]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(deadline - time.monotonic())
        process.kill()
