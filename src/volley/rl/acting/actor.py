"""The actor loop: load weights, play an unroll in every slot, write them, and again."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from volley.common import seeds
from volley.envs.base import BatchedEnv
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.layout import Tables
from volley.rl.replay.windows import WindowWriter
from volley.rl.tables.client import TableClient
from volley.rl.tables.control import ControlClient, WeightsVersion
from volley.rl.tables.unrolls import Origin, pack, pack_bare

_REPORT_SECONDS = 2.0


@dataclasses.dataclass(frozen=True)
class ActorPlacement:
    """An actor's place in the run."""

    index: int
    slots: range
    run_seed: int
    restarts: int

    def seed(self, generation: int, *path: int) -> int:
        return seeds.derive(self.run_seed, seeds.Stream.TRAINING, generation, self.restarts, *path)

    def policy_seed(self, generation: int) -> int:
        return self.seed(generation, self.slots[0], 0)


# Gives the rollout worker for these weights' generation, and closes its environments afterwards.
MakeWorker = Callable[[WeightsVersion], contextlib.AbstractContextManager[RolloutWorker]]


@contextlib.contextmanager
def playing(
    agent: Agent,
    make_envs: Callable[[Sequence[int]], BatchedEnv],
    placement: ActorPlacement,
    monitor: Monitor,
    version: WeightsVersion,
) -> Iterator[RolloutWorker]:
    with monitor.patience():
        envs = make_envs([placement.seed(version.generation, slot) for slot in placement.slots])
    with contextlib.closing(envs):
        yield RolloutWorker(
            agent, envs, placement.slots, placement.policy_seed(version.generation), monitor
        )


class Actor:
    def __init__(
        self,
        agent: Agent,
        make_worker: MakeWorker,
        placement: ActorPlacement,
        shards: Sequence[Endpoint],
        control: Endpoint,
        monitor: Monitor,
    ) -> None:
        self._agent = agent
        self._make_worker = make_worker
        self._placement = placement
        self._monitor = monitor
        self._experience = agent.config.experience
        self._tables = Tables.of(agent, len(shards))
        self._control = ControlClient(
            control, agent.published_variables, self._experience.lag_rounds, monitor
        )
        self._shards = [TableClient(shard, self._tables.served, monitor) for shard in shards]
        self._homes = [self._shards[slot % len(shards)] for slot in placement.slots]
        # Free unrolls go to each shard in turn, so that any one actor can keep all learners fed.
        in_turn = itertools.islice(itertools.cycle(self._shards), placement.slots[0], None)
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

    def _play(self, first: WeightsVersion) -> None:
        placement, generation = self._placement, first.generation
        self._control.load(generation, first.version)  # a first observation needs the statistics
        with self._make_worker(first) as worker:
            stopwatch = worker.stopwatch
            windows = None
            if table := self._tables.replay:
                windows = WindowWriter(self._agent, table, self._homes, self._monitor)
            # After a restart, this is the round that the learner waits for or trains on.
            round_ = self._control.await_newest().version
            while True:
                with stopwatch.timing("waiting"):
                    version = self._await_version(generation, round_)
                if version is None:
                    return
                with stopwatch.timing("weights"):
                    loaded = self._control.load(generation, version)
                self._play_round(worker, windows, loaded, round_)
                round_ += 1
                if stopwatch.lap_seconds > _REPORT_SECONDS:
                    self._control.report(actor=placement.index, time_shares=stopwatch.lap())

    def _await_version(self, generation: int, round_: int) -> int | None:
        """Gives the version to play this round with, or None if the learner has restarted."""
        is_lockstep = self._experience.schedule == "lockstep"
        due = max(round_ - self._experience.lag_rounds, 0) if is_lockstep else 0
        self._flush()
        newest = self._control.await_newest(
            lambda newest: newest.generation != generation or newest.version >= due
        )
        if newest.generation != generation:
            return None
        return due if is_lockstep else newest.version

    def _play_round(
        self,
        worker: RolloutWorker,
        windows: WindowWriter | None,
        version: WeightsVersion,
        round_: int,
    ) -> None:
        worker.note_weights(version.frames)
        decisions = [worker.step() for _ in range(self._experience.length_steps)]
        next_decision = worker.look() if windows else worker.peek()
        with worker.stopwatch.timing("writing"):
            origins = [
                Origin(version.generation, round_, slot, self._placement.index, version.version)
                for slot in self._placement.slots
            ]
            statistics = worker.take_statistics()
            if windows:
                windows.write(decisions)
                self._flush()  # the learner may sample them as soon as it has the unrolls
                unrolls = pack_bare([*decisions, next_decision], origins, statistics)
            else:
                unrolls = pack([*decisions, next_decision], origins, self._agent.spec, statistics)
            for unroll in unrolls:
                next(self._receivers).write(self._tables.queue, unroll)

    def _flush(self) -> None:
        for shard in self._shards:
            shard.flush()
