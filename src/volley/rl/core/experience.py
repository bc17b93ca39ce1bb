"""What an agent learns from. Tables, writers and batches follow from these declarations."""

import dataclasses
from typing import Literal

from volley.common.errors import InputError

Schedule = Literal["lockstep", "free"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experience:
    """Actors play in rounds: they load weights, play an unroll in each slot and send them."""

    slots: int  # environments, over all actors
    length_steps: int
    batch_unrolls: int  # the learner takes this many, trains, and publishes its weights
    schedule: Schedule = "free"
    lag_rounds: int = 1
    warmup_steps: int = 0  # nothing is learned from fewer

    def check_split(self, learners: int, devices: int) -> None:
        """Raises InputError unless the learners, with so many devices each, get equal shares."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unrolls(Experience):
    """On-policy: the agent learns from the unrolls themselves, which are then dropped."""

    passes: int
    minibatch_steps: int
    # True: a minibatch is single steps, as [1, minibatch_steps]. False: it is whole unrolls.
    shuffles_steps: bool

    def __post_init__(self) -> None:
        batch_steps = self.batch_unrolls * self.length_steps
        if batch_steps % self.minibatch_steps:
            raise InputError(
                f"agent.minibatch_size ({self.minibatch_steps}) must divide a batch, which is "
                f"{self.batch_unrolls} unrolls x agent.unroll_steps ({self.length_steps}) "
                f"= {batch_steps} steps"
            )
        if not self.shuffles_steps and self.minibatch_steps % self.length_steps:
            raise InputError(
                f"this agent learns from whole unrolls, so agent.minibatch_size "
                f"({self.minibatch_steps}) must be a multiple of agent.unroll_steps "
                f"({self.length_steps})"
            )

    @property
    def minibatches(self) -> int:
        return self.batch_unrolls * self.length_steps // self.minibatch_steps

    def check_split(self, learners: int, devices: int) -> None:
        _check_shares(self.batch_unrolls, "unrolls of a batch", learners, devices)
        if self.shuffles_steps:
            _check_shares(self.minibatch_steps, "steps of a minibatch", learners, devices)
        else:
            unrolls = self.minibatch_steps // self.length_steps
            _check_shares(unrolls, "unrolls of a minibatch", learners, devices)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Windows(Experience):
    """The agent learns from a replay buffer of overlapping windows: transitions or sequences.

    A window is consecutive rows of one slot. It may span the end of an episode, so it is never
    padded. The unrolls carry only what the counters need, and set the learner's pace.
    """

    rows: int
    stride_steps: int  # between the starts of a slot's windows
    skips_last_rows: bool  # no transition starts at an episode's last row
    capacity_steps: int
    samples_per_insert: float
    minibatch_windows: int
    updates_per_call: int
    priority_exponent: float  # 0 is uniform sampling
    importance_exponents: tuple[float, float]  # at the start and the end of the budget

    def __post_init__(self) -> None:
        if self.warmup_steps > self.capacity_steps:
            raise InputError(
                f"agent.replay_steps ({self.capacity_steps}) is less than agent.warmup_steps "
                f"({self.warmup_steps}), so learning would never start"
            )
        if self.capacity_windows < self.minibatch_windows:
            raise InputError(
                f"agent.replay_steps ({self.capacity_steps}) holds {self.capacity_windows} "
                f"samples, fewer than agent.minibatch_size ({self.minibatch_windows})"
            )

    def check_split(self, learners: int, devices: int) -> None:
        _check_shares(self.minibatch_windows, "samples of a minibatch", learners, devices)
        _check_shares(self.slots, "environments", learners)

    @property
    def call_windows(self) -> int:
        return self.minibatch_windows * self.updates_per_call

    @property
    def capacity_windows(self) -> int:
        return self.capacity_steps // self.stride_steps

    @property
    def warmup_windows(self) -> int:
        return max(self.warmup_steps // self.stride_steps, 1)

    @property
    def is_prioritized(self) -> bool:
        return self.priority_exponent > 0


def _check_shares(count: int, things: str, learners: int, devices: int = 1) -> None:
    if count % (learners * devices):
        sharers = f"learner.count ({learners})"
        if devices > 1:
            sharers += f" x learner.device_count ({devices}) = {learners * devices}"
        raise InputError(
            f"{sharers} must divide the {count} {things}; change that, or agent.envs and "
            "agent.minibatch_size"
        )
