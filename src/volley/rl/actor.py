"""The actor loop: load weights, play an unroll in every slot, write them, and again."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from volley import seeds
from volley.envs.base import BatchedEnv
from volley.rl.agent import Agent
from volley.rl.player import Player
from volley.rl.replay.client import Connection, Endpoint
from volley.rl.replay.control import ControlClient, Stamp
from volley.rl.replay.layout import Tables
from volley.rl.replay.unrolls import Origin, pack, pack_bare
from volley.rl.replay.windows import WindowWriter
from volley.rl.watch import Watcher

_REPORT_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class Seat:
    """An actor's place in the run."""

    index: int
    slots: range
    run_seed: int
    restarts: int

    def seed(self, generation: int, *path: int) -> int:
        return seeds.derive(self.run_seed, seeds.Stream.TRAINING, generation, self.restarts, *path)

    def policy_seed(self, generation: int) -> int:
        return self.seed(generation, self.slots[0], 0)


# Gives the player for the generation of these weights, and closes its environments afterwards.
SeatPlayer = Callable[[Stamp], contextlib.AbstractContextManager[Player]]


@contextlib.contextmanager
def playing(
    agent: Agent,
    make_envs: Callable[[Sequence[int]], BatchedEnv],
    seat: Seat,
    watcher: Watcher,
    stamp: Stamp,
) -> Iterator[Player]:
    with watcher.patience():
        envs = make_envs([seat.seed(stamp.generation, slot) for slot in seat.slots])
    with contextlib.closing(envs):
        yield Player(agent, envs, seat.slots, seat.policy_seed(stamp.generation), watcher)


class Actor:
    def __init__(
        self,
        agent: Agent,
        seat_player: SeatPlayer,
        seat: Seat,
        shards: Sequence[Endpoint],
        control: Endpoint,
        watcher: Watcher,
    ) -> None:
        self._agent = agent
        self._seat_player = seat_player
        self._seat = seat
        self._watcher = watcher
        self._experience = agent.config.experience
        self._tables = Tables.of(agent, len(shards))
        self._control = ControlClient(
            control, agent.published_variables, self._experience.lag_rounds, watcher
        )
        self._shards = [Connection(shard, self._tables.served, watcher) for shard in shards]
        self._homes = [self._shards[slot % len(shards)] for slot in seat.slots]
        # Free unrolls go to each shard in turn, so that any one actor can keep all learners fed.
        in_turn = itertools.islice(itertools.cycle(self._shards), seat.slots[0], None)
        is_lockstep = self._experience.schedule == "lockstep"
        self._receivers = itertools.cycle(self._homes) if is_lockstep else in_turn

    def run(self) -> None:
        """Plays until `Stopped`, and starts afresh whenever the learner has."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._control.close)
            for shard in self._shards:
                stack.callback(shard.close)
            while True:
                self._play(self._control.await_newest())

    def _play(self, first: Stamp) -> None:
        seat, generation = self._seat, first.generation
        self._control.load(generation, first.version)  # a first observation needs the statistics
        with self._seat_player(first) as player:
            stopwatch = player.stopwatch
            windows = None
            if table := self._tables.replay:
                windows = WindowWriter(self._agent, table, self._homes, self._watcher)
            # After a restart, this is the round that the learner waits for or trains on.
            round_ = self._control.await_newest().version
            while True:
                with stopwatch.timing("waiting"):
                    version = self._await_version(generation, round_)
                if version is None:
                    return
                with stopwatch.timing("weights"):
                    stamp = self._control.load(generation, version)
                self._play_round(player, windows, stamp, round_)
                round_ += 1
                if stopwatch.lap_seconds > _REPORT_SECONDS:
                    self._control.report(actor=seat.index, time_shares=stopwatch.lap())

    def _await_version(self, generation: int, round_: int) -> int | None:
        """Gives the version to play this round with, or None if the learner has restarted."""
        is_lockstep = self._experience.schedule == "lockstep"
        due = max(round_ - self._experience.lag_rounds, 0) if is_lockstep else 0
        self._flush()
        newest = self._control.await_newest(
            lambda stamp: stamp.generation != generation or stamp.version >= due
        )
        if newest.generation != generation:
            return None
        return due if is_lockstep else newest.version

    def _play_round(
        self, player: Player, windows: WindowWriter | None, stamp: Stamp, round_: int
    ) -> None:
        player.note_weights(stamp.frames)
        moves = [player.move() for _ in range(self._experience.length_steps)]
        next_move = player.look() if windows else player.peek()
        with player.stopwatch.timing("writing"):
            origins = [
                Origin(stamp.generation, round_, slot, self._seat.index, stamp.version)
                for slot in self._seat.slots
            ]
            statistics = player.take_statistics()
            if windows:
                windows.write(moves)
                self._flush()  # the learner may sample them as soon as it has the unrolls
                unrolls = pack_bare([*moves, next_move], origins, statistics)
            else:
                unrolls = pack([*moves, next_move], origins, self._agent.spec, statistics)
            for unroll in unrolls:
                next(self._receivers).write(self._tables.queue, unroll)

    def _flush(self) -> None:
        for shard in self._shards:
            shard.flush()
