"""Progress for the user: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import os
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import rich.console
import rich.progress
import rich.table

_LINE_SECONDS = 10.0
_REFRESH_SECONDS = 0.25


@contextlib.contextmanager
def _ignoring_closed_output() -> Iterator[None]:
    """A reader that has gone, such as `head` or a closed terminal, is no reason to lose a run."""
    try:
        yield
    except OSError:
        # What is still buffered would fail every later flush.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())


def say(message: str) -> None:
    with _ignoring_closed_output():
        print(message, flush=True)


def format_score(score: float, decimals: int = 2, separator: str = "") -> str:
    """Gives three significant digits where fixed decimals would show too few, or far too many."""
    is_ordinary = score == 0 or 0.1 <= abs(score) < 1e15
    return f"{score:{separator}.{decimals}f}" if is_ordinary else f"{score:.3g}"


def describe_score(figures: Mapping[str, Any]) -> str:
    score = figures["mean_score"]
    return "no game yet" if score is None else f"score {format_score(score)}"


class Display:
    """Plain lines."""

    _interval_seconds = _LINE_SECONDS

    def __init__(self, budget_frames: int) -> None:
        self._budget_frames = budget_frames
        self._shown_at = -_LINE_SECONDS

    def say(self, message: str) -> None:
        say(message)

    def show(self, progress: Mapping[str, Any]) -> None:
        rate = progress["frames_per_second"]
        if rate and time.monotonic() - self._shown_at >= self._interval_seconds:
            self._shown_at = time.monotonic()
            seconds_left = round(max(self._budget_frames - progress["frames"], 0) / rate)
            parts = [
                f"{progress['frames']:,}/{self._budget_frames:,} frames",
                describe_score(progress),
                f"{rate:,.0f} frames/s",
                f"{datetime.timedelta(seconds=min(seconds_left, 10**10))} left",
            ]
            self._draw(progress["frames"], "  ".join(parts))

    def _draw(self, frames: int, text: str) -> None:
        self.say(text)


class _LiveDisplay(Display):
    _interval_seconds = _REFRESH_SECONDS

    def __init__(self, budget_frames: int, bar: rich.progress.Progress) -> None:
        super().__init__(budget_frames)
        self._bar = bar
        self._task = bar.add_task("starting", total=budget_frames)

    def say(self, message: str) -> None:
        with _ignoring_closed_output():
            self._bar.console.print(message, markup=False, highlight=False, emoji=False)

    def _draw(self, frames: int, text: str) -> None:
        with _ignoring_closed_output():
            self._bar.update(self._task, completed=frames, description=text, refresh=True)


@contextlib.contextmanager
def open_display(budget_frames: int, may_be_live: bool) -> Iterator[Display]:
    console = rich.console.Console()
    if not (may_be_live and sys.stdout.isatty() and console.is_interactive):
        yield Display(budget_frames)
        return
    bar = rich.progress.Progress(
        rich.progress.BarColumn(bar_width=None),
        rich.progress.TextColumn(
            "{task.description}", table_column=rich.table.Column(no_wrap=True)
        ),
        console=console,
        auto_refresh=False,  # its thread would make forking unsafe
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.start()
    try:
        yield _LiveDisplay(budget_frames, bar)
    finally:
        with _ignoring_closed_output():
            bar.stop()
