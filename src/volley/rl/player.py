"""An agent at the controls of a batch of environments."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.base import TimeStep
from volley.envs.specs import ArraySpec, Nest
from volley.envs.statistics import Statistics
from volley.rl.agent import ActContext, Agent
from volley.rl.graphs import Traced
from volley.rl.step import Step
from volley.rl.watch import Stopwatch, Watcher


class Move(NamedTuple):
    """A step, with the recurrent state before it and its episode's score up to it."""

    step: Step
    state: Nest
    episode_return: Any
    episode_steps: Any


class Playable(Protocol):
    size: int

    def reset(self) -> TimeStep: ...

    def step(self, action: Nest) -> TimeStep: ...

    def take_statistics(self) -> Statistics: ...

    def load_statistics(self, statistics: Statistics, freezes: bool) -> None: ...


def step_spec(agent: Agent) -> tuple[Step, Nest]:
    """Gives the specs of one step and one recurrent state, by letting the agent act once."""
    flag = ArraySpec((), bool)
    shown = Step(agent.spec.observation, (), ArraySpec((), np.float32), flag, flag, flag, flag, ())
    context = ActContext(tf.zeros([2], tf.int64), tf.zeros([], tf.int64), tf.range(1), False)
    blank = tree.map_structure(tf.constant, specs.zeros(specs.with_leading(shown, 1)))
    answer = agent.act(blank, agent.initial_state(1), context)
    action, extras, state = specs.spec_of(tree.map_structure(lambda x: x.numpy()[0], answer))
    specs.check(agent.spec.action, action, "the agent's action does not fit the environment")
    return shown._replace(action=action, extras=extras), state


class Player:
    def __init__(
        self,
        agent: Agent,
        envs: Playable,
        slots: Sequence[int],
        seed: int,
        watcher: Watcher,
        is_evaluation: bool = False,
        frames: int = 0,
    ) -> None:
        def act(step: Step, state: Nest, seed: tf.Tensor, frames: tf.Tensor) -> Nest:
            context = ActContext(seed, frames, tf.constant(list(slots)), is_evaluation)
            return agent.act(step, state, context)

        self._act: Callable[..., Nest] = Traced(act, watcher)
        self._envs = envs
        self._statistics = agent.env_statistics
        self._is_evaluation = is_evaluation
        self._watcher = watcher
        self._seed = seed
        self._decisions = 0
        self.stopwatch = Stopwatch()
        self._state = agent.initial_state(envs.size)
        self.note_weights(frames)
        with watcher.patience():
            self.shown = envs.reset()

    def note_weights(self, frames: int) -> None:
        """Call it when the agent has new weights, with the frames that they were trained on."""
        self._frames = frames
        self._envs.load_statistics(self._statistics.read(), freezes=self._is_evaluation)

    def take_statistics(self) -> Statistics:
        return self._envs.take_statistics()

    def move(self) -> Move:
        """Answers what the environments show, and plays that answer."""
        move, self._state = self._decide()
        with self.stopwatch.timing("environment"):
            self.shown = self._envs.step(move.step.action)
        self._watcher.pulse()
        return move

    def peek(self) -> Move:
        """Answers what the environments show, but plays nothing and remembers nothing."""
        return self._decide()[0]

    def look(self) -> Move:
        """Gives what the environments show, with no answer."""
        shown = self.shown
        return Move(Step.unanswered(shown), self._state, shown.episode_return, shown.episode_steps)

    def _decide(self) -> tuple[Move, Nest]:
        with self.stopwatch.timing("inference"):
            self._decisions += 1
            move = self.look()
            seed = np.array([self._seed, self._decisions], np.int64)
            action, extras, state = self._act(move.step, move.state, seed, np.int64(self._frames))
            action, extras = tree.map_structure(lambda x: x.numpy(), (action, extras))
        return move._replace(step=move.step._replace(action=action, extras=extras)), state
