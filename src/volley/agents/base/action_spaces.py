"""Which action spaces each family of agents takes."""

import tree

from volley.common.errors import InputError
from volley.envs.masks import choice_counts
from volley.envs.specs import Nest
from volley.rl.core import actions

_MAX_CHOICES = 65_536  # of all discrete parts together
_MAX_COMBINATIONS = 1024  # each has its own output in a Q-network


def check_for_policy(agent: str, spec: Nest) -> None:
    if not _suits_policy(spec):
        raise _error(agent, f"an action with 1 to {_MAX_CHOICES:,} choices and numbers", spec)


def check_for_q_values(agent: str, spec: Nest) -> None:
    if not _suits_q_values(spec):
        also = f" It also takes discrete parts with up to {_MAX_COMBINATIONS:,} combinations."
        raise _error(agent, "one Discrete action", spec, also)


def check_for_squashing(agent: str, spec: Nest) -> None:
    if not _is_all_continuous(spec):
        raise _error(agent, "one Box of floats", spec, " It also takes a Tuple or Dict of those.")
    for leaf in tree.flatten(spec):
        if not leaf.is_bounded.all():
            raise InputError(
                f"{agent} squashes actions into their bounds, but those are {leaf.minimum} "
                f"to {leaf.maximum}. Give the action space finite bounds, or use ppo"
            )


def _suits_policy(spec: Nest) -> bool:
    is_small = sum(choice_counts(spec)) <= _MAX_CHOICES or actions.is_discrete(spec)
    return is_small and actions.width(spec) > 0


def _suits_q_values(spec: Nest) -> bool:
    is_small = actions.combinations(spec) <= _MAX_COMBINATIONS or actions.is_discrete(spec)
    return is_small and actions.width(spec) > 0 and not actions.continuous_width(spec)


def _is_all_continuous(spec: Nest) -> bool:
    return actions.width(spec) > 0 and not choice_counts(spec)


def _error(agent: str, needed: str, spec: Nest, also: str = "") -> InputError:
    is_bounded = all(leaf.is_bounded.all() for leaf in tree.flatten(spec))
    families = {
        "ppo, impala, bc": _suits_policy(spec),
        "pqn, dqn, rainbow, qr_dqn, apex, der, r2d2": _suits_q_values(spec),
        "sac": _is_all_continuous(spec) and is_bounded,
    }
    able = ", ".join(names for names, can in families.items() if can) or "none"
    return InputError(
        f"{agent} needs {needed}, but the action is {tree.map_structure(str, spec)}.{also} "
        f"Agents that take this action: {able}"
    )
