"""Writes, finds and reads checkpoints, without TensorFlow. Each is one NumPy archive.

Users keep copies in the same folder, under any name and from any run. A file is the run's own
only if its name and its header say so. No other is resumed from, pruned or overwritten.
"""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volley.common import files, run_files
from volley.common.errors import InputError
from volley.common.run_files import BEST, BEST_TRAINING
from volley.common.settings import parse_number, setting
from volley.rl.storage import archives, starts
from volley.rl.storage.archives import DamagedError
from volley.rl.storage.counters import Counters, passes_mark

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class CheckpointConfig:
    every_seconds: float = setting(30.0, 0, 1e9)
    keep: int = setting(3, 2, 100_000)  # a damaged one needs another to fall back on
    milestone_frames: int | None = setting(None, 1)
    replay_seconds: float | None = setting(0.0, 0, 1e9)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    counters: Counters
    record_lengths: dict[str, int]
    policy: dict[str, np.ndarray]
    state: dict[str, np.ndarray]
    evaluation_score: float | None = None  # only for weights that the evaluator played
    hook_states: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Header(NamedTuple):
    frames: int
    run_id: str | None  # 0.2.0 wrote none
    record_lengths: dict[str, int]
    is_resumable: bool


class Saved(NamedTuple):
    """A file that has the name of a checkpoint to resume from."""

    frames: int  # by its name
    path: Path
    header: Header | None  # None if it cannot be read


def write(path: Path, checkpoint: Checkpoint, run_id: str | None = None) -> None:
    header = {
        "format": FORMAT,
        "run_id": run_id,
        "tally": dataclasses.asdict(checkpoint.counters),
        "record_lengths": checkpoint.record_lengths,
        "evaluation_score": checkpoint.evaluation_score,
        "hook_states": checkpoint.hook_states,
    }
    arrays = {
        **{f"policy/{name}": array for name, array in checkpoint.policy.items()},
        **{f"state/{name}": array for name, array in checkpoint.state.items()},
    }
    archives.write(path, header, arrays)


def read(path: Path) -> Checkpoint:
    with archives.reading(path, FORMAT) as (header, arrays):
        counters, record_lengths = Counters(**header["tally"]), dict(header["record_lengths"])

    def under(prefix: str) -> dict[str, np.ndarray]:
        return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

    return Checkpoint(
        counters,
        record_lengths,
        under("policy/"),
        under("state/"),
        header.get("evaluation_score"),
        header.get("hook_states", {}),
    )


def _header_of(path: Path) -> Header | None:
    try:
        header = archives.header_of(path)
        return Header(
            int(header["tally"]["frames"]),
            header.get("run_id") and str(header["run_id"]),
            dict(header["record_lengths"]),
            is_resumable=header.get("evaluation_score") is None,
        )
    except archives.DAMAGE:
        return None


def named(run: Path) -> list[Saved]:
    """Lists the files that are named like checkpoints, whoever wrote them, oldest first."""
    return sorted(
        Saved(frames, path, _header_of(path))
        for path in (run / run_files.CHECKPOINTS).glob("*")
        if (frames := run_files.number_in(path.name, run_files.checkpoint)) is not None
        and path.is_file()
    )


def run_id_of(run: Path) -> str | None:
    """Gives the id in `starts.json`, or else the one that most of the checkpoints have."""
    if started := starts.run_id(run):
        return started
    ids = collections.Counter(s.header.run_id for s in named(run) if s.header and s.header.run_id)
    return max(ids, key=ids.__getitem__, default=None)


def own(run: Path) -> list[Saved]:
    """Lists the run's own checkpoints, damaged ones included, oldest first."""
    own_id, found = run_id_of(run), []
    allowed_ids = {None, own_id}
    for saved in named(run):
        if (header := saved.header) is None:
            found.append(saved)
        elif header.frames == saved.frames and header.is_resumable and header.run_id in allowed_ids:
            found.append(saved)
            if header.run_id:  # once a run has written its id, it always does
                allowed_ids = {own_id}
    return found


