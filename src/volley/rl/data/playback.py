"""The actor of an offline run, which writes recorded episodes to the tables and plays nothing."""

import concurrent.futures
import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tree

from volley.envs import specs
from volley.envs.base import EnvSpec, TimeStep
from volley.envs.specs import Nest
from volley.envs.statistics import Statistics
from volley.rl.acting.actor import ActorPlacement
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent, step_spec
from volley.rl.core.monitor import Monitor
from volley.rl.core.step import Decision
from volley.rl.data.recording import Episode, Recording
from volley.rl.networks.last_action import with_last_action
from volley.rl.tables.unrolls import join

_HEARTBEAT_SECONDS = 0.2


def share_of(
    recording: Recording, epochs: int | None, done_steps: int, reader: int, readers: int
) -> Iterator[Episode]:
    """Yields a reader's episodes, from the one in which the run's count of steps lies."""
    lengths = recording.episode_steps()
    if lengths is None:
        yield from recording.episodes()
        return
    first_epoch, steps = divmod(done_steps, int(lengths.sum()))
    first = int(np.searchsorted(np.cumsum(lengths), steps, side="right"))
    for epoch in range(first_epoch, epochs) if epochs else itertools.count(first_epoch):
        # The turns go on across epochs, so even a single episode keeps all readers busy.
        yield from recording.episodes((reader - epoch * len(lengths)) % readers, readers, first)
        first = 0


class Playback:
    """Shows episodes as environments would, each slot taking the next one when its own ends.

    A slot that finds none left shows filler: rows that are both first and last, and so no steps.
    """

    def __init__(
        self, episodes: Iterator[Episode], spec: EnvSpec, size: int, monitor: Monitor
    ) -> None:
        self.size = size
        self._episodes, self._monitor = episodes, monitor
        # A stream may be silent for long, and the role must go on showing that it lives.
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "reader")
        self._next = self._thread.submit(next, episodes, None)
        no, yes = np.array(False), np.array(True)
        reward, score, steps = (np.zeros((), kind) for kind in (np.float32, np.float64, np.int64))
        shown = TimeStep(specs.zeros(spec.observation), reward, yes, no, yes, no, score, steps)
        self._filler = shown, specs.zeros(spec.action)
        self._no_statistics = specs.zeros(specs.with_leading(specs.spec_of(spec.statistics), size))
        self._slots = [self._rows() for _ in range(size)]

    def reset(self) -> TimeStep:
        return self.step(())

    def step(self, action: Nest) -> TimeStep:
        shown, self.action = join([next(slot) for slot in self._slots], axis=0)
        return shown

    def take_statistics(self) -> Statistics:
        return self._no_statistics

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None:
        """Recorded observations have been normalised already."""

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _rows(self) -> Iterator[tuple[TimeStep, Nest]]:
        filler, no_action = self._filler
        while episode := self._take():
            steps = episode.steps
            rows = len(steps.reward)
            shown = TimeStep(
                steps.observation,
                steps.reward,
                steps.is_first,
                steps.is_terminal,
                steps.is_last & ~steps.is_terminal,
                steps.life_lost,
                episode.episode_return,
                np.arange(rows),
            )
            leaves = tree.flatten((shown, steps.action))
            for row in range(rows if rows > 1 else 0):  # a lone row would pass for filler
                yield tree.unflatten_as(self._filler, [leaf[row] for leaf in leaves])
            # Windows reach into the filler, whose zeros would spoil the inputs' statistics.
            last = tree.map_structure(lambda leaf: leaf[-1], steps.observation)
            filler = filler._replace(observation=last)
        yield from itertools.repeat((filler, no_action))

    def _take(self) -> Episode | None:
        while not concurrent.futures.wait([self._next], _HEARTBEAT_SECONDS).done:
            self._monitor.heartbeat()
        episode = self._next.result()
        self._next = self._thread.submit(next, self._episodes, None)
        return episode


class Follower(RolloutWorker):
    """Takes the recorded actions. The agent only adds its extras and its recurrent state."""

    def __init__(
        self, agent: Agent, playback: Playback, slots: Sequence[int], seed: int, monitor: Monitor
    ) -> None:
        super().__init__(agent, playback, slots, seed, monitor)
        self._playback = playback
        step, state = step_spec(agent)
        self._needs_agent = bool(tree.flatten((step.extras, state)))

    def _decide(self) -> tuple[Decision, Nest]:
        decision, state = super()._decide() if self._needs_agent else (self.look(), self._state)
        step = decision.step._replace(action=self._playback.action)
        return decision._replace(step=step), with_last_action(state, step.action)


@contextlib.contextmanager
def following(
    agent: Agent,
    episodes: Iterator[Episode],
    placement: ActorPlacement,
    generation: int,
    monitor: Monitor,
) -> Iterator[RolloutWorker]:
    with contextlib.closing(
        Playback(episodes, agent.spec, len(placement.slots), monitor)
    ) as playback:
        yield Follower(agent, playback, placement.slots, placement.policy_seed(generation), monitor)
