"""One step of a batch of environments. Actors, tables and losses all use this row format."""

from typing import Any, NamedTuple

from volley.envs.specs import ArraySpec, Nest

FLAGS = ("is_first", "is_last", "is_terminal", "life_lost")  # stored in this order


class Step(NamedTuple):
    """An observation, and the action that the agent chose for it.

    The reward and flags came *with* the observation, so row t's action earns row t + 1's reward.
    An episode's last observation is a row of its own, whose action is never played. A row that is
    last but not terminal was truncated. `action` and `extras` are `()` until the agent has acted.
    `action_mask` says which choices are legal for this observation, or is `()` if all always are.
    """

    observation: Nest
    action: Nest
    reward: Any
    is_first: Any
    is_last: Any
    is_terminal: Any
    life_lost: Any
    extras: Nest
    action_mask: Any = ()

    @property
    def is_filler(self) -> Any:
        """True where a dataset had no more episodes, and the row is only padding."""
        return self.is_first & self.is_last


_FLAG = ArraySpec((), bool)
# The fields that are the same in every environment and for every agent.
BARE_STEP_SPEC = Step((), (), ArraySpec((), "float32"), _FLAG, _FLAG, _FLAG, _FLAG, ())


class TimeStep(NamedTuple):
    """A [B] step, with what the episode log and a recurrent agent need beside it."""

    step: Step
    episode_return: Any  # so far; unclipped, and over all lives
    episode_steps: Any
    state: Nest = ()  # the agent's recurrent state before the step
    episode_info: Any = ()  # by slot: the numbers that came with an episode's last step

    def with_action(self, action: Nest, extras: Nest = ()) -> "TimeStep":
        return self._replace(step=self.step._replace(action=action, extras=extras))
