"""Watches a long run's memory, open files and throughput. Use idle cores.

    .venv/bin/python benchmarks/soak.py --minutes=60 -- --agent=dqn --env=breakout

A machine's own speed drifts, so the run is paused at every reading for a calibration loop, and
throughput is given relative to that. After the warm-up, the first and last thirds are compared.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy as np

CALIBRATION_SECONDS = 2.0
BOUNDS = {"memory_mb": 0.05, "open_files": 0.05, "relative_rate": 0.10}


class Reading(NamedTuple):
    frames: int
    memory_mb: float
    open_files: int
    relative_rate: float  # frames for each turn of the calibration loop
    frames_per_second: float
    learner_mb: float
    core_seconds: float  # of all roles, so far


def calibrate() -> float:
    matrix = np.ones((256, 256), np.float32)
    start, count = time.process_time(), 0
    while time.process_time() - start < CALIBRATION_SECONDS:
        np.matmul(matrix, matrix)
        sum(range(5000))
        count += 1
    return count / (time.process_time() - start)


def allocated_mb(process: psutil.Process) -> float:
    # Mapped files are left out: a process's share of a library moves when others load it.
    _, *lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    kibibytes = {name: int(size) for name, size, _ in map(str.split, lines)}
    return (kibibytes["Pss_Anon:"] + kibibytes["Pss_Shmem:"]) * 1024 / 1e6


def newest_metrics(run: Path) -> dict[str, float]:
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return json.loads(lines[-1]) if lines else {"frames": 0}


def watch(launcher: psutil.Popen, run: Path, readings: int, pause_seconds: float) -> list[Reading]:
    taken = []
    for _ in range(readings):
        family = [launcher, *launcher.children(recursive=True)]
        frames, start = newest_metrics(run)["frames"], time.monotonic()
        time.sleep(pause_seconds)
        if launcher.poll() is not None:
            sys.exit(f"the run ended with status {launcher.returncode}")
        total = int(newest_metrics(run)["frames"])
        rate = (total - frames) / (time.monotonic() - start)
        launcher.send_signal(signal.SIGTSTP)
        time.sleep(0.2)
        calibration = calibrate()
        memory_mb = sum(map(allocated_mb, family))
        open_files = sum(process.num_fds() for process in family)
        learner = psutil.Process(json.loads((run / "roles.json").read_text())[0]["pid"])
        learner_mb = allocated_mb(learner)
        core_seconds = sum(sum(process.cpu_times()[:2]) for process in family)
        launcher.send_signal(signal.SIGCONT)
        relative_rate = rate / calibration
        taken.append(
            Reading(total, memory_mb, open_files, relative_rate, rate, learner_mb, core_seconds)
        )
        print("  ".join(f"{k} {v:,.6g}" for k, v in taken[-1]._asdict().items()), flush=True)
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--warmup_minutes", type=float, default=10, help="a replay must be full")
    parser.add_argument("flags", nargs="*", help="for volley train")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        command = [sys.executable, "-m", "volley", "train", f"--run_dir={run}", "--frames=1B"]
        command += ["--set=learner.log_seconds=0.5", *arguments.flags]
        with (Path(scratch) / "log").open("wb") as log:
            launcher = psutil.Popen(command, stdout=log)
        try:
            time.sleep(60 * arguments.warmup_minutes)
            readings = watch(launcher, run, 30, 2 * (arguments.minutes - arguments.warmup_minutes))
        finally:
            launcher.terminate()
            launcher.wait()
    first, *_, last = readings
    cost_us = 1e6 * (last.core_seconds - first.core_seconds) / (last.frames - first.frames)
    print(
        f"From {first.frames:,} to {last.frames:,} frames, each cost {cost_us:.0f} µs of a core, "
        f"and the learner went from {first.learner_mb:.0f} to {last.learner_mb:.0f} MB."
    )
    is_flat = True
    for name, bound in BOUNDS.items():
        early, late = (
            statistics.fmean(getattr(reading, name) for reading in third)
            for third in (readings[:10], readings[-10:])
        )
        print(f"{name}: {early:,.4g} to {late:,.4g}, {late / early - 1:+.1%} (bound {bound:.0%})")
        is_flat &= abs(late / early - 1) <= bound
    sys.exit(0 if is_flat else "FAILED")


if __name__ == "__main__":
    main()
