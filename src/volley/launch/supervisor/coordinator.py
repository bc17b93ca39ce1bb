"""The chief's end of a run on several hosts: it admits node agents, and runs roles through them."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volley.common.errors import InputError
from volley.launch.roles.role import Role
from volley.launch.rundir.plugin_copies import Sources
from volley.launch.rundir.run_directory import package_versions
from volley.launch.supervisor.connection import PROTOCOL, Connection, Server
from volley.launch.supervisor.workers import Worker, append_to_log
from volley.launch.system import network
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint

if TYPE_CHECKING:  # a node agent may run without TensorFlow
    from volley.launch.roles.job import Job

JOIN_KEY = "greeting"  # the same in every protocol, so that another version is refused by name

# A node agent that has been silent for this long can be replaced by another with its role.
_STALE_SECONDS = 3.0
_JOIN_SECONDS = 2 * _STALE_SECONDS
_SHUTDOWN_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class JoinRequest:
    """A node agent's first message."""

    kind: str
    index: int
    host: str
    pid: int
    interface: Sequence[str]  # its name and address. Port forwarding hides a peer's address
    ports: list[int]  # a learner's shard and collective, or TensorBoard's
    identity: dict[str, Any]  # what must be the same on both sides
    has_tensorflow: bool = True


def identity(launch_id: str | None) -> dict[str, Any]:
    """A role that was started by hand has no launch id."""
    versions = {f"{name} version": version for name, version in package_versions().items()}
    return {"protocol": PROTOCOL, **versions, **({"launch id": launch_id} if launch_id else {})}


class _Peer:
    """A connection from a node agent."""

    request: JoinRequest

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.connected_at = time.monotonic()
        self.worker: RemoteWorker | None = None
        self.starts = 0

    def read(self) -> None:
        for message in self.connection.exchange():
            if JOIN_KEY in message:
                with contextlib.suppress(TypeError):  # it is then disconnected after a while
                    self.request = JoinRequest(**message[JOIN_KEY])
            elif self.worker and message.get("start") == self.starts:
                self.worker.receive(message)


class RemoteWorker(Worker):
    def __init__(self, peer: _Peer, log: Path, **arguments: Any) -> None:
        self.host, self.pid = peer.request.host, None
        self._peer, self._log = peer, log
        self._messages: list[dict[str, Any]] = []
        self._exit_code: int | None = None
        peer.worker = self
        peer.starts += 1
        peer.connection.send(start=peer.starts, **arguments)

    def receive(self, message: Mapping[str, Any]) -> None:
        self.pid = message.get("pid", self.pid)
        self._exit_code = message.get("exit_code", self._exit_code)
        self._messages += message.get("messages", [])
        append_to_log(self._log, message.get("output", ""))

    @property
    def is_lost(self) -> bool:
        return self._exit_code is None and not self._peer.connection.is_open

    @property
    def exit_code(self) -> int | None:
        return -signal.SIGKILL if self.is_lost else self._exit_code

    def messages(self) -> Iterator[dict[str, Any]]:
        while self._messages:
            yield self._messages.pop(0)

    def send_signal(self, number: int) -> None:
        self._peer.connection.send(signal=number)

    def log_stack(self) -> None:
        self.send_signal(signal.SIGUSR1)
        time.sleep(1)
        self._peer.read()

    def kill(self) -> None:
        self._peer.connection.send(kill=True)
        self._exit_code = self._exit_code or -signal.SIGKILL


