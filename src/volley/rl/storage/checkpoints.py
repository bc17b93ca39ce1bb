"""Checkpoints: one NumPy archive each, written atomically and checked when read."""

import dataclasses
import json
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from volley.common import files, run_files
from volley.common.errors import InputError, check_format
from volley.common.settings import setting
from volley.rl.core.variables import Arrays
from volley.rl.storage import checkpoint_files
from volley.rl.storage.aside import DAMAGED, set_aside
from volley.rl.storage.checkpoint_files import BEST, BEST_TRAINING, name_of
from volley.rl.storage.counters import Counters, passes_mark

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class CheckpointConfig:
    every_seconds: float = setting(30.0, 0, 1e9)
    keep: int = setting(3, 2, 100_000)  # a damaged one needs another to fall back on
    milestone_frames: int | None = setting(None, 1)
    replay_seconds: float | None = setting(120.0, 0, 1e9)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    counters: Counters
    record_lengths: dict[str, int]
    policy: Arrays
    state: Arrays
    evaluation_score: float | None = None  # only for weights that the evaluator played


class DamagedError(InputError):
    """A file is not a whole checkpoint."""


def write(path: Path, checkpoint: Checkpoint, run_id: str | None = None) -> None:
    header = {
        "format": FORMAT,
        "run_id": run_id,
        "tally": dataclasses.asdict(checkpoint.counters),
        "record_lengths": checkpoint.record_lengths,
        "evaluation_score": checkpoint.evaluation_score,
    }
    arrays = {
        "header": np.array(json.dumps(header)),
        **{f"policy/{name}": array for name, array in checkpoint.policy.items()},
        **{f"state/{name}": array for name, array in checkpoint.state.items()},
    }
    with files.replacing(path) as file:
        np.savez(file, **arrays)


def read(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))  # reading checks each array's CRC
            header = json.loads(arrays["header"].item())
            check_format(path, header["format"], FORMAT)
            counters, record_lengths = Counters(**header["tally"]), dict(header["record_lengths"])
        except InputError:
            raise
        except checkpoint_files.DAMAGE as error:
            raise DamagedError(f"{path} is damaged ({error})") from error

    def under(prefix: str) -> Arrays:
        return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

    return Checkpoint(
        counters, record_lengths, under("policy/"), under("state/"), header.get("evaluation_score")
    )


def read_newest(run_directory: Path, warn: Callable[[str], None]) -> Checkpoint | None:
    """Gives the run's newest whole checkpoint, or None if it has never saved one."""
    named = checkpoint_files.named(run_directory)
    own = {saved.path for saved in checkpoint_files.own(run_directory)}
    for saved in reversed(named):
        if saved.path in own:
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
    if own:
        raise DamagedError(
            f"every checkpoint in {run_directory / run_files.CHECKPOINTS} is damaged"
        )
    return None


class CheckpointManager:
    """Saves a run's checkpoints, and keeps the newest few, the best and the milestones.

    The best goes by the training score until there is an evaluation, and from then on by those.
    """

    def __init__(self, run_directory: Path, config: CheckpointConfig, frames: int) -> None:
        self._folder = run_directory / run_files.CHECKPOINTS
        self._config = config
        self._run_id = checkpoint_files.run_id(run_directory)
        self.saved_frames = frames
        self._folder.mkdir(exist_ok=True)
        for path in self._folder.iterdir():
            if checkpoint_files.is_partial(path.name):
                path.unlink()
        earlier = []
        for saved in checkpoint_files.own(run_directory):
            if saved.frames > frames:  # the run did not resume from it
                set_aside(saved.path, DAMAGED)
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

    def save(self, checkpoint: Checkpoint) -> None:
        frames = checkpoint.counters.frames
        path = self._write(name_of(frames), checkpoint)
        self._kept = [*(each for each in self._kept if each != path), path]
        while len(self._kept) > self._config.keep:
            self._kept.pop(0).unlink(missing_ok=True)
        if self.is_milestone(frames):
            self._write(name_of(frames, "milestone"), checkpoint)
        if _rank(checkpoint.counters) > self._best_rank:
            self._write(BEST if self.best_evaluation_score is None else BEST_TRAINING, checkpoint)
            self._best_rank = _rank(checkpoint.counters)
        self.saved_frames = frames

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
            set_aside(path, ".other.npz" if checkpoint_files.header_of(path) else DAMAGED)
        write(path, checkpoint, self._run_id)
        return path

    def _read_own(self, name: str) -> Checkpoint | None:
        try:
            return read(self._folder / name) if self._is_own(self._folder / name) else None
        except DamagedError:
            return None

    def _is_own(self, path: Path, frames: int | None = None) -> bool:
        header = checkpoint_files.header_of(path)
        if header is None:
            return False
        if path.name in (BEST, BEST_TRAINING):
            return header.run_id in (None, self._run_id)
        return path in self._kept or (header.run_id, header.frames) == (self._run_id, frames)


def _rank(counters: Counters) -> tuple[bool, float]:
    """A full window of games outranks any mean of fewer."""
    return counters.has_full_window, -np.inf if counters.mean_score is None else counters.mean_score
