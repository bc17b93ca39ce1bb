"""For offline training: recorded episodes in the place of an actor's environments."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tree

from volley.envs import specs
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.specs import Nest
from volley.envs.statistics import Statistics
from volley.envs.step import BARE_STEP_SPEC, Step, TimeStep
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent, step_spec
from volley.rl.core.monitor import Monitor
from volley.rl.core.prefetch import Prefetcher
from volley.rl.data.recording import Episode, Recording
from volley.rl.networks.last_action import with_last_action
from volley.rl.tables.unrolls import join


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


class Playback(BatchedEnv):
    """Gives episodes as environments would, each slot taking the next one when its own ends.

    A slot that finds none left gives filler: rows that are both first and last, and so no steps.
    `action` is the recorded action for the latest step.
    """

    def __init__(
        self, episodes: Iterator[Episode], spec: EnvSpec, size: int, monitor: Monitor
    ) -> None:
        super().__init__(size)
        self.spec, self._monitor = spec, monitor
        # A stream may be silent for long, and the role must go on sending heartbeats.
        self._episodes = Prefetcher(lambda: next(episodes, None))
        self._no_statistics = specs.zeros(specs.with_leading(specs.spec_of(spec.statistics), size))
        self._slots = [self._rows() for _ in range(size)]

    def reset(self) -> TimeStep:
        return self.step(())

    def step(self, action: Nest) -> TimeStep:
        recorded = join([next(slot) for slot in self._slots], axis=0)
        self.action = recorded.step.action
        return recorded.with_action(())

    def take_statistics(self) -> Statistics:
        """Recorded observations have been normalised already."""
        return self._no_statistics

    def close(self) -> None:
        self._episodes.close(wait=False)

    def _rows(self) -> Iterator[TimeStep]:
        spec = BARE_STEP_SPEC._replace(observation=self.spec.observation, action=self.spec.action)
        filler = specs.zeros(spec)._replace(is_first=np.True_, is_last=np.True_)
        if self.spec.has_action_mask:
            filler = filler._replace(action_mask=np.ones(self.spec.action_mask.shape, bool))
        while episode := self._next_episode():
            steps, rows = episode.steps._replace(extras=()), len(episode.episode_return)
            whole = TimeStep(steps, episode.episode_return, np.arange(rows))
            leaves = tree.flatten(whole)
            for row in range(rows if rows > 1 else 0):  # a lone row would pass for filler
                yield tree.unflatten_as(whole, [leaf[row] for leaf in leaves])
            # Windows reach into the filler, whose zeros would spoil the inputs' statistics.
            last = tree.map_structure(lambda leaf: leaf[-1], steps.observation)
            filler = filler._replace(observation=last)
        yield from itertools.repeat(TimeStep(filler, np.float64(0), np.int64(0)))

    def _next_episode(self) -> Episode | None:
        while not self._episodes.is_ready():
            self._monitor.heartbeat()
        return self._episodes.take()


class PlaybackWorker(RolloutWorker):
    """Takes the recorded actions. The agent only adds its extras and its recurrent state."""

    envs: Playback

    def __init__(
        self, agent: Agent, playback: Playback, slots: Sequence[int], seed: int, monitor: Monitor
    ) -> None:
        super().__init__(agent, playback, slots, seed, monitor)
        step, state = step_spec(agent)
        self._needs_agent = bool(tree.flatten((step.extras, state)))

    def _legal_action(self, step: Step) -> Nest:
        return step.action

    def _act(self) -> tuple[TimeStep, Nest]:
        timestep, state = super()._act() if self._needs_agent else (self.latest, self.latest.state)
        action = self.envs.action
        return timestep.with_action(action, timestep.step.extras), with_last_action(state, action)