class Coordinator:
    def __init__(
        self,
        interface: network.Interface,
        port: int,
        key: str,
        roles: Sequence[Role],
        own_identity: Mapping[str, Any],
        plugins: Sources,
        *,
        hang_seconds: float,
        wait_seconds: float,
        is_central: bool = False,
    ) -> None:
        try:
            self._server = Server(interface.address, port, key)
        except OSError as error:
            raise InputError(
                f"cannot listen on {interface.address}:{port}: {error.strerror}. "
                "Give the cluster file another `port`"
            ) from error
        self.interface, self.roles = interface, roles
        self.wait_seconds, self._is_central = wait_seconds, is_central
        self._identity, self._plugins, self._hang_seconds = own_identity, plugins, hang_seconds
        self._pending: list[_Peer] = []
        self._joined: dict[Role, _Peer] = {}

    @property
    def sockets(self) -> list[Any]:
        """Gives what to wait on for the next message."""
        return [self._server.socket]

    def has(self, role: Role) -> bool:
        return role in self._joined and self._joined[role].connection.is_open

    def ports_of(self, role: Role) -> list[int]:
        return self._joined[role].request.ports if self.has(role) else []

    def serve(self) -> list[str]:
        """Reads what the node agents have sent. Gives notices of who joined or was refused."""
        self._pending += map(_Peer, self._server.accept())
        for role, peer in self._joined.items():
            if role.is_learner:  # its loss must be known before the others fail for lack of it
                peer.connection.send()
        for peer in (*self._joined.values(), *self._pending):
            peer.read()
            if peer.connection.silent_seconds > self._hang_seconds:
                peer.connection.close()
        notices = [self._admit(peer) for peer in self._pending if peer.connection.is_open]
        joined = self._joined.values()
        self._pending = [p for p in self._pending if p.connection.is_open and p not in joined]
        return list(filter(None, notices))

    def with_learners(self, job: "Job") -> "Job":
        """Adds the endpoints of the learners on other hosts, who must all be here."""

        def endpoint(own: Endpoint, role: Role, which: int) -> Endpoint:
            name, address = self._joined[role].request.interface
            port = self.ports_of(role)[which]
            return dataclasses.replace(own, host=address, port=port, interface=name)

        def endpoints(own: Endpoint, which: int) -> tuple[Endpoint, ...]:
            return own, *(endpoint(own, role, which) for role in self.roles if role.is_learner)

        replays, collectives = endpoints(job.replays[0], 0), endpoints(job.collectives[0], 1)
        ports.bypass_proxy(endpoint.host for endpoint in replays)
        return dataclasses.replace(job, replays=replays, collectives=collectives)

    def start(self, role: Role, job: "Job", restarts: int, log: Path) -> Worker:
        arguments: dict[str, Any] = {"job": job.to_json(), "restarts": restarts}
        if role.kind == "actor" and self._is_central:
            arguments["central_actor"] = job.central_actor(role.index).to_json()
        return RemoteWorker(self._joined[role], log, **arguments)

    def __enter__(self) -> "Coordinator":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Tells the node agents that the run is over, and gives them a moment to read it."""
        self.serve()
        for peer in self._joined.values():
            peer.connection.send(end=error and f"the chief learner has ended the run: {error}")
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while time.monotonic() < deadline and any(map(self.has, self.roles)):
            wait(self.sockets, 0.05)
            self.serve()
        self._server.close()

    def _admit(self, peer: _Peer) -> str | None:
        has_waited = time.monotonic() - peer.connected_at > _JOIN_SECONDS
        if not hasattr(peer, "request"):
            if has_waited:
                peer.connection.close()
            return None
        request = peer.request
        role = Role(request.kind, request.index)
        reason = self._reason_to_refuse(role, request)
        if not (reason or request.has_tensorflow or self._is_central):
            peer.connection.send(needs_tensorflow=True)
            peer.connection.close()
            return None
        if not reason and self.has(role):
            other = self._joined[role]
            if other.connection.silent_seconds > _STALE_SECONDS:
                other.connection.close()
            elif not has_waited:
                return None
            else:
                reason = f"it runs on {other.request.host} already (pid {other.request.pid})"
        if reason:
            peer.connection.send(refusal=reason)
            peer.connection.close()
            return f"Refused {role} from {request.host}: {reason}"
        self._joined[role] = peer
        peer.connection.send(
            identity=self._identity, plugins=self._plugins, hang_seconds=self._hang_seconds
        )
        return f"{str(role).capitalize()} has joined from {request.host}."

    def _reason_to_refuse(self, role: Role, request: JoinRequest) -> str | None:
        differences = [
            f"its {key} is {value}, and the chief's is {self._identity.get(key)}"
            for key, value in request.identity.items()
            if value != self._identity.get(key)
        ]
        if role not in self.roles and not differences:
            count = sum(each.kind == role.kind for each in self.roles) + role.is_learner
            return f"the run has {count} of this kind, numbered from 0"
        return "; ".join(differences) or None
