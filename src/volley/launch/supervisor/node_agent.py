"""Runs one role on its host, on the orders of the chief's supervisor."""

import codecs
import contextlib
import dataclasses
import os
import socket
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import DEFAULT_PORT, Cluster
from volley.launch.config.resolve import Layer, differences, resolve
from volley.launch.roles.job import Job
from volley.launch.roles.role import Role
from volley.launch.rundir import plugin_copies
from volley.launch.supervisor.connection import Connection
from volley.launch.supervisor.coordinator import Greeting, identity
from volley.launch.supervisor.workers import ProcessWorker, is_noise
from volley.launch.system import cores, forking, network
from volley.launch.system.display import say
from volley.rl.distributed import ports

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_CONNECT_SECONDS = 3.0
_WELCOME_SECONDS = 30.0


class _RunOver(Exception):
    """The chief has ended the run, and all went well."""


class NodeAgent:
    def __init__(
        self, role: Role, cluster: Cluster, launch_id: str | None, layers: Sequence[Layer]
    ) -> None:
        """`layers` are the settings that were typed on this host, which the chief's must match."""
        self._role, self._cluster, self._layers = role, cluster, layers
        self._identity = identity(launch_id)
        self._chief = cluster.chief_address, cluster.port or DEFAULT_PORT
        self._interface = network.named(cluster.interface) if cluster.interface else None
        self._holders = [ports.reserve() for _ in range(2 if role.is_learner else 0)]
        self._output, self._output_inlet = os.pipe()
        os.set_blocking(self._output, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._worker: ProcessWorker | None = None
        self._start = 0

    def run(self) -> None:
        """Returns when the run is over. A lost chief is awaited for the cluster's wait_seconds."""
        with contextlib.ExitStack() as self._cleanup, contextlib.suppress(_RunOver):
            self._cleanup.callback(forking.kill_descendants)
            while True:
                connection = self._call()
                try:
                    self._obey(connection)
                finally:
                    self._kill_worker()
                    connection.close()
                say(f"{self._role} has lost the chief learner.")
        say("The run has ended.")

    def _call(self) -> Connection:
        address = "{}:{}".format(*self._chief)
        say(f"Calling the chief learner at {address} as {self._role}.")
        deadline = time.monotonic() + self._cluster.wait_seconds
        while True:
            try:
                connection = Connection(socket.create_connection(self._chief, _CONNECT_SECONDS))
                if self._is_welcome(connection):
                    return connection
                cause = "what listens there is no chief learner"
            except OSError as error:
                cause = error.strerror or str(error)
            if time.monotonic() > deadline:
                raise RunError(
                    f"no answer from the chief learner at {address} within "
                    f"{self._cluster.wait_seconds:g} s (wait_seconds): {cause}"
                )
            time.sleep(_RETRY_SECONDS)

    def _is_welcome(self, connection: Connection) -> bool:
        self._own = self._interface or network.holding(connection.socket.getsockname()[0])
        assert self._own
        served = [holder.getsockname()[1] for holder in self._holders]
        if self._role.kind == "tensorboard":
            served = [self._cluster.tensorboard_port]
        role, host = self._role, socket.gethostname()
        greeting = Greeting(
            role.kind, role.index, host, os.getpid(), self._own, served, self._identity
        )
        connection.send(greeting=dataclasses.asdict(greeting))
        deadline = time.monotonic() + _WELCOME_SECONDS
        self._orders: list[dict[str, Any]] = []
        while connection.is_open and not self._orders and time.monotonic() < deadline:
            wait([connection.socket], _TICK_SECONDS)
            self._orders = connection.exchange()
        answer = self._orders.pop(0) if self._orders else {}
        if "refusal" in answer:
            raise InputError(f"the chief learner refuses {role}: {answer['refusal']}")
        if "identity" not in answer:
            connection.close()
            return False
        if "run id" not in self._identity:
            self._cleanup.enter_context(plugin_copies.received(answer["plugins"]))
        self._identity["run id"] = answer["identity"]["run id"]
        self._hang_seconds = answer["hang_seconds"]
        say(f"Joined the run {self._identity['run id']}.")
        return True

    def _obey(self, connection: Connection) -> None:
        while True:
            while self._orders:
                self._carry_out(self._orders.pop(0), connection)
            if not connection.is_open or connection.silent_seconds > self._hang_seconds:
                return
            channels = self._worker.channels if self._worker else []
            wait([connection.socket, self._output, *channels], _TICK_SECONDS)
            self._report(connection)
            self._orders = connection.exchange()

    def _carry_out(self, order: Mapping[str, Any], connection: Connection) -> None:
        if "end" in order:
            raise RunError(order["end"]) if order["end"] else _RunOver
        if "start" in order:
            self._kill_worker()
            self._start = order["start"]
            self._start_worker(order["job"], order["restarts"], connection)
        elif "kill" in order:
            self._kill_worker()
        elif self._worker and "stop" in order:
            self._worker.ask_to_stop()
        elif self._worker and "log_stack" in order:
            self._worker.log_stack()
        elif self._worker and "is_paused" in order:
            self._worker.set_paused(order["is_paused"])

    def _start_worker(self, data: Mapping[str, Any], restarts: int, connection: Connection) -> None:
        group = self._cluster.groups[self._role.kind]
        try:
            job = Job.from_json(data, group.cores_of(cores.allowed_cores()))
        except InputError as error:  # such as a plug-in that needs a package which this host lacks
            failure = {"failure": f"on {socket.gethostname()}: {error}", "is_final": True}
            connection.send(start=self._start, messages=[failure], exit_code=1)
            return
        if lines := differences(job.config, resolve(data["config"], *self._layers)):
            raise InputError("\n".join([f"{self._role} was given other settings:", *lines]))
        if self._own and self._role.kind == "tensorboard":
            job = dataclasses.replace(
                job, board=(self._own.address, self._cluster.tensorboard_port)
            )
        network.bypass_proxy([endpoint.host for endpoint in job.replays])
        log = Path(f"/proc/self/fd/{self._output_inlet}")
        self._worker = ProcessWorker(self._role, job, restarts, log)
        connection.send(start=self._start, pid=self._worker.pid)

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
            connection.send(start=self._start, messages=messages, output=output)
        if exit_code is not None:
            connection.send(start=self._start, exit_code=exit_code)
            self._kill_worker()

    def _kill_worker(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker = None
