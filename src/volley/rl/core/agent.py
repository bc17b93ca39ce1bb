"""The interface between an algorithm and the loops that run it."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.envs.statistics import Moments, Statistics
from volley.envs.step import BARE_STEP_SPEC, Step
from volley.rl.core.batch import Batch
from volley.rl.core.experience import Experience
from volley.rl.core.scheduled import ScheduledSettings

Metrics = dict[str, tf.Tensor]
Variables = dict[str, tf.Variable]
Presets = Mapping[str, Mapping[str, Any]]
Precision = Literal["float32", "bfloat16"]


@dataclasses.dataclass(frozen=True)
class Compute:
    """How a network should use the hardware that it is on."""

    precision: Precision = "float32"
    # A large batch of images is split into this many parts, which threads process in parallel.
    pieces: int = 1


DEFAULT_COMPUTE = Compute()
PRIORITY = "priority"


class ActContext(NamedTuple):
    seed: tf.Tensor  # [2], for stateless random operations. The second number counts the calls
    frames: tf.Tensor  # the run's count when these weights were published
    slot: tf.Tensor  # [B], each environment's number in the whole run
    is_evaluation: bool

    def held_seed(self, steps: int) -> tf.Tensor:
        """Gives one seed for so many calls in a row. An unroll's bootstrap row is a call too."""
        return self.seed // [1, steps]


class UpdateContext(NamedTuple):
    progress: tf.Tensor  # the share of the frame budget that is used, from 0 to 1
    seed: tf.Tensor  # [2], new at every update


@dataclasses.dataclass(frozen=True)
class AgentConfig(abc.ABC):
    """An agent's hyperparameters."""

    name: str
    needs_dataset: ClassVar[bool] = False  # it has nothing to learn from its own play

    @property
    @abc.abstractmethod
    def experience(self) -> Experience:
        """Declares what the agent learns from. Tables, writers and batches follow from it."""

    @abc.abstractmethod
    def check(self, spec: EnvSpec) -> None:
        """Raises InputError if this agent cannot play such an environment."""


class EnvStatistics:
    """The statistics of an environment's wrappers, as variables that go with the weights."""

    def __init__(self, initial: Statistics) -> None:
        self._moments = tree.map_structure(lambda x: tf.Variable(x, trainable=False), initial)
        self.variables = specs.by_path({"env_statistics": self._moments})

    def read(self) -> Statistics:
        return tree.map_structure(lambda variable: np.asarray(variable.numpy()), self._moments)

    def add(self, by_slot: Statistics) -> None:
        """Merges in the moments that each slot of a batch has brought."""
        merged = tuple(map(Moments.plus, self.read(), by_slot))
        tree.map_structure(lambda variable, value: variable.assign(value), self._moments, merged)


class Agent(abc.ABC):
    """An algorithm. Its methods are traced without AutoGraph, so they branch with `tf.cond`."""

    Config: ClassVar[type[AgentConfig]]
    # By preset: changes to the config's defaults, and further ones where there is no Atari game.
    PRESETS: ClassVar[Presets] = {"fast": {}}
    OUTSIDE_ATARI: ClassVar[Presets] = {}

    scheduled_settings = ScheduledSettings({})  # whoever builds the agent replaces it

    def __init__(self, config: Any, spec: EnvSpec, compute: Compute = DEFAULT_COMPUTE) -> None:
        self.config = config
        self.spec = spec
        self.compute = compute
        self.env_statistics = EnvStatistics(spec.statistics)

    @property
    def published_variables(self) -> Variables:
        """What is published, saved and evaluated."""
        return self.policy | self.env_statistics.variables | self.scheduled_settings.variables

    @property
    @abc.abstractmethod
    def policy(self) -> Variables:
        """All that `act` needs, by name."""

    @property
    @abc.abstractmethod
    def state(self) -> Variables:
        """All else that a resumed run needs, by name, such as the optimiser's moments."""

    def initial_state(self, batch_size: int) -> Nest:
        return ()

    @abc.abstractmethod
    def act(self, step: Step, state: Nest, context: ActContext) -> tuple[Nest, Nest, Nest]:
        """Gives the action, the extras and the next recurrent state for a [B] step."""

    def priority(self, windows: Batch) -> tf.Tensor:
        """Gives the [B] priorities with which an actor inserts windows. It has no observations."""
        return tf.ones(windows.steps.reward.shape[1])

    def prepare(self, batch: Batch) -> Batch:
        """Runs once on each sample, in which an unroll has one more row to bootstrap from."""
        return batch

    @abc.abstractmethod
    def update(self, minibatch: Batch, context: UpdateContext) -> Metrics:
        """Takes one gradient step on this replica's share of a minibatch.

        The run stops at the first of the returned scalars that is not finite. Under the key
        `PRIORITY` it may give the [B] new priorities of the minibatch's windows.
        """


def step_spec(agent: Agent) -> tuple[Step, Nest]:
    """Gives the specs of one step and one recurrent state, by letting the agent act once."""
    step = BARE_STEP_SPEC._replace(
        observation=agent.spec.observation, action_mask=agent.spec.action_mask
    )
    context = ActContext(tf.zeros([2], tf.int64), tf.zeros([], tf.int64), tf.range(1), False)
    blank = tree.map_structure(tf.constant, specs.zeros(specs.with_leading(step, 1)))
    outputs = agent.act(blank, agent.initial_state(1), context)
    action, extras, state = specs.spec_of(tree.map_structure(lambda x: x.numpy()[0], outputs))
    specs.check(agent.spec.action, action, "the agent's action does not fit the environment")
    return step._replace(action=action, extras=extras), state
