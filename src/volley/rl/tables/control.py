"""The store of weights and control: weights and the stop signal go out, and reports come in."""

import concurrent.futures
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from volley.envs.games import Game
from volley.envs.specs import ArraySpec, Nest
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables import engines
from volley.rl.tables.table_spec import TableSpec

_SHORTEST_POLL_SECONDS = 0.003
_LONGEST_POLL_SECONDS = 0.04


class WeightsVersion(NamedTuple):
    """Which weights these are."""

    generation: int  # counts the learner's starts
    version: int  # counts the batches since that start
    frames: int


class Evaluation(NamedTuple):
    """It carries the weights that played, because the learner's have moved on since."""

    version: WeightsVersion
    policy: variables.Arrays
    games: list[Game]


_NO_WEIGHTS = WeightsVersion(-1, -1, 0)


def _tables(agent: Agent) -> list[TableSpec]:
    """Gives the tables for the status, the reports and the evaluations, and then the weights'."""
    text, version = ArraySpec((), object), ArraySpec((len(WeightsVersion._fields),), np.int64)
    weights = {"version": version, "policy": variables.specs_of(agent.published_variables)}
    # Version v lies in table v % (lag + 1), so it stays for as long as a round may need it.
    versions = agent.config.experience.lag_rounds + 1
    return [
        TableSpec("status", {"newest": version, "stop": ArraySpec((), bool)}, 1, "newest"),
        TableSpec("reports", {"json": text}, 100_000, "fifo"),
        # Each needs newer weights than the last, so few can come before the learner looks again.
        TableSpec("evaluations", weights | {"games": text}, 100, "fifo"),
        *(TableSpec(f"weights{i}", weights, 1, "newest") for i in range(versions)),
    ]


def _encode(content: object) -> np.ndarray:
    return np.array(json.dumps(content).encode(), object)


class ControlServer:
    """The chief learner's end."""

    def __init__(
        self,
        endpoint: Endpoint,
        agent: Agent,
        has_other_readers: bool = True,
        in_background: bool = False,
    ) -> None:
        """Weights leave their device only for readers in other processes.

        That waits for the device's queued updates, so a thread can do it `in_background`.
        """
        self._has_other_readers, self._in_background = has_other_readers, in_background
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "publisher")
        self._sending: concurrent.futures.Future[None] | None = None
        self._on_device: dict[str, tuple[WeightsVersion, variables.Tensors]] = {}
        self._read_policy = variables.traced_read(agent.published_variables, Monitor())
        self._status, self._reports, self._evaluations, *self._weights = tables = _tables(agent)
        self._server = engines.serve(endpoint, tables)
        self._set_status(_NO_WEIGHTS, stop=False)

    def publish(self, version: WeightsVersion) -> None:
        table = self._weights[version.version % len(self._weights)]
        self._on_device[table.name] = version, (policy := self._read_policy())
        sending, self._sending = self._sending, None
        if sending:
            sending.result()
        # The first shows at once whether the weights fit a table.
        if self._in_background and self._has_other_readers and self._newest != _NO_WEIGHTS:
            self._sending = self._thread.submit(self._send, table, version, policy)
        else:
            self._send(table, version, policy)

    def weights_on_device(self, table: TableSpec) -> tuple[WeightsVersion, variables.Tensors]:
        return self._on_device[table.name]

    def publish_stop(self) -> None:
        self._thread.shutdown()
        self._set_status(self._newest, stop=True)

    def take_reports(self) -> list[dict[str, Any]]:
        return [json.loads(item["json"].item()) for item in self._server.take(self._reports)]

    def take_evaluations(self) -> list[Evaluation]:
        return [
            Evaluation(
                WeightsVersion(*item["version"].tolist()),
                item["policy"],
                [Game(*game) for game in json.loads(item["games"].item())],
            )
            for item in self._server.take(self._evaluations)
        ]

    def stop(self) -> None:
        self._thread.shutdown()
        self._server.stop()

    def _send(self, table: TableSpec, version: WeightsVersion, policy: variables.Tensors) -> None:
        try:
            if self._has_other_readers:
                arrays = {name: np.asarray(tensor) for name, tensor in policy.items()}
                self._server.write(table, {"version": np.array(version), "policy": arrays})
        finally:  # actors must play on, or the learner would never come to see the failure
            self._set_status(version, stop=False)

    def _set_status(self, newest: WeightsVersion, stop: bool) -> None:
        self._newest = newest
        self._server.write(self._status, {"newest": np.array(newest), "stop": np.array(stop)})


class ControlClient:
    """An actor's or the evaluator's end."""

    def __init__(
        self,
        endpoint: Endpoint,
        agent: Agent,
        monitor: Monitor,
        server: ControlServer | None = None,
    ) -> None:
        """With the `server` of its own process, it takes the weights from there."""
        self._server = server
        self._write_policy = variables.traced_write(agent.published_variables, monitor)
        self._monitor = monitor
        self._status, self._reports, self._evaluations, *self._weights = tables = _tables(agent)
        self._client = engines.connect(endpoint, tables, monitor)
        self._loaded = _NO_WEIGHTS

    def await_newest(
        self, is_enough: Callable[[WeightsVersion], bool] = lambda _: True
    ) -> WeightsVersion:
        """Waits for weights that are new enough. Raises `Stopped` once the run is over."""
        start = time.monotonic()
        while True:
            self._monitor.heartbeat()
            status = self._client.newest(self._status)
            if status["stop"]:
                raise Stopped
            newest = WeightsVersion(*status["newest"].tolist())
            if newest.version >= 0 and is_enough(newest):
                return newest
            # Asking costs processor time, so the longer the wait, the longer the pause.
            pause_seconds = (time.monotonic() - start) / 2
            time.sleep(min(max(pause_seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS))

    def load(self, generation: int, version: int) -> WeightsVersion:
        """Puts a published version into the policy, or a later one that has taken its place."""
        if self._loaded[:2] != (generation, version):
            table = self._weights[version % len(self._weights)]
            if self._server:
                self._loaded, policy = self._server.weights_on_device(table)
            else:
                item = self._client.newest(table)
                self._loaded, policy = WeightsVersion(*item["version"].tolist()), item["policy"]
            self._write_policy(policy)
        return self._loaded

    def report(self, **content: Any) -> None:
        self._put(self._reports, json=_encode(content))

    def report_evaluation(self, evaluation: Evaluation) -> None:
        version, policy, games = evaluation
        item = {"version": np.array(version), "policy": policy, "games": _encode(games)}
        self._put(self._evaluations, **item)

    def close(self) -> None:
        self._client.close()

    def _put(self, table: TableSpec, **item: Nest) -> None:
        self._client.write(table, item)
        self._client.flush()
