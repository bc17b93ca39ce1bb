"""The settings that agents share, and the table in which an agent changes their defaults."""

import dataclasses
from typing import Any

from volley.common.settings import setting
from volley.envs.base import EnvSpec
from volley.rl.core.agent import AgentConfig
from volley.rl.core.experience import Schedule, Unrolls, Windows
from volley.rl.networks.encoder import EncoderConfig
from volley.rl.optimizers.optimizer import OptimizerName


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Every value in which a built-in agent differs from the defaults that its `Config` declares.

    Of the sections that apply to a run, a later one overrides an earlier one. Assigning the table
    in a class gives that class the `PRESETS` and `OUTSIDE_ATARI` that users copy or replace.
    """

    # These two count as defaults of the `Config`, so a subclass with its own presets keeps them.
    every_preset: dict[str, Any] = dataclasses.field(default_factory=dict)
    fast_on_atari: dict[str, Any] = dataclasses.field(default_factory=dict)

    fast: dict[str, Any] = dataclasses.field(default_factory=dict)
    fast_outside_atari: dict[str, Any] = dataclasses.field(default_factory=dict)
    published: dict[str, Any]

    def __set_name__(self, agent: Any, name: str) -> None:
        agent.PRESETS = {"fast": self.fast, "published": self.published}
        if self.fast_outside_atari:
            agent.OUTSIDE_ATARI = {"fast": self.fast_outside_atari}
        if self.every_preset or self.fast_on_atari:
            vars(agent)["Config"].HYPERPARAMETERS = self


@dataclasses.dataclass(frozen=True)
class NetworkConfig(AgentConfig, EncoderConfig):
    envs: int = setting(16, 1, 65_536)
    unroll_steps: int = setting(64, 1, 65_536)
    minibatch_size: int = setting(256, 1)
    discount: float = setting(0.99, 0, 1)

    optimizer: OptimizerName = "soap"
    learning_rate: float = setting(1e-3, 0, 1e6)
    rate_decay_power: float = setting(1.0, 0, 100)
    final_rate_share: float = setting(0.1, 0, 1)
    warmup_updates: int = setting(30, 0)
    adam_beta1: float = setting(0.9, 0, 0.99999)
    adam_beta2: float = setting(0.99, 0, 0.99999)
    adam_epsilon: float = setting(1e-8, 1e-30, 1)
    adam_weight_decay: float = setting(0.0, 0, 1e3)
    max_gradient_norm: float = setting(0.5, 1e-9, 1e9)
    average_updates: int = setting(1, 1, 100_000)

    reset_updates: int = setting(0, 0)
    reset_kept_share: float = setting(0.5, 0, 1)
    reset_budget_share: float = setting(0.85, 0, 1)

    def check(self, spec: EnvSpec) -> None:
        self.check_observation(spec)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValueConfig:
    """The settings of every agent that learns values."""

    scale_rewards: bool = False

    @property
    def has_reward_scale(self) -> bool:
        return self.scale_rewards


@dataclasses.dataclass(frozen=True)
class UnrollConfig(NetworkConfig):
    """The settings of an on-policy agent, which trains on fresh unrolls and then drops them."""

    epochs: int = setting(3, 1, 1000)
    schedule: Schedule = "lockstep"
    lag_rounds: int = setting(1, 0, 8)

    @property
    def experience(self) -> Unrolls:
        return self.unrolls(self.envs, shuffles_steps=True)

    def unrolls(self, batch_unrolls: int, shuffles_steps: bool) -> Unrolls:
        return Unrolls(
            slots=self.envs,
            length_steps=self.unroll_steps,
            batch_unrolls=batch_unrolls,
            passes=self.epochs,
            minibatch_steps=self.minibatch_size,
            shuffles_steps=shuffles_steps,
            schedule=self.schedule,
            lag_rounds=self.lag_rounds,
        )


@dataclasses.dataclass(frozen=True)
class ReplayConfig(NetworkConfig):
    """The settings of an off-policy agent, which samples from a replay buffer."""

    return_steps: int = setting(1, 1, 100)
    replay_steps: int = setting(100_000, 1, 10**10)
    warmup_steps: int = setting(5000, 0, 10**10)
    samples_per_insert: float = setting(2.0, 1e-3, 1e6)
    updates_per_call: int = setting(1, 1, 1024)
    priority_exponent: float = setting(0.0, 0, 4)
    importance_exponent: float = setting(0.4, 0, 1)
    final_importance_exponent: float | None = setting(1.0, 0, 1)  # with None, the first stays

    @property
    def experience(self) -> Windows:
        return self.windows(rows=self.return_steps + 1, stride_steps=1, are_transitions=True)

    def windows(self, rows: int, stride_steps: int, are_transitions: bool) -> Windows:
        first, last = self.importance_exponent, self.final_importance_exponent
        return Windows(
            slots=self.envs,
            length_steps=self.unroll_steps,
            batch_unrolls=self.envs,
            rows=rows,
            stride_steps=stride_steps,
            skips_last_rows=are_transitions,
            capacity_steps=self.replay_steps,
            warmup_steps=self.warmup_steps,
            samples_per_insert=self.samples_per_insert,
            minibatch_windows=self.minibatch_size,
            updates_per_call=self.updates_per_call,
            priority_exponent=self.priority_exponent,
            importance_exponents=(first, first if last is None else last),
        )
