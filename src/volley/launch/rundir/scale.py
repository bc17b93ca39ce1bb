"""Puts the scores of several environments on one scale, so that they can be pooled."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from volley.envs.scores import baselines


class Scale(NamedTuple):
    name: Literal["raw", "human-normalised", "min-max normalised"]
    bounds: Mapping[str, tuple[float, float]]  # by environment, the scores that become 0 and 1

    def apply(self, env: str, scores: Any) -> Any:
        low, high = self.bounds[env]
        return (scores - low) / ((high - low) or 1)


def human_scale() -> Scale:
    return Scale("human-normalised", baselines())


def scale_for(scores: Mapping[str, Sequence[float]]) -> Scale:
    """`scores` has all that is to be compared, by environment."""
    if len(scores) == 1:
        return Scale("raw", dict.fromkeys(scores, (0, 1)))
    if scores.keys() <= baselines().keys():
        return human_scale()
    bounds = {env: (min(each, default=0), max(each, default=0)) for env, each in scores.items()}
    return Scale("min-max normalised", bounds)
