"""The loop of an actor or an inference group: load weights, play unrolls and write them."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from volley.common import seeds
from volley.envs.base import BatchedEnv
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent
from volley.rl.core.experience import Windows
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.replay.windows import window_table
from volley.rl.replay.writer import WindowWriter
from volley.rl.tables import engines
from volley.rl.tables.control import ControlClient, ControlServer, WeightsVersion
from volley.rl.tables.unroll_queue import UnrollWriter
from volley.rl.tables.unrolls import Origin, unroll_table, with_newest_screen

_REPORT_SECONDS = 2.0

# It is called once in each generation, with the first weights that the actor sees of it.
MakeEnvs = Callable[[WeightsVersion], BatchedEnv]


@dataclasses.dataclass(frozen=True)
class ActorPlacement:
    """The place in the run of an actor, or of an inference group with its actors' slots."""

    index: int
    slots: range
    run_seed: int
    restarts: int
    actors: Sequence[int] = ()  # of an inference group: who plays each slot

    def env_seeds(self, generation: int, rows: slice = slice(None), resets: int = 0) -> list[int]:
        """`resets` counts how often a group has had these rows' environments made before."""
        again = [resets] if resets else []
        return [self._seed(generation, slot, *again) for slot in self.slots[rows]]

    def policy_seed(self, generation: int) -> int:
        return self._seed(generation, self.slots[0], 0)

    def _seed(self, generation: int, *path: int) -> int:
        return seeds.derive(self.run_seed, seeds.Stream.TRAINING, generation, self.restarts, *path)


class Actor:
    def __init__(
        self,
        agent: Agent,
        make_envs: MakeEnvs,
        placement: ActorPlacement,
        shards: Sequence[Endpoint],
        control: Endpoint,
        monitor: Monitor,
        worker_class: Callable[..., RolloutWorker] = RolloutWorker,
        control_server: ControlServer | None = None,
    ) -> None:
        self._agent, self._placement, self._monitor = agent, placement, monitor
        self._make_envs, self._worker_class = make_envs, worker_class
        self._experience = agent.config.experience
        queue = unroll_table(agent, len(shards))
        has_replay = isinstance(self._experience, Windows)
        self._replay = window_table(agent, len(shards)) if has_replay else None
        tables = [queue, self._replay] if self._replay else [queue]
        self._control = ControlClient(control, agent, monitor, control_server)
        self._shards = [engines.connect(shard, tables, monitor) for shard in shards]
        self._unrolls = UnrollWriter(
            agent, queue, self._shards, placement.slots, drops_filler=bool(placement.actors)
        )

    def run(self) -> None:
        """Plays until `Stopped`, and starts afresh whenever the learner has."""
        with contextlib.ExitStack() as stack:
            stack.callback(self._control.close)
            for shard in self._shards:
                stack.callback(shard.close)
            while True:
                first = self._control.await_newest()
                # The first observation needs the statistics that come with the weights.
                self._control.load(first.generation, first.version)
                with self._monitor.grace_period():
                    envs = self._make_envs(first)
                with contextlib.closing(envs):
                    self._play_generation(envs, first.generation)

    def _play_generation(self, envs: BatchedEnv, generation: int) -> None:
        slots, seed = self._placement.slots, self._placement.policy_seed(generation)
        worker = self._worker_class(self._agent, envs, slots, seed, self._monitor)
        stopwatch, windows = worker.stopwatch, None
        if self._replay:
            windows = WindowWriter(self._agent, self._replay, self._shards, slots, self._monitor)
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
                role = "inference" if self._placement.actors else "actor"
                self._control.report(role=role, time_shares=stopwatch.lap())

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
        worker.on_new_weights(version.frames)
        timesteps = [worker.step()]
        for _ in range(self._experience.length_steps - 1):
            timesteps.append(with_newest_screen(worker.step(), self._agent.spec))
        last = worker.latest if windows else worker.peek()  # only a loss bootstraps from it
        with worker.stopwatch.timing("writing"):
            if windows:
                windows.write(timesteps)
                self._flush()  # the learner may sample them as soon as it has the unrolls
            slots = self._placement.slots
            actors = self._placement.actors or [self._placement.index] * len(slots)
            origins = [
                Origin(version.generation, round_, slot, actor, version.version)
                for slot, actor in zip(slots, actors, strict=True)
            ]
            self._unrolls.write([*timesteps, last], origins, worker.envs.take_statistics())

    def _flush(self) -> None:
        for shard in self._shards:
            shard.flush()
