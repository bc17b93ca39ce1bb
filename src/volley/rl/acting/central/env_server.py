"""An actor's loop under central inference. It steps one group's slots while another's wait."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree
import zmq

from volley.common import linux, nests
from volley.envs import statistics
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.step import TimeStep
from volley.rl.acting.central import exchange
from volley.rl.acting.central.exchange import TICK_SECONDS, Buffers, answer_spec
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import sockets
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.native import messages
from volley.rl.tables.native.messages import Header
from volley.rl.tables.packing import Bytes

_MAX_QUEUED = 16  # hellos, while the group is away

MakeEnvs = Callable[[Sequence[int]], BatchedEnv]  # takes a seed for each slot


@dataclasses.dataclass(frozen=True)
class Share:
    """The rows from `start` to `stop` of a group's `slots`, which one actor plays."""

    endpoint: Endpoint
    slots: int
    start: int
    stop: int


def serve_envs(
    shares: Sequence[Share],
    spec: EnvSpec,
    make_envs: MakeEnvs,
    index: int,
    restarts: int,
    monitor: Monitor,
) -> None:
    """Answers requests until `Stopped`."""
    hello = exchange.encode(0, {"hello": index, "restarts": restarts})
    with contextlib.ExitStack() as stack:
        poller, servers = zmq.Poller(), {}
        for share in shares:
            server = EnvServer(share, spec, make_envs, monitor, takes_turns=len(shares) > 1)
            servers[server.socket] = stack.enter_context(contextlib.closing(server))
            poller.register(server.socket, zmq.POLLIN)
        while True:
            monitor.heartbeat()
            for server in servers.values():
                if time.monotonic() - server.sent_at > TICK_SECONDS:
                    server.send(hello)
            for socket, _ in poller.poll(round(1000 * TICK_SECONDS)):
                servers[socket].answer(*exchange.decode(socket.recv()))


class EnvServer:
    def __init__(
        self, share: Share, spec: EnvSpec, make_envs: MakeEnvs, monitor: Monitor, takes_turns: bool
    ) -> None:
        """With `takes_turns`, it keeps `np.random` and `random` apart from other groups' draws."""
        self._takes_turns = takes_turns
        self._share, self._spec, self._make_envs, self._monitor = share, spec, make_envs, monitor
        self._rows = slice(share.start, share.stop)
        self._statistics_column = len(tree.flatten(answer_spec(spec)._replace(statistics=())))
        self._envs: BatchedEnv | None = None
        self._answered_number, self._answer = 0, b""
        self._generators: tuple[Any, Any] | None = None
        self.socket = sockets.connect(share.endpoint, messages.MAX_BYTES, _MAX_QUEUED)
        self.sent_at = -np.inf

    def send(self, message: bytes) -> None:
        self.sent_at = time.monotonic()
        with contextlib.suppress(zmq.Again):  # the next hello makes up for it
            self.socket.send(message)

    def answer(self, number: int, request: Header, parts: Sequence[Bytes]) -> None:
        kind = request.get("kind", "step")
        if kind == "ping":
            return
        if number != self._answered_number:
            if self._generators:
                np.random.set_state(self._generators[0])
                random.setstate(self._generators[1])
            timestep = self._step(request, parts) if kind == "step" else self._reset(request)
            assert self._envs
            if self._takes_turns and self._envs.may_use_global_generators:
                self._generators = np.random.get_state(), random.getstate()
            self._answered_number, self._answer = number, self._encode(number, request, timestep)
        self.send(self._answer)

    def close(self) -> None:
        self.socket.close()
        self._close_envs()

    def _reset(self, request: Header) -> TimeStep:
        self._buffers = Buffers(self._spec, self._share.slots)
        if request["memory"] and request["host"] == linux.host_identity():
            with contextlib.suppress(OSError):  # its owner has died, or is another user
                self._buffers.share(request["memory"])
        with self._monitor.grace_period():
            self._close_envs()
            self._envs = self._make_envs(request["seeds"])
            self._envs.load_statistics(statistics.from_json(request["statistics"]), freezes=False)
            return self._envs.reset()

    def _step(self, request: Header, parts: Sequence[Bytes]) -> TimeStep:
        assert self._envs
        actions = self._buffers.actions
        if parts:
            actions.unpack(self._rows, parts)
        if "statistics" in request:
            self._envs.load_statistics(statistics.from_json(request["statistics"]), freezes=False)
        own = [array[self._rows].copy() for array in actions.arrays]
        return self._envs.step(nests.unflatten_as(actions.spec, own))

    def _encode(self, number: int, request: Header, timestep: TimeStep) -> bytes:
        assert self._envs
        step, answers = timestep.step, self._buffers.answers
        leaves = tree.flatten((step, timestep.episode_return, timestep.episode_steps))
        if self._spec.is_frame_stack:
            leaves[0] = step.observation[:, -1]
        answers.write(self._rows, leaves, slice(self._statistics_column))
        if request.get("takes_statistics"):
            taken = tree.flatten(self._envs.take_statistics())
            answers.write(self._rows, taken, slice(self._statistics_column, None))
        infos = timestep.episode_info
        fields = {"episode_info": list(infos.items())} if infos else {}
        parts = () if self._buffers.is_shared else answers.pack(self._rows)
        return exchange.encode(number, fields, parts)

    def _close_envs(self) -> None:
        envs, self._envs = self._envs, None
        if envs:
            envs.close()
