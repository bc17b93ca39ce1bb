"""An agent at the controls of a batch of environments."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
import tree

from volley.envs.base import TimeStep
from volley.envs.specs import Nest
from volley.envs.statistics import Statistics
from volley.rl.core.agent import ActContext, Agent
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor, Stopwatch
from volley.rl.core.step import Decision, Step


class Playable(Protocol):
    size: int

    def reset(self) -> TimeStep: ...

    def step(self, action: Nest) -> TimeStep: ...

    def take_statistics(self) -> Statistics: ...

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None: ...


class RolloutWorker:
    def __init__(
        self,
        agent: Agent,
        envs: Playable,
        slots: Sequence[int],
        seed: int,
        monitor: Monitor,
        is_evaluation: bool = False,
        frames: int = 0,
    ) -> None:
        def act(step: Step, state: Nest, seed: tf.Tensor, frames: tf.Tensor) -> Nest:
            context = ActContext(seed, frames, tf.constant(list(slots)), is_evaluation)
            return agent.act(step, state, context)

        self._act: Callable[..., Nest] = Traced(act, monitor)
        self._envs = envs
        self._statistics = agent.env_statistics
        self._is_evaluation = is_evaluation
        self._monitor = monitor
        self._seed = seed
        self._calls = 0
        self.stopwatch = Stopwatch()
        self._state = agent.initial_state(envs.size)
        self.note_weights(frames)
        with monitor.patience():
            self.shown = envs.reset()

    def note_weights(self, frames: int) -> None:
        """Call it when the agent has new weights, with the frames that they were trained on."""
        self._frames = frames
        self._envs.load_statistics(self._statistics.read(), freezes=self._is_evaluation)

    def take_statistics(self) -> Statistics:
        return self._envs.take_statistics()

    def step(self) -> Decision:
        """Answers what the environments show, and plays that answer."""
        decision, self._state = self._decide()
        with self.stopwatch.timing("environment"):
            self.shown = self._envs.step(decision.step.action)
        self._monitor.heartbeat()
        return decision

    def peek(self) -> Decision:
        """Answers what the environments show, but plays nothing and remembers nothing."""
        return self._decide()[0]

    def look(self) -> Decision:
        """Gives what the environments show, with no answer."""
        shown = self.shown
        return Decision(
            Step.unanswered(shown), self._state, shown.episode_return, shown.episode_steps
        )

    def _decide(self) -> tuple[Decision, Nest]:
        with self.stopwatch.timing("inference"):
            self._calls += 1
            decision = self.look()
            seed = np.array([self._seed, self._calls], np.int64)
            action, extras, state = self._act(
                decision.step, decision.state, seed, np.int64(self._frames)
            )
            action, extras = tree.map_structure(lambda x: x.numpy(), (action, extras))
        return decision._replace(step=decision.step._replace(action=action, extras=extras)), state
