"""What agents that learn values share: a unit for rewards, in which their networks compute."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from volley.agents.base.network_agent import NetworkAgent
from volley.envs.base import EnvSpec
from volley.envs.specs import Nest
from volley.rl.core.agent import PLAIN, Compute, Metrics, Variables
from volley.rl.core.step import Batch, Step
from volley.rl.core.variables import named_variables
from volley.rl.networks.last_action import with_inputs
from volley.rl.networks.reward_scale import RewardScale

_UNIT = "reward_unit"  # the extra that says which unit the actor had


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValueConfig:
    scale_rewards: bool = False

    @property
    def has_reward_scale(self) -> bool:
        return self.scale_rewards


class ValueAgent(NetworkAgent):
    """`act` gives values in the environment's units, and `prepare` takes a batch to the agent's."""

    VALUE_HEADS: ClassVar[tuple[str, ...]]  # the last layers of all that gives values
    VALUE_EXTRAS: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: Any, spec: EnvSpec, compute: Compute = PLAIN) -> None:
        self._reward_scale = RewardScale() if config.has_reward_scale else None
        super().__init__(config, spec, compute)

    @property
    def policy(self) -> Variables:
        return super().policy | named_variables(self._reward_scale, "reward_scale")

    @property
    def reward_unit(self) -> tf.Tensor | float:
        return self._reward_scale() if self._reward_scale else 1.0

    def prepare(self, batch: Batch) -> Batch:
        if self._reward_scale:
            before = self._reward_scale()
            self._reward_scale.update(batch.steps)
            # The unit only falls when it is set anew. Values in the old one meant little.
            self.shrink_values(tf.minimum(before / self._reward_scale(), 1.0))
        steps = self.scaled(batch.steps)
        state = with_inputs(batch.state, steps, self.spec.action)
        return super().prepare(batch._replace(steps=steps, state=state))

    def shrink_values(self, factor: tf.Tensor) -> None:
        """Keeps what was learned when the unit grows, as PopArt does (van Hasselt et al., 2016)."""
        for name, variable in (self.policy | self.state).items():
            *owners, kind = name.split("/")
            if kind in ("kernel", "bias") and set(owners) & set(self.VALUE_HEADS):
                variable.assign(variable * factor)

    def multiply_values(self, values: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        """Multiplies the returns that these values stand for."""
        return values * factor

    def in_env_units(self, values: tf.Tensor) -> tf.Tensor:
        return self.multiply_values(values, self._reward_scale()) if self._reward_scale else values

    def with_unit(self, extras: Metrics, step: Step) -> Metrics:
        if not self._reward_scale:
            return extras
        return extras | {_UNIT: tf.broadcast_to(self._reward_scale(), tf.shape(step.is_first))}

    def scaled(self, steps: Step) -> Step:
        """Gives the rewards, and the values among the extras, in the agent's unit."""
        if not self._reward_scale:
            return steps
        unit, extras = self._reward_scale(), steps.extras
        if _UNIT in extras:
            # What an actor estimated before the unit was set is noise, and must not be magnified.
            factor = 1 / tf.maximum(extras[_UNIT], unit)
            extras = extras | {
                name: self.multiply_values(extras[name], factor) for name in self.VALUE_EXTRAS
            }
        return steps._replace(reward=steps.reward / unit, extras=extras)

    def state_for(self, step: Step, state: Nest) -> Nest:
        """Gives the state with which the network answers a [B] step."""
        return with_inputs(state, self.scaled(step), self.spec.action)