def read_newest(run_directory: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """Gives the run's newest whole checkpoint, or None if it has never saved one."""
    candidates = named(run_directory)
    own_paths = {saved.path for saved in own(run_directory)}
    for saved in reversed(candidates):
        if saved.path in own_paths:
            try:
                return read(saved.path)
            except DamagedError as error:
                warn(f"{error}; trying the one before")
            except FileNotFoundError:
                pass
        elif saved.path.exists():
            warn(f"{saved.path} is a copy, or another run's; passing over it")
        if not saved.path.exists():  # a running learner has pruned it
            return read_newest(run_directory, warn)
    if own_paths:
        raise DamagedError(
            f"every checkpoint in {run_directory / run_files.CHECKPOINTS} is damaged"
        )
    return None


def read_named(run: Path, name: str) -> Checkpoint:
    """Takes `newest`, a file, or frames such as `2M` for the first milestone from there on."""
    if name == "newest":
        checkpoint = read_newest(run, warn=print)
        if checkpoint is None:
            raise InputError(f"{run} has no checkpoint yet")
        return checkpoint
    folder, suffix = run / run_files.CHECKPOINTS, run_files.CHECKPOINT_SUFFIX
    stored = sorted(folder.glob(f"*{suffix}"))
    paths = [folder / f"{name}{suffix}", folder / name, files.typed_path(name)]
    with contextlib.suppress(InputError):
        frames = parse_number("frames", name, int, 1)
        paths += [
            p for p in stored if (run_files.number_in(p.name, run_files.milestone) or 0) >= frames
        ]
    for path in paths:
        if path.is_file():
            return read(path)
    names = ["newest", *sorted(path.stem for path in stored)]
    raise InputError(f"{run} has no checkpoint {name!r}. Choices: {', '.join(names)}")


def is_from(run: Path, path: Path) -> bool:
    """Whether nothing in a checkpoint's header says that another run wrote it."""
    header = _header_of(path)
    return header is not None and header.run_id in (None, run_id_of(run))


class CheckpointManager:
    """Saves a run's checkpoints, and keeps the newest few, the best and the milestones.

    The best is chosen by training score until the first evaluation, and then by evaluation score.
    """

    def __init__(self, run_directory: Path, config: CheckpointConfig, frames: int) -> None:
        self._folder = run_directory / run_files.CHECKPOINTS
        self._config = config
        self._run_id = run_id_of(run_directory)
        self.saved_frames = frames
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.iterdir():
            if _is_partial(path.name):
                path.unlink()
        earlier = []
        for saved in own(run_directory):
            if saved.frames > frames:  # the run did not resume from it
                files.set_aside(saved.path, run_files.DAMAGED)
            elif saved.header:
                earlier.append((saved.path, saved.header.run_id))
        # One that names no run, and that its run would have pruned, was put here by somebody.
        newest = earlier[-config.keep :]
        self._kept = [path for path, run_id in earlier if run_id or (path, run_id) in newest]
        best = self._read_own(BEST)
        self.best_evaluation_score = best.evaluation_score if best else None
        if self.best_evaluation_score is not None:
            best = self._read_own(BEST_TRAINING)
        self._best_rank = _rank(best.counters if best else Counters())

    def is_milestone(self, frames: int) -> bool:
        return passes_mark(self.saved_frames, frames, self._config.milestone_frames)

    def save(self, checkpoint: Checkpoint) -> Path:
        frames = checkpoint.counters.frames
        path = self._write(run_files.checkpoint(frames), checkpoint)
        self._kept = [*(each for each in self._kept if each != path), path]
        while len(self._kept) > self._config.keep:
            self._kept.pop(0).unlink(missing_ok=True)
        if self.is_milestone(frames):
            self._write(run_files.milestone(frames), checkpoint)
        if _rank(checkpoint.counters) > self._best_rank:
            self._write(BEST if self.best_evaluation_score is None else BEST_TRAINING, checkpoint)
            self._best_rank = _rank(checkpoint.counters)
        self.saved_frames = frames
        return path

    def is_best_evaluation(self, score: float) -> bool:
        best = self.best_evaluation_score
        return math.isfinite(score) and (best is None or score > best)

    def save_best_evaluated(self, checkpoint: Checkpoint) -> None:
        if self.best_evaluation_score is None and (by_training := self._read_own(BEST)):
            earlier = self._read_own(BEST_TRAINING)  # from before best.npz was damaged or deleted
            if earlier is None or _rank(by_training.counters) > _rank(earlier.counters):
                self._write(BEST_TRAINING, by_training)
            else:
                self._best_rank = _rank(earlier.counters)
        self._write(BEST, checkpoint)
        self.best_evaluation_score = checkpoint.evaluation_score

    def _write(self, name: str, checkpoint: Checkpoint) -> Path:
        path = self._folder / name
        if path.exists() and not self._is_own(path, checkpoint.counters.frames):
            suffix = run_files.OTHER + path.suffix if _header_of(path) else run_files.DAMAGED
            files.set_aside(path, suffix)
        write(path, checkpoint, self._run_id)
        return path

    def _read_own(self, name: str) -> Checkpoint | None:
        try:
            return read(self._folder / name) if self._is_own(self._folder / name) else None
        except DamagedError:
            return None

    def _is_own(self, path: Path, frames: int | None = None) -> bool:
        header = _header_of(path)
        if header is None:
            return False
        if path.name in (BEST, BEST_TRAINING):
            return header.run_id in (None, self._run_id)
        return path in self._kept or (header.run_id, header.frames) == (self._run_id, frames)


def _rank(counters: Counters) -> tuple[bool, float]:
    """A full window of games outranks any mean of fewer."""
    return counters.has_full_window, -np.inf if counters.mean_score is None else counters.mean_score


def _is_partial(name: str) -> bool:
    """Whether an interrupted save has left this file."""
    whole = Path(name).stem.removeprefix(".")
    kinds = (run_files.checkpoint, run_files.milestone)
    is_numbered = any(run_files.number_in(whole, kind) is not None for kind in kinds)
    return (is_numbered or whole in (BEST, BEST_TRAINING)) and name == files.partial_name(whole)
