"""The chief's end of a run on several hosts: it admits node agents, and runs roles through them."""

import contextlib
import dataclasses
import signal
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from volley.common.errors import InputError
from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.rundir.plugin_copies import Sources
from volley.launch.rundir.run_directory import package_versions
from volley.launch.supervisor.connection import PROTOCOL, Connection
from volley.launch.supervisor.workers import Worker, append_to_log
from volley.launch.system import network
from volley.rl.distributed.endpoint import Endpoint

# A node agent that has been silent for this long makes way for another with its role.
_STALE_SECONDS = 3.0
_LOBBY_SECONDS = 2 * _STALE_SECONDS
_FAREWELL_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class Greeting:
    """A node agent's first message."""

    kind: str
    index: int
    host: str
    pid: int
    interface: Sequence[str]  # its name and address. A forwarded call seems to come from elsewhere
    ports: list[int]  # a learner's shard and collective, or TensorBoard's
    identity: dict[str, Any]  # what must be the same on both sides


def identity(launch_id: str | None) -> dict[str, Any]:
    """A role that was started by hand has no launch id, and may join a launcher's run."""
    versions = {f"{name} version": version for name, version in package_versions().items()}
    return {"protocol": PROTOCOL, **versions, **({"launch id": launch_id} if launch_id else {})}


class _Caller:
    greeting: Greeting

    def __init__(self, accepted: socket.socket) -> None:
        self.connection = Connection(accepted)
        self.came_at = time.monotonic()
        self.worker: RemoteWorker | None = None
        self.starts = 0

    def read(self) -> None:
        for message in self.connection.exchange():
            if "greeting" in message:
                with contextlib.suppress(TypeError):  # it is then sent away as a stranger
                    self.greeting = Greeting(**message["greeting"])
            elif self.worker and message.get("start") == self.starts:
                self.worker.take(message)


class RemoteWorker(Worker):
    can_be_killed = True

    def __init__(self, caller: _Caller, log: Path, **order: Any) -> None:
        self.host, self.pid = caller.greeting.host, None
        self._caller, self._log = caller, log
        self._messages: list[dict[str, Any]] = []
        self._exit_code: int | None = None
        caller.worker = self
        caller.starts += 1
        caller.connection.send(start=caller.starts, **order)

    def take(self, news: Mapping[str, Any]) -> None:
        self.pid = news.get("pid", self.pid)
        self._exit_code = news.get("exit_code", self._exit_code)
        self._messages += news.get("messages", [])
        append_to_log(self._log, news.get("output", ""))

    @property
    def is_lost(self) -> bool:
        return self._exit_code is None and not self._caller.connection.is_open

    @property
    def exit_code(self) -> int | None:
        return -signal.SIGKILL if self.is_lost else self._exit_code

    def messages(self) -> Iterator[dict[str, Any]]:
        while self._messages:
            yield self._messages.pop(0)

    def ask_to_stop(self) -> None:
        self._caller.connection.send(stop=True)

    def log_stack(self) -> None:
        self._caller.connection.send(log_stack=True)
        time.sleep(1)
        self._caller.read()

    def set_paused(self, is_paused: bool) -> None:
        self._caller.connection.send(is_paused=is_paused)

    def kill(self) -> None:
        self._caller.connection.send(kill=True)
        self._exit_code = self._exit_code or -signal.SIGKILL


