"""Watches a long run's memory, open files and throughput. Use idle cores.

    .venv/bin/python benchmarks/soak.py --minutes=60 -- --agent=dqn --env=breakout

Memory and open files are read after a warm-up, and the first and last thirds are compared.

A machine's own speed drifts, and not alike for all work, so no other program can calibrate a rate.
The same command is therefore started again at the end. Once it is warm, the young run and the old
one take turns of a second, in which both meet the same machine, and their rates are compared.
"""

import argparse
import contextlib
import json
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

READINGS = 30
TURN_SECONDS = 1.0
BOUNDS = {"memory_mb": 0.05, "open_files": 0.05, "frames_per_second": 0.10}


class Reading(NamedTuple):
    frames: int
    memory_mb: float
    open_files: int
    learner_mb: float
    core_seconds: float  # of all roles, so far


class Run:
    """It goes on only inside `advance`."""

    def __init__(self, launcher: psutil.Popen, path: Path) -> None:
        self._launcher, self._path = launcher, path

    @property
    def frames(self) -> int:
        path = self._path / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return json.loads(lines[-1])["frames"] if lines else 0

    def advance(self, seconds: float) -> float:
        """Gives the seconds that it really had."""
        start = time.monotonic()
        self._launcher.resume()
        time.sleep(seconds)
        self._launcher.send_signal(signal.SIGTSTP)  # it stops its roles, and then itself
        while self._launcher.status() != psutil.STATUS_STOPPED:
            if self._launcher.poll() is not None:
                sys.exit(f"the run ended with status {self._launcher.returncode}")
            time.sleep(0.002)
        return time.monotonic() - start

    def read(self) -> Reading:
        roles = json.loads((self._path / "roles.json").read_text())
        if any(role["restarts"] for role in roles):
            sys.exit("a role was restarted, which would hide whatever it had leaked")
        family = [self._launcher, *self._launcher.children(recursive=True)]
        return Reading(
            frames=self.frames,
            memory_mb=sum(map(allocated_mb, family)),
            open_files=sum(process.num_fds() for process in family),
            learner_mb=allocated_mb(psutil.Process(roles[0]["pid"])),
            core_seconds=sum(sum(process.cpu_times()[:2]) for process in family),
        )


def allocated_mb(process: psutil.Process) -> float:
    # Mapped files are left out: a process's share of a library moves when others load it.
    _, *lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    kibibytes = {name: int(size) for name, size, _ in map(str.split, lines)}
    return (kibibytes["Pss_Anon:"] + kibibytes["Pss_Shmem:"]) * 1024 / 1e6


@contextlib.contextmanager
def warm_run(flags: Sequence[str], warmup_seconds: float) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "run"
        command = [sys.executable, "-m", "volley", "train", f"--run_dir={path}", "--frames=1B"]
        with (Path(scratch) / "log").open("wb") as log:
            launcher = psutil.Popen([*command, "--set=learner.log_seconds=0.5", *flags], stdout=log)
        try:
            run = Run(launcher, path)
            run.advance(warmup_seconds)
            if not run.frames:
                sys.exit("the run had not begun to train by the end of --warmup_minutes")
            yield run
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                launcher.terminate()
                launcher.resume()
            launcher.wait()


def watch(run: Run, seconds: float) -> Iterator[Reading]:
    for _ in range(READINGS):
        run.advance(seconds / READINGS)
        reading = run.read()
        print("  ".join(f"{k} {v:,.0f}" for k, v in reading._asdict().items()), flush=True)
        yield reading


def rates_in_turns(young: Run, old: Run, seconds: float) -> tuple[float, float]:
    """Divides totals, since a run counts its frames by the batch, which may outlast a turn."""
    frames_before = {run: run.frames for run in (young, old)}
    had_seconds = dict.fromkeys(frames_before, 0.0)
    while sum(had_seconds.values()) < seconds:
        for run in (young, old):
            had_seconds[run] += run.advance(TURN_SECONDS)
    rates = {run: (run.frames - frames) / had_seconds[run] for run, frames in frames_before.items()}
    return rates[young], rates[old]


def failures(readings: Sequence[Reading], rates: tuple[float, float]) -> list[str]:
    """Prints each measure's change, and gives the names of those that are out of bounds."""
    third = len(readings) // 3
    ends = readings[:third], readings[-third:]
    changes = {
        name: [statistics.fmean(getattr(reading, name) for reading in end) for end in ends]
        for name in ("memory_mb", "open_files")
    }
    failed = []
    for name, (early, late) in {**changes, "frames_per_second": rates}.items():
        change, bound = late / early - 1, BOUNDS[name]
        print(f"{name}: {early:,.0f} to {late:,.0f}, {change:+.1%} (bound {bound:.0%})")
        if abs(change) > bound:
            failed.append(name)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="of the old run, with warm-up")
    parser.add_argument("--warmup_minutes", type=float, default=10, help="to fill a replay buffer")
    parser.add_argument("--turns_minutes", type=float, default=4, help="of both runs together")
    parser.add_argument("flags", nargs="*", help="for volley train")
    arguments = parser.parse_args()
    if arguments.minutes <= arguments.warmup_minutes:
        parser.error("--minutes must be more than --warmup_minutes")
    warmup_seconds = 60 * arguments.warmup_minutes
    with warm_run(arguments.flags, warmup_seconds) as old:
        readings = list(watch(old, 60 * arguments.minutes - warmup_seconds))
        with warm_run(arguments.flags, warmup_seconds) as young:
            rates = rates_in_turns(young, old, 60 * arguments.turns_minutes)
    first, *_, last = readings
    cost_us = 1e6 * (last.core_seconds - first.core_seconds) / (last.frames - first.frames)
    print(
        f"From {first.frames:,} to {last.frames:,} frames, each cost {cost_us:.0f} µs of a core, "
        f"and the learner went from {first.learner_mb:.0f} to {last.learner_mb:.0f} MB."
    )
    if failed := failures(readings, rates):
        sys.exit(f"FAILED: {', '.join(failed)}")


if __name__ == "__main__":
    main()
