"""A `Command` in a Ray actor, which holds its resources. Ray's workers import this module."""

import contextlib
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from volley.launch.launchers.command import Command, CommandState
from volley.launch.system import network


class CommandActor:
    def address(self, interface: str | None) -> str:
        return network.named(interface).address if interface else ray.util.get_node_ip_address()

    def start(self, start_command: Callable[[], Command], folder: Path) -> CommandState:
        # Relative paths, such as MLflow's store, then mean what they meant to the launcher.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        self._command = start_command()
        return self.poll()

    def poll(self) -> CommandState:
        return self._command.poll()

    def stop(self) -> None:
        self._command.stop()


def create_actor(**options: Any) -> Any:
    return ray.remote(CommandActor).options(**options).remote()


class RayCommand:
    """The driver's side. It has one remote call under way at any time."""

    def __init__(self, actor: Any, start_command: Callable[[], Command]) -> None:
        self._actor, self._call = actor, actor.start.remote(start_command, Path.cwd())

    def poll(self) -> CommandState:
        if not ray.wait([self._call], timeout=0)[0]:
            return CommandState()
        try:
            state = ray.get(self._call)
        except ray.exceptions.RayError as error:
            cause = " ".join(str(error).split())
            return CommandState(-signal.SIGKILL, [f"Ray lost a command: {cause}"])
        self._call = self._actor.poll.remote()
        return state

    def stop(self) -> None:
        self._actor.stop.remote()

    def kill(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.kill(self._actor)  # the command stops when its parent dies
