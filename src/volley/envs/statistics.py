"""The statistics of Gymnasium's normalising wrappers, which a policy cannot play without."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformReward
from gymnasium.wrappers.utils import RunningMeanStd

from volley.common.errors import InputError


class Moments(NamedTuple):
    count: Any
    mean: Any
    variance: Any

    @classmethod
    def of(cls, count: Any, mean: Any, variance: Any) -> "Moments":
        return cls(*(np.array(each, np.float32) for each in (count, mean, variance)))

    def plus(self, parts: "Moments") -> "Moments":
        """Pools these moments with others, which lie along a leading axis."""
        count, mean, variance = (
            np.concatenate([own[None], others], dtype=np.float64)
            for own, others in zip(self, parts, strict=True)
        )
        if not count.any():
            return self
        pooled_mean = np.average(mean, 0, count)
        about_pooled_mean = variance + np.square(mean - pooled_mean)
        return Moments.of(count.sum(), pooled_mean, np.average(about_pooled_mean, 0, count))


Statistics = tuple[Moments, ...]  # of each normalising wrapper, outermost first


def to_json(statistics: Statistics) -> list[dict[str, Any]]:
    return [{name: x.tolist() for name, x in moments._asdict().items()} for moments in statistics]


def from_json(data: Iterable[Mapping[str, Any]]) -> Statistics:
    return tuple(Moments.of(**moments) for moments in data)


def check_alike(expected: Statistics, actual: Statistics, what: str) -> None:
    wanted, found = ([list(moments.mean.shape) for moments in each] for each in (expected, actual))
    if wanted != found:
        raise InputError(
            f"{what}: expected normalising wrappers over the shapes {wanted}, got {found}"
        )


class NormalizingWrappers:
    """Reads and sets the statistics of one environment's wrappers, except frozen ones."""

    def __init__(self, env: gymnasium.Env, is_wanted: bool = True) -> None:
        found = _normalizing(env) if is_wanted else ()
        self._wrappers = [each for each in found if not _is_frozen_by_author(each)]
        self._running = list(map(_replace_running, self._wrappers))
        self.unscaled_reward: float | None = None  # of the last step, if a wrapper scales it
        if scalers := [each for each in self._wrappers if isinstance(each, NormalizeReward)]:
            # Gymnasium deep-copies its arguments, and with a bound method the whole environment.
            scalers[-1].env = TransformReward(scalers[-1].env, lambda r: self._note_reward(r))

    def take(self) -> Statistics:
        """Gives the moments of what the wrappers have seen since the last call."""
        return tuple(running.take() for running in self._running)

    def load(self, statistics: Statistics, freezes: bool) -> None:
        for wrapper, running, moments in zip(
            self._wrappers, self._running, statistics, strict=True
        ):
            if moments.count:
                running.count, running.mean, running.var = moments
                wrapper.update_running_mean = not freezes

    def _note_reward(self, reward: SupportsFloat) -> SupportsFloat:
        self.unscaled_reward = np.asarray(reward).item()
        return reward


class _Running(RunningMeanStd):
    """Replaces a wrapper's statistics, and also tracks the values since the last `take`."""

    def __init__(self, own: RunningMeanStd) -> None:
        self.count, self.mean, self.var = own.count, own.mean, own.var
        self._new = RunningMeanStd(0, own.mean.shape)

    def update(self, x: np.ndarray) -> None:
        super().update(x)
        self._new.update(x)

    def take(self) -> Moments:
        new, self._new = self._new, RunningMeanStd(0, self._new.mean.shape)
        return Moments.of(new.count, new.mean, new.var)


def _normalizing(env: gymnasium.Env) -> Iterator[NormalizeObservation | NormalizeReward]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, NormalizeObservation | NormalizeReward):
            yield env
        env = env.env


def _name_of_running(wrapper: gymnasium.Wrapper) -> str:
    return "obs_rms" if isinstance(wrapper, NormalizeObservation) else "return_rms"


def _is_frozen_by_author(wrapper: NormalizeObservation | NormalizeReward) -> bool:
    is_ours = isinstance(getattr(wrapper, _name_of_running(wrapper)), _Running)
    return not (wrapper.update_running_mean or is_ours)


def _replace_running(wrapper: gymnasium.Wrapper) -> _Running:
    name = _name_of_running(wrapper)
    setattr(wrapper, name, _Running(getattr(wrapper, name)))
    return getattr(wrapper, name)