class Coordinator:
    def __init__(
        self,
        interface: network.Interface,
        port: int,
        roles: Sequence[Role],
        own_identity: Mapping[str, Any],
        plugins: Sources,
        *,
        hang_seconds: float,
        wait_seconds: float,
    ) -> None:
        try:
            self._listener = socket.create_server((interface.address, port), backlog=1024)
        except OSError as error:
            raise InputError(
                f"cannot listen on {interface.address}:{port}: {error.strerror}. "
                "Give the cluster file another `port`"
            ) from error
        self._listener.setblocking(False)
        self.interface, self.roles = interface, roles
        self.wait_seconds = wait_seconds
        self._identity, self._plugins, self._hang_seconds = own_identity, plugins, hang_seconds
        self._lobby: list[_Caller] = []
        self._seated: dict[Role, _Caller] = {}

    @property
    def sockets(self) -> list[socket.socket]:
        connections = [caller.connection for caller in (*self._lobby, *self._seated.values())]
        return [
            self._listener,
            *(connection.socket for connection in connections if connection.is_open),
        ]

    def has(self, role: Role) -> bool:
        return role in self._seated and self._seated[role].connection.is_open

    def ports_of(self, role: Role) -> list[int]:
        return self._seated[role].greeting.ports if self.has(role) else []

    def serve(self) -> list[str]:
        """Reads what the node agents have sent. Gives notices of who has come or been refused."""
        with contextlib.suppress(OSError):
            while True:
                accepted, _ = self._listener.accept()
                self._lobby.append(_Caller(accepted))
        for caller in (*self._seated.values(), *self._lobby):
            caller.read()
            if caller.connection.silent_seconds > self._hang_seconds:
                caller.connection.close()
        notices = [self._receive(caller) for caller in self._lobby if caller.connection.is_open]
        seated = self._seated.values()
        self._lobby = [c for c in self._lobby if c.connection.is_open and c not in seated]
        return list(filter(None, notices))

    def with_learners(self, job: Job) -> Job:
        """Adds the endpoints of the learners on other hosts, who must all be here."""

        def endpoint(own: Endpoint, role: Role, which: int) -> Endpoint:
            name, address = self._seated[role].greeting.interface
            port = self.ports_of(role)[which]
            return dataclasses.replace(own, host=address, port=port, interface=name)

        def endpoints(own: Endpoint, which: int) -> tuple[Endpoint, ...]:
            return own, *(endpoint(own, role, which) for role in self.roles if role.is_learner)

        replays, collectives = endpoints(job.replays[0], 0), endpoints(job.collectives[0], 1)
        network.bypass_proxy(endpoint.host for endpoint in replays)
        return dataclasses.replace(job, replays=replays, collectives=collectives)

    def start(self, role: Role, job: Job, restarts: int, log: Path) -> Worker:
        return RemoteWorker(self._seated[role], log, job=job.to_json(), restarts=restarts)

    def __enter__(self) -> "Coordinator":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Tells the node agents that the run is over, and gives them a moment to hear it."""
        self.serve()
        for caller in self._seated.values():
            caller.connection.send(end=error and f"the chief learner has ended the run: {error}")
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while time.monotonic() < deadline and any(map(self.has, self.roles)):
            wait(self.sockets, 0.05)
            self.serve()
        self._listener.close()

    def _receive(self, caller: _Caller) -> str | None:
        has_waited = time.monotonic() - caller.came_at > _LOBBY_SECONDS
        if not hasattr(caller, "greeting"):
            if has_waited:
                caller.connection.close()
            return None
        greeting = caller.greeting
        role = Role(greeting.kind, greeting.index)
        objection = self._objection(role, greeting)
        if not objection and self.has(role):
            holder = self._seated[role]
            if holder.connection.silent_seconds > _STALE_SECONDS:
                holder.connection.close()
            elif not has_waited:
                return None
            else:
                objection = f"it runs on {holder.greeting.host} already (pid {holder.greeting.pid})"
        if objection:
            caller.connection.send(refusal=objection)
            caller.connection.close()
            return f"Refused {role} from {greeting.host}: {objection}"
        self._seated[role] = caller
        caller.connection.send(
            identity=self._identity, plugins=self._plugins, hang_seconds=self._hang_seconds
        )
        return f"{str(role).capitalize()} has joined from {greeting.host}."

    def _objection(self, role: Role, greeting: Greeting) -> str | None:
        differences = [
            f"its {key} is {value}, and the chief's is {self._identity.get(key)}"
            for key, value in greeting.identity.items()
            if value != self._identity.get(key)
        ]
        if role not in self.roles and not differences:
            count = sum(each.kind == role.kind for each in self.roles) + role.is_learner
            return f"the run has {count} of this kind, numbered from 0"
        return "; ".join(differences) or None
