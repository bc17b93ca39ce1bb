"""Recorded steps, checked and read back one whole episode at a time."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tree

from volley.common.errors import InputError
from volley.envs import masks
from volley.envs.base import EnvSpec
from volley.envs.specs import ArraySpec, Nest, by_path
from volley.envs.statistics import check_alike
from volley.envs.step import FLAGS, Step
from volley.rl.core.variables import Arrays
from volley.rl.data import checks, columns, datasets
from volley.rl.data.inputs import Location, Part, open_parts
from volley.rl.data.schema import Header, read_header

_OPTIONAL_WITHOUT_HEADER = ("life_lost", "episode_return")
_DATASET_SLICE_ROWS = 256  # a slice's frame stacks are copied out


class Episode(NamedTuple):
    number: int  # its place in the whole recording, from 0
    steps: Step  # [rows, ...]; frame stacks are a read-only view of the screens
    episode_return: np.ndarray  # [rows], the unclipped score up to each


class Count(NamedTuple):
    rows: int
    episodes: int

    @property
    def steps(self) -> int:
        """An episode's last row does not count as a step."""
        return self.rows - self.episodes


class Recording:
    """Files or a stream of whole episodes. Every file's schema is checked on opening.

    Attributes:
        spec: of the environment, with whole frame stacks.
        env: the `env.*` settings of the first file that has a header, without that prefix.
        extras: the specs of the agent's extras, or () unless every file has the same.
    """

    def __init__(self, location: Location, spec: EnvSpec | None = None) -> None:
        """The data must fit `spec`, if one is given. Data without a header needs one."""
        self._parts = open_parts(location)
        headers = [read_header(part.schema, part.name) for part in self._parts]
        known = next(filter(None, headers), Header(spec) if spec else None)
        if known is None:
            raise InputError(
                f"{self._parts[0].name} has no header from `volley record`, so its "
                "environment's spec must be given"
            )
        self.spec = spec or known.spec
        if self.spec.statistics and known.spec.statistics:  # which the observations went through
            check_alike(self.spec.statistics, known.spec.statistics, self._parts[0].name)
            self.spec = dataclasses.replace(self.spec, statistics=known.spec.statistics)
        self.env: dict[str, Any] = known.env
        extras = columns.named("extras", known.extras)
        has_extras = all(
            header and header.extras == known.extras and set(extras) <= set(part.schema.names)
            for part, header in zip(self._parts, headers, strict=True)
        )
        self.extras: Nest = known.extras if has_extras else ()
        self._stored_specs = Header(self.spec, self.extras).column_specs
        scalars = {name: self._stored_specs[name] for name in ("reward", *FLAGS)}
        self._step_spec = Step(
            self.spec.observation,
            self.spec.action,
            extras=self.extras,
            action_mask=self.spec.action_mask,
            **scalars,
        )
        self._step_columns = list(by_path(self._step_spec))  # a leaf's path is its column's name
        for part, header in zip(self._parts, headers, strict=True):
            if header:
                checks.check_same_spec(self.spec, header.spec, part.name)
                checks.check_same_game(self.env, header.env, part.name)
            columns.check_schema(part.schema, self._column_specs(part), part.name)

    @property
    def is_stream(self) -> bool:
        """A stream can be read only once."""
        return any(part.is_stream for part in self._parts)

    def count(self) -> Count | None:
        """Checks that all episodes are whole, and reads no observation. A stream gives None."""
        lengths = self.episode_steps()
        return None if lengths is None else Count(int((lengths + 1).sum()), len(lengths))

    def episode_steps(self) -> np.ndarray | None:
        """Like `count`, for each episode."""
        return episode_steps(self._parts)

    def episodes(self, shard: int = 0, shards: int = 1, first: int = 0) -> Iterator[Episode]:
        """Yields the episodes from number `first` on whose number is `shard` modulo `shards`."""
        if not 0 <= shard < shards:
            raise InputError(f"there is no shard {shard} of {shards}")
        number = 0
        finite = ["reward", "episode_return", *columns.named("action", self.spec.action)]
        for part in self._parts:
            specs, pieces = self._column_specs(part), []
            for batch, markers in checks.checked_batches(part, specs):
                arrays, is_last = None, markers["is_last"]
                cuts = [0, *(np.flatnonzero(is_last[:-1]) + 1), len(is_last)]
                for start, stop in itertools.pairwise(cuts):
                    if number >= first and number % shards == shard:
                        arrays = arrays or checks.checked_arrays(batch, specs, finite, part.name)
                        pieces.append({name: array[start:stop] for name, array in arrays.items()})
                    if is_last[stop - 1]:
                        if pieces:
                            yield self._episode(number, pieces, part.name)
                        number, pieces = number + 1, []

    def dataset(
        self, batch_size: int | None = None, batch_mode: datasets.BatchMode = "keep_remainder"
    ) -> tf.data.Dataset:
        """Gives the rows as `Step`s. Under `auto`, a batch is one whole episode."""

        def slices() -> Iterator[Step]:
            for _, steps, _ in self.episodes():
                size = len(steps.reward) if batch_mode == "auto" else _DATASET_SLICE_ROWS
                for start in range(0, len(steps.reward), size):
                    yield tree.map_structure(lambda x: x[start : start + size], steps)  # noqa: B023

        return datasets.from_batches(slices, self._step_spec, batch_size, batch_mode)

    def _column_specs(self, part: Part) -> dict[str, ArraySpec]:
        unneeded = ["episode", "step", "actor"]
        if masks.KEY not in part.schema.names:  # every action was legal then
            unneeded.append(masks.KEY)
        if read_header(part.schema, part.name) is None:
            unneeded += [name for name in _OPTIONAL_WITHOUT_HEADER if name not in part.schema.names]
        return {name: spec for name, spec in self._stored_specs.items() if name not in unneeded}

    def _episode(self, number: int, pieces: list[Arrays], where: str) -> Episode:
        arrays = {}
        for name in pieces[0]:
            runs = [piece[name] for piece in pieces]
            if name == "observation" and self.spec.is_frame_stack:
                arrays[name] = _frame_stacks(runs, depth=self.spec.observation.shape[0])
            else:
                arrays[name] = np.concatenate(runs)
        arrays.setdefault("life_lost", np.zeros_like(arrays["is_last"]))
        arrays.setdefault("episode_return", np.cumsum(arrays["reward"], dtype=np.float64))
        if self.spec.has_action_mask:
            shape = (len(arrays["reward"]), *self.spec.action_mask.shape)
            arrays.setdefault(masks.KEY, np.ones(shape, bool))
        leaves = [arrays[name] for name in self._step_columns]
        steps = tree.unflatten_as(self._step_spec, leaves)
        if self.spec.has_action_mask:
            steps = checks.with_checked_mask(steps, self.spec, f"{where}, episode {number}")
        return Episode(number, steps, arrays["episode_return"])


def episode_steps(parts: Sequence[Part]) -> np.ndarray | None:
    """Gives each episode's number of steps, or None for a stream."""
    if any(part.is_stream for part in parts):
        return None
    rows, ends = 0, [np.zeros(1, np.int64)]
    for part in parts:
        for batch, markers in checks.checked_batches(part, ()):
            ends.append(rows + 1 + np.flatnonzero(markers["is_last"]))
            rows += batch.num_rows
    return np.diff(np.concatenate(ends)) - 1


def _frame_stacks(runs: list[np.ndarray], depth: int) -> np.ndarray:
    """Gives each screen with those before it, which are blank before the episode began."""
    blank = np.zeros((depth - 1, *runs[0].shape[1:]), runs[0].dtype)
    screens = np.concatenate([blank, *runs])
    return np.moveaxis(np.lib.stride_tricks.sliding_window_view(screens, depth, axis=0), -1, 1)
