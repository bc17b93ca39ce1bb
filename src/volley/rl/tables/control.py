"""The learner's second server: weights and the state of the run go out, and reports come in."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from volley.envs.games import Game
from volley.envs.specs import ArraySpec
from volley.rl.core import variables
from volley.rl.core.agent import Variables
from volley.rl.core.monitor import Monitor, Stopped
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.client import TableClient
from volley.rl.tables.server import TableServer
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


_JSON = ArraySpec((), object)
_VERSION = ArraySpec((len(WeightsVersion._fields),), np.int64)
_BOARD = TableSpec("board", {"newest": _VERSION, "stop": ArraySpec((), bool)}, max_items=1)
_REPORTS = TableSpec("reports", {"json": _JSON}, 100_000, sampler="fifo", max_times_sampled=1)


def _weight_tables(policy: Variables, lag_rounds: int) -> list[TableSpec]:
    """Version v lies in table v % (lag + 1), so it stays for as long as a round may need it."""
    signature = {"version": _VERSION, "policy": variables.specs_of(policy)}
    return [TableSpec(f"weights{i}", signature, max_items=1) for i in range(lag_rounds + 1)]


def _evaluation_table(policy: Variables) -> TableSpec:
    """Each needs newer weights than the last, so few can come before the learner looks again."""
    signature = {"version": _VERSION, "policy": variables.specs_of(policy), "games": _JSON}
    return TableSpec("evaluations", signature, max_items=100, sampler="fifo", max_times_sampled=1)


def _encode(content: object) -> np.ndarray:
    return np.array(json.dumps(content).encode(), object)


class ControlServer:
    def __init__(self, endpoint: Endpoint, policy: Variables, lag_rounds: int) -> None:
        self._policy = policy
        self._weights = _weight_tables(policy, lag_rounds)
        self._evaluations = _evaluation_table(policy)
        self._server = TableServer(endpoint, [_BOARD, _REPORTS, self._evaluations, *self._weights])
        self._post(WeightsVersion(-1, -1, 0), stop=False)

    def publish(self, version: WeightsVersion) -> None:
        item = {"version": np.array(version, np.int64), "policy": variables.read(self._policy)}
        self._server.connection.write(self._weights[version.version % len(self._weights)], item)
        self._server.connection.flush()
        self._post(version, stop=False)

    def publish_stop(self) -> None:
        self._post(self._newest, stop=True)

    def take_reports(self) -> list[dict[str, Any]]:
        items = self._server.take_ready(_REPORTS, _REPORTS.max_items)
        return [json.loads(item["json"].item()) for item in items]

    def take_evaluations(self) -> list[Evaluation]:
        return [
            Evaluation(
                WeightsVersion(*item["version"].tolist()),
                item["policy"],
                [Game(*game) for game in json.loads(item["games"].item())],
            )
            for item in self._server.take_ready(self._evaluations, self._evaluations.max_items)
        ]

    def stop(self) -> None:
        self._server.stop()

    def _post(self, newest: WeightsVersion, stop: bool) -> None:
        self._newest = newest
        notice = {"newest": np.array(newest, np.int64), "stop": np.array(stop)}
        self._server.connection.write(_BOARD, notice)
        self._server.connection.flush()


class ControlClient:
    def __init__(
        self, endpoint: Endpoint, policy: Variables, lag_rounds: int, monitor: Monitor
    ) -> None:
        self._policy = policy
        self._monitor = monitor
        self._weights = _weight_tables(policy, lag_rounds)
        self._evaluations = _evaluation_table(policy)
        tables = [_BOARD, _REPORTS, self._evaluations, *self._weights]
        self._connection = TableClient(endpoint, tables, monitor)
        self._loaded = WeightsVersion(-1, -1, 0)

    def await_newest(
        self, is_enough: Callable[[WeightsVersion], bool] = lambda _: True
    ) -> WeightsVersion:
        """Waits until the newest weights will do. Raises `Stopped` once the run is over."""
        start = time.monotonic()
        while True:
            self._monitor.heartbeat()
            (notice,) = self._connection.sample(_BOARD)
            if notice["stop"]:
                raise Stopped
            newest = WeightsVersion(*notice["newest"].tolist())
            if newest.version >= 0 and is_enough(newest):
                return newest
            # Asking costs processor time, so the longer the wait, the longer the pause.
            pause_seconds = (time.monotonic() - start) / 2
            time.sleep(min(max(pause_seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS))

    def load(self, generation: int, version: int) -> WeightsVersion:
        """Puts a published version into the policy, or a later one that has taken its place."""
        if self._loaded[:2] != (generation, version):
            (item,) = self._connection.sample(self._weights[version % len(self._weights)])
            variables.write(self._policy, item["policy"])
            self._loaded = WeightsVersion(*item["version"].tolist())
        return self._loaded

    def report(self, **content: Any) -> None:
        self._connection.write(_REPORTS, {"json": _encode(content)})
        self._connection.flush()

    def report_evaluation(self, evaluation: Evaluation) -> None:
        version, policy, games = evaluation
        item = {"version": np.array(version, np.int64), "policy": policy, "games": _encode(games)}
        self._connection.write(self._evaluations, item)
        self._connection.flush()

    def close(self) -> None:
        self._connection.close()
