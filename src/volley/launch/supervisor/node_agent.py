"""Runs one role on its host, as the chief's supervisor directs."""

import codecs
import contextlib
import dataclasses
import functools
import importlib
import os
import socket
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import DEFAULT_PORT, Cluster
from volley.launch.roles.central_actor import CentralActor
from volley.launch.roles.role import Role
from volley.launch.rundir import plugin_copies
from volley.launch.supervisor.connection import Client, Connection, HandshakeError
from volley.launch.supervisor.coordinator import JOIN_KEY, JoinRequest, identity
from volley.launch.supervisor.workers import ProcessWorker, is_noise
from volley.launch.system import cores, forking, network, runtime
from volley.launch.system.display import say
from volley.rl.distributed import ports

if TYPE_CHECKING:
    from volley.launch.roles.job import Job

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_JOIN_SECONDS = 30.0
_MAX_FAILED_HANDSHAKES = 3  # in a row. One may only have met the end of a chief


class _RunOver(Exception):
    """The chief has ended the run, and all went well."""


class NodeAgent:
    def __init__(
        self,
        role: Role,
        cluster: Cluster,
        key: str,
        launch_id: str | None,
        layers: Sequence[Mapping[str, Any]],
    ) -> None:
        """`layers` are the settings that were typed on this host, which the chief's must match."""
        self._role, self._cluster, self._layers = role, cluster, layers
        self._key, self._identity = key, identity(launch_id)
        self._chief = cluster.chief_address, cluster.port or DEFAULT_PORT
        self._interface = network.named(cluster.interface) if cluster.interface else None
        self._reserved_ports = [ports.reserve() for _ in range(2 if role.is_learner else 0)]
        self._output, self._output_writer = os.pipe()
        os.set_blocking(self._output, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._worker: ProcessWorker | None = None
        self._start_id = 0
        self._has_tensorflow = False
        # Under central inference an actor needs none, unless its settings must be checked.
        if role.kind != "actor" or any(layers):
            self._import_tensorflow()

    def _import_tensorflow(self) -> None:
        runtime.import_tensorflow()
        importlib.import_module("volley.launch.supervisor.starting")
        self._has_tensorflow = True

    def run(self) -> None:
        """Returns when the run is over. A lost chief is awaited for the cluster's wait_seconds."""
        with contextlib.ExitStack() as self._cleanup, contextlib.suppress(_RunOver):
            self._cleanup.callback(forking.kill_descendants)
            while True:
                connection = self._connect()
                try:
                    self._serve(connection)
                finally:
                    self._kill_worker()
                    connection.close()
                say(f"{self._role} has lost the chief learner.")
        say("The run has ended.")

    def _connect(self) -> Client:
        address = "{}:{}".format(*self._chief)
        say(f"Connecting to the chief learner at {address} as {self._role}.")
        deadline = time.monotonic() + self._cluster.wait_seconds
        failed_handshakes = 0
        while True:
            try:
                connection, had_tensorflow = Client(*self._chief, self._key), self._has_tensorflow
                if self._join(connection):
                    return connection
                if self._has_tensorflow != had_tensorflow:
                    continue
                cause, failed_handshakes = "it holds the key, but does not admit roles", 0
            except OSError as error:
                cause = error.strerror or str(error)
                failed_handshakes = failed_handshakes + 1 if type(error) is HandshakeError else 0
            if failed_handshakes == _MAX_FAILED_HANDSHAKES:
                raise InputError(
                    f"the chief learner at {address} has another key than {self._role}. "
                    "Give both the same --key_file, or check that the address is this run's"
                )
            if time.monotonic() > deadline and not failed_handshakes:
                raise RunError(
                    f"no answer from the chief learner at {address} within "
                    f"{self._cluster.wait_seconds:g} s (wait_seconds): {cause}"
                )
            time.sleep(_RETRY_SECONDS)

    def _join(self, connection: Client) -> bool:
        """Gives False if no chief replies, and raises InputError if it refuses this role."""
        own = self._interface or network.holding(connection.own_address)
        assert own
        self._address = own.address
        served = [each.getsockname()[1] for each in self._reserved_ports]
        if self._role.kind == "tensorboard":
            served = [self._cluster.tensorboard_port]
        role, host = self._role, socket.gethostname()
        request = JoinRequest(
            role.kind,
            role.index,
            host,
            os.getpid(),
            own,
            served,
            self._identity,
            self._has_tensorflow,
        )
        connection.send(**{JOIN_KEY: dataclasses.asdict(request)})
        deadline = time.monotonic() + _JOIN_SECONDS
        self._inbox: list[dict[str, Any]] = []
        while connection.is_open and not self._inbox and time.monotonic() < deadline:
            connection.socket.poll(round(1000 * _TICK_SECONDS))
            self._inbox = connection.exchange()
        reply = self._inbox.pop(0) if self._inbox else {}
        if "identity" not in reply:
            connection.close()
        if "refusal" in reply:
            raise InputError(f"the chief learner refuses {role}: {reply['refusal']}")
        if "needs_tensorflow" in reply:
            self._import_tensorflow()
        if "identity" not in reply:
            return False
        if "run id" not in self._identity:
            self._cleanup.enter_context(plugin_copies.received(reply["plugins"]))
        self._identity["run id"] = reply["identity"]["run id"]
        self._hang_seconds = reply["hang_seconds"]
        say(f"Joined the run {self._identity['run id']}.")
        return True

    def _serve(self, connection: Client) -> None:
        while True:
            while self._inbox:
                self._handle(self._inbox.pop(0), connection)
            if not connection.is_open or connection.silent_seconds > self._hang_seconds:
                return
            channels = self._worker.channels if self._worker else []
            wait([connection.socket.fileno(), self._output, *channels], _TICK_SECONDS)
            self._report(connection)
            self._inbox = connection.exchange()

    def _handle(self, message: Mapping[str, Any], connection: Connection) -> None:
        if "end" in message:
            raise RunError(message["end"]) if message["end"] else _RunOver
        if "start" in message:
            self._kill_worker()
            self._start_id = message["start"]
            self._start_worker(message, connection)
        elif "kill" in message:
            self._kill_worker()
        elif self._worker and "signal" in message:
            self._worker.send_signal(message["signal"])

    def _start_worker(self, message: Mapping[str, Any], connection: Connection) -> None:
        own_cores = self._cluster.groups[self._role.kind].cores_of(cores.allowed_cores())
        log, restarts = Path(f"/dev/fd/{self._output_writer}"), message["restarts"]
        job = self._job(message["job"], own_cores, connection) if self._has_tensorflow else None
        if self._has_tensorflow and not job:
            return
        if "central_actor" in message:
            threads = message["job"]["config"]["actors.threads"] or own_cores
            actor = CentralActor.from_json(message["central_actor"] | {"threads": threads})
            work = functools.partial(actor.replace_process, restarts)
            self._worker = ProcessWorker(self._role, work, log)
        else:
            from volley.launch.supervisor.starting import start_process

            assert job
            self._worker = start_process(self._role, job, restarts, log)
        connection.send(start=self._start_id, pid=self._worker.pid)

    def _job(self, data: Mapping[str, Any], own_cores: int, connection: Connection) -> "Job | None":
        from volley.launch.config.resolve import differences, resolve
        from volley.launch.roles.job import Job

        try:
            job = Job.from_json(data, own_cores)
        except InputError as error:  # such as a plug-in that needs a package which this host lacks
            failure = {"failure": f"on {socket.gethostname()}: {error}", "is_final": True}
            connection.send(start=self._start_id, messages=[failure], exit_code=1)
            return None
        if lines := differences(job.config, resolve(data["config"], *self._layers)):
            raise InputError("\n".join([f"{self._role} was given other settings:", *lines]))
        if self._role.kind == "tensorboard":
            job = dataclasses.replace(
                job, tensorboard=(self._address, self._cluster.tensorboard_port)
            )
        ports.bypass_proxy([endpoint.host for endpoint in job.replays])
        return job

    def _report(self, connection: Connection) -> None:
        exit_code = self._worker.exit_code if self._worker else None
        messages = list(self._worker.messages()) if self._worker else []
        output = ""
        with contextlib.suppress(BlockingIOError):
            output = self._decoder.decode(os.read(self._output, 2**20))
        for text in (*output.splitlines(), *(m["log"] for m in messages if "log" in m)):
            if not is_noise(text):
                say(text)
        if messages or output:
            connection.send(start=self._start_id, messages=messages, output=output)
        if exit_code is not None:
            connection.send(start=self._start_id, exit_code=exit_code)
            self._kill_worker()

    def _kill_worker(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker = None
