"""Steps a batch of environments with an agent's actions."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from volley.common import nests
from volley.envs import masks
from volley.envs.base import BatchedEnv
from volley.envs.specs import Nest
from volley.envs.step import Step, TimeStep
from volley.rl.core.agent import ActContext, Agent
from volley.rl.core.graphs import Traced
from volley.rl.core.monitor import Monitor, Stopwatch


class RolloutWorker:
    """`latest` is the time step that the environments gave last. It has no action yet."""

    def __init__(
        self,
        agent: Agent,
        envs: BatchedEnv,
        slots: Sequence[int],
        seed: int,
        monitor: Monitor,
        is_evaluation: bool = False,
        frames: int = 0,
        xla: bool = False,
    ) -> None:
        def act(step: Step, state: Nest, seed: tf.Tensor, frames: tf.Tensor) -> Nest:
            seed = tf.cast(seed, tf.int32) if xla else seed  # XLA's categorical takes no other
            context = ActContext(seed, frames, tf.constant(list(slots)), is_evaluation)
            return agent.act(step, state, context)

        self._policy = Traced(act, monitor, xla)
        self.envs = envs
        self._statistics = agent.env_statistics
        self._is_evaluation = is_evaluation
        self._monitor = monitor
        self._seed = seed
        self._calls = 0
        self._replacements: np.random.Generator | None = None
        self.stopwatch = Stopwatch()
        state = agent.initial_state(envs.size)
        self.on_new_weights(frames)
        with monitor.grace_period():
            self.latest = envs.reset()._replace(state=state)

    def on_new_weights(self, frames: int) -> None:
        """Call it when the agent has new weights, with the frames that they were trained on."""
        self._frames = frames
        self.envs.load_statistics(self._statistics.read(), freezes=self._is_evaluation)

    def step(self) -> TimeStep:
        """Chooses an action and plays it. Gives the time step with that action."""
        timestep, state = self._act()
        self._step_envs(self._legal_action(timestep.step), state)
        return timestep

    def peek(self) -> TimeStep:
        """Chooses an action, but neither plays it nor advances the recurrent state."""
        return self._act()[0]

    def play(self) -> Iterator[TimeStep]:
        """Yields each time step before its action is played, so that it can be rendered."""
        while True:
            timestep, state = self._act()
            timestep = timestep.with_action(self._legal_action(timestep.step), timestep.step.extras)
            yield timestep
            self._step_envs(timestep.step.action, state)

    def _act(self) -> tuple[TimeStep, Nest]:
        with self.stopwatch.timing("inference"):
            self._calls += 1
            seed = np.array([self._seed, self._calls], np.int64)
            action, extras, state = self._policy(
                self.latest.step, self.latest.state, seed, np.int64(self._frames)
            )
            action, extras = nests.map_structure(lambda x: x.numpy(), (action, extras))
        return self.latest.with_action(action, extras), state

    def _legal_action(self, step: Step) -> Nest:
        """An agent that ignores the mask learns as if the environment replaced its action."""
        spec, mask = self.envs.spec.action, step.action_mask
        if isinstance(mask, tuple) or masks.is_legal(spec, mask, step.action).all():
            return step.action
        if self._replacements is None:
            self._replacements = np.random.default_rng(self._seed)
            self._monitor.say(
                "Warning: the agent chose an action that info['action_mask'] forbids, so a random "
                "legal one is played each time. Have it follow `step.action_mask`, or set "
                "env.mask_actions=false."
            )
        return masks.made_legal(spec, mask, step.action, self._replacements)

    def _step_envs(self, action: Nest, state: Nest) -> None:
        with self.stopwatch.timing("environment"):
            self.latest = self.envs.step(action)._replace(state=state)
        self._monitor.heartbeat()
