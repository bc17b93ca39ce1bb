"""The environments of an inference group, which actors step in other processes."""

import contextlib
import dataclasses
import itertools
import math
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tree
import zmq

from volley.common import linux, nests
from volley.envs import statistics
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.specs import Nest
from volley.envs.statistics import Statistics
from volley.envs.step import TimeStep
from volley.rl.acting.central import exchange
from volley.rl.acting.central.exchange import TICK_SECONDS, Answer, Buffers
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import sockets
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables.native import messages
from volley.rl.tables.native.messages import Header
from volley.rl.tables.packing import Bytes

# Gives the seeds of some rows, for environments that have been made so many times before.
Seeds = Callable[[slice, int], Sequence[int]]

_PING = exchange.encode(0, {"kind": "ping"})
_ADDRESS_FLAGS = int(zmq.SNDMORE | zmq.NOBLOCK)


@dataclasses.dataclass(eq=False)
class _Actor:
    rows: slice
    address: bytes = b""
    restarts: int = -1
    resets: int = 0
    request_number: int | None = None  # until it is answered
    request: bytes = b""
    is_resetting: bool = True
    shares_memory: bool = False
    sent_at: float = 0.0
    answer: Header | None = None
    is_away: bool = False  # nobody waits for it


class RemoteEnvs(BatchedEnv):
    """All slots step together, so a batch never depends on how actors share them.

    A lost actor's games are cut off at their last observation, with `episode_steps` of 0 so that
    they count as none. While it is away, its slots give filler.
    """

    def __init__(
        self,
        spec: EnvSpec,
        endpoint: Endpoint,
        rows_by_actor: Mapping[int, slice],
        seeds: Seeds,
        monitor: Monitor,
        *,
        round_steps: int,
        patience_seconds: float,
    ) -> None:
        """Unless `patience_seconds` is infinite, it goes on without an actor that is gone.

        So it does for one whose host is silent, or that has yet to start, for that long. A slow
        step is left to the supervisor, which ends an actor that hangs.
        """
        super().__init__(max(rows.stop for rows in rows_by_actor.values()))
        self.spec, self._seeds, self._monitor = spec, seeds, monitor
        self._round_steps, self._patience_seconds = round_steps, patience_seconds
        self._actors = {index: _Actor(rows) for index, rows in rows_by_actor.items()}
        self._by_address: dict[bytes, _Actor] = {}
        self._numbers = itertools.count(secrets.randbits(62))  # unlike an earlier group's
        self._steps = 0
        self._latest: Any = None
        self._has_new_statistics = False
        self._buffers, self._memory = Buffers(spec, self.size), None
        with contextlib.ExitStack() as stack:
            if linux.IS_LINUX:
                descriptor = self._buffers.new_memory()
                stack.callback(os.close, descriptor)
                self._memory = linux.path_of_descriptor(descriptor)
                self._buffers.share(self._memory)
            listener = sockets.listen(endpoint, messages.MAX_BYTES, patience_seconds)
            stack.callback(listener.close)
            self._socket = listener.socket
            self._socket.set(zmq.ROUTER_MANDATORY, 1)  # which shows that an actor is gone
            self._socket.set(zmq.RCVTIMEO, round(1000 * TICK_SECONDS))
            self._resources = stack.pop_all()

    def reset(self) -> TimeStep:
        return self._await_answers()  # each actor is asked as it joins

    def step(self, action: Nest) -> TimeStep:
        actions = self._buffers.actions
        actions.write(slice(None), tree.flatten(action))
        self._steps += 1
        fields: Header = {}
        if self.spec.statistics:  # they travel with steps, to save two waits a round
            fields["takes_statistics"] = self._steps % self._round_steps == 0
            if self._has_new_statistics:
                fields["statistics"] = statistics.to_json(self.spec.statistics)
            self._has_new_statistics = False
        for actor in self._actors.values():
            if not actor.is_away:
                parts = () if actor.shares_memory else actions.pack(actor.rows)
                self._ask(actor, fields, parts)
        return self._await_answers()

    def take_statistics(self) -> Statistics:
        """Call it once after each round."""
        return self._taken

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        super().load_statistics(statistics, freezes)
        self._has_new_statistics = True

    def close(self) -> None:
        self._resources.close()

    def _await_answers(self) -> TimeStep:
        actors, ticked_at, waited_seconds = self._actors.values(), time.monotonic(), 0.0
        self._awaited = {actor for actor in actors if not actor.is_away}
        while self._awaited or not any(actor.answer is not None for actor in actors):
            with contextlib.suppress(zmq.Again):
                address, message = self._socket.recv(), self._socket.recv()
                self._receive(address, *exchange.decode(message))
            if time.monotonic() - ticked_at > TICK_SECONDS:
                # Counted in ticks, so that a pause of this process is no actor's silence.
                ticked_at, waited_seconds = time.monotonic(), waited_seconds + TICK_SECONDS
                self._monitor.heartbeat()
                self._check_awaited(waited_seconds)
        return self._next()

    def _receive(self, address: bytes, number: int, header: Header, parts: Sequence[Bytes]) -> None:
        if "hello" in header:
            self._greet(self._actors[header["hello"]], address, header["restarts"])
        elif (actor := self._by_address.get(address)) and number == actor.request_number:
            actor.shares_memory = not parts
            if parts:
                self._buffers.answers.unpack(actor.rows, parts)
            actor.request_number, actor.answer, actor.is_away = None, header, False
            self._awaited.discard(actor)

    def _greet(self, actor: _Actor, address: bytes, restarts: int) -> None:
        if address == actor.address:
            if actor.request_number and time.monotonic() - actor.sent_at > TICK_SECONDS:
                self._send_request(actor)
        elif restarts > actor.restarts:
            self._by_address.pop(actor.address, None)
            self._by_address[address], actor.address, actor.restarts = actor, address, restarts
            self._reset(actor)
            if not actor.is_away:
                self._awaited.add(actor)

    def _check_awaited(self, waited_seconds: float) -> None:
        for actor in list(self._awaited) if self._patience_seconds < math.inf else ():
            is_gone = actor.address and not self._send(actor, _PING)
            if is_gone or (actor.is_resetting and waited_seconds > self._patience_seconds):
                self._awaited.remove(actor)
                actor.is_away = True
                if not actor.is_resetting:
                    self._reset(actor)

    def _reset(self, actor: _Actor) -> None:
        if self._latest:  # this row has not been written yet, and its action was never played
            is_cut = ~self._latest.step.is_last[actor.rows]
            self._latest.episode_steps[actor.rows][is_cut] = 0
            self._latest.step.is_last[actor.rows] = True
        request = {
            "kind": "reset",
            "seeds": self._seeds(actor.rows, actor.resets),
            "statistics": statistics.to_json(self.spec.statistics),
            "memory": self._memory,
            "host": linux.host_identity(),
        }
        actor.resets += 1
        self._ask(actor, request)

    def _ask(self, actor: _Actor, request: Header, parts: Sequence[Bytes] = ()) -> None:
        actor.request_number, actor.answer = next(self._numbers), None
        actor.is_resetting = request.get("kind") == "reset"
        actor.request = exchange.encode(actor.request_number, request, parts)
        self._send_request(actor)

    def _send_request(self, actor: _Actor) -> None:
        actor.sent_at = time.monotonic()
        self._send(actor, actor.request)

    def _send(self, actor: _Actor, message: bytes) -> bool:
        """Gives whether the actor is connected."""
        try:
            self._socket.send(actor.address, _ADDRESS_FLAGS)  # `send_multipart` adds checks
            self._socket.send(message, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        return True

    def _next(self) -> TimeStep:
        answers = self._buffers.answers
        answer: Answer = nests.unflatten_as(answers.spec, map(np.ndarray.copy, answers.arrays))
        step, infos = answer.step, dict[int, Any]()
        for actor in self._actors.values():
            if actor.answer is None:
                _fill(answer, actor.rows)
            elif ended := actor.answer.get("episode_info"):
                infos |= {actor.rows.start + row: info for row, info in ended}
            if actor.is_resetting:
                for moments in answer.statistics:
                    moments.count[actor.rows] = 0
        if self.spec.is_frame_stack:
            step = step._replace(observation=self._stacks(step.observation, step.is_first))
        self._taken = answer.statistics
        self._latest = TimeStep(step, answer.episode_return, answer.episode_steps, (), infos)
        return self._latest

    def _stacks(self, screens: np.ndarray, is_first: np.ndarray) -> np.ndarray:
        stacks = np.empty((self.size, *self.spec.observation.shape), screens.dtype)
        if self._latest:
            stacks[:, :-1] = self._latest.step.observation[:, 1:]
        stacks[is_first, :-1] = 0
        stacks[:, -1] = screens
        return stacks


def _fill(answer: Answer, rows: slice) -> None:
    for array in tree.flatten(answer):
        array[rows] = 0
    step = answer.step
    for array in tree.flatten((step.is_first, step.is_last, step.action_mask)):
        array[rows] = True
