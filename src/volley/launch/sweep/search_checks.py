"""Finds what would make a search fail, or spoil one that has begun, before any trial starts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from volley.common.errors import InputError
from volley.envs.config import GAMES, AtariConfig
from volley.launch.config.configure import configure
from volley.launch.config.resolve import differences, portable
from volley.launch.config.run_config import RunConfig
from volley.launch.rundir.search_folder import Progress, Range, Search, Values

_MAX_COMBINATIONS = 64  # to try, for one that a value fits into


def settled(search: Search) -> tuple[Search, list[Values]]:
    """Gives the search as it is stored, and a few trials that have every end and every choice."""
    search = dataclasses.replace(
        search,
        layers=list(map(portable, search.layers)),
        choices={
            key: {label: portable(layer) for label, layer in layers.items()}
            for key, layers in search.choices.items()
        },
    )
    _check_scores(search, _config(search, {}))
    extremes: dict[str, Sequence[Any]] = {key: [*each] for key, each in search.choices.items()}
    extremes |= {key: each[:2] for key, each in search.ranges.items()}
    samples: list[Values] = []
    for key, values in extremes.items():
        for index, value in enumerate(values):
            if not any(sample.get(key) == value for sample in samples):
                samples.append(_sample_with(search, extremes, key, index))
    for sample in samples:
        check_comparable(search, sample)
    ranges = {key: _typed(search, key, samples) for key in search.ranges}
    return dataclasses.replace(search, ranges=ranges), samples


def check_comparable(search: Search, values: Values) -> None:
    """Refuses values that change what a score means, by themselves or through a preset."""
    for env in {env in GAMES: env for env in search.envs}.values():  # one of each kind
        baseline, trial = (_protocol(_config(search, each, env)) for each in ({}, values))
        for term in baseline | trial:
            if baseline.get(term) != trial.get(term):
                raise InputError(
                    f"search.ranges changes {term}, so its scores on {env} could not be compared "
                    "with the baseline's. Give all trials one value, under `settings`"
                )


def check_resume(stored: Progress, search: Search) -> None:
    before = stored.search
    lines = _differences(_terms(before), _terms(search))
    for env in search.envs if not lines else []:
        old, new = _config(before, {}, env), _config(search, {}, env)
        lines = lines or differences(old, new) or _differences(_ends(old), _ends(new))
    if lines:
        advice = "Its trials could not be compared. Use another --out."
        raise InputError("\n".join(["a search cannot resume with other terms:", *lines, advice]))
    if search.options.trials < (begun := max(stored.trials, default=0)):
        raise InputError(f"the search has begun trial {begun}, so search.trials cannot be lower")


def _config(search: Search, values: Values, env: str | None = None) -> RunConfig:
    spelling = search.envs[env or next(iter(search.envs))]
    return configure([{"env": spelling}, *search.layers_with(values)], None, None).config


def _check_scores(search: Search, config: RunConfig) -> None:
    if search.options.scores == "training" and config.dataset.path:
        raise InputError("a run on a dataset plays no games, so it needs search.scores: evaluation")
    if search.options.scores == "evaluation" and not config.evaluator.every_frames:
        raise InputError("search.scores is evaluation, so settings needs evaluator.every_frames")


def _sample_with(
    search: Search, extremes: Mapping[str, Sequence[Any]], key: str, index: int
) -> Values:
    """A value may fit only with some values of the other settings, as a minibatch's size does."""
    own = {key: extremes[key][index]}

    def candidates() -> Iterator[Values]:
        yield {name: each[index % len(each)] for name, each in extremes.items()}
        for values in itertools.islice(itertools.product(*extremes.values()), _MAX_COMBINATIONS):
            yield dict(zip(extremes, values, strict=True)) | own
        yield own

    for candidate in candidates():
        try:
            _config(search, candidate)
        except InputError as error:
            problem = error
        else:
            return candidate
    raise InputError(f"search.ranges has {key}={own[key]}: {problem}") from problem


def _typed(search: Search, key: str, samples: Sequence[Values]) -> Range:
    """Gives the range with the type that the setting has."""
    (name,) = portable({key: 1})
    ends = []
    for end in search.ranges[key][:2]:
        sample = next(each for each in samples if each.get(key) == end)
        config = dataclasses.asdict(_config(search, sample))
        ends.append(functools.reduce(lambda section, part: section[part], name.split("."), config))
    if not all(isinstance(end, int | float) and not isinstance(end, bool) for end in ends):
        raise InputError(f"{key} is no number, so it takes a list of choices and not a range")
    kind = int if all(isinstance(end, int) for end in ends) else float
    low, high, log = search.ranges[key]
    return Range(kind(low), kind(high), log)


def _terms(search: Search) -> dict[str, Any]:
    return {
        "envs": sorted(search.envs),
        "seeds": sorted(search.seeds),
        "search.scores": search.options.scores,
        "search.window_frames": search.options.window_frames,
        **{f"the range of {key}": each._asdict() for key, each in search.ranges.items()},
        **{f"the range of {key}": sorted(labels) for key, labels in search.choices.items()},
    }


def _protocol(config: RunConfig) -> dict[str, Any]:
    """Gives what a report demands that compared runs share."""
    env = config.env
    if isinstance(env, AtariConfig):
        return _ends(config) | {"protocol": env.protocol} | env.changes_to_protocol()
    return _ends(config) | {"max_episode_frames": env.max_episode_frames}


def _ends(config: RunConfig) -> dict[str, Any]:
    """A single run may change these when it resumes."""
    return {"frames": config.frames, "stop_at_score": config.stop_at_score}


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    changed = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return [f"  {key}: the search has {old.get(key)}, you gave {new.get(key)}" for key in changed]
