"""Starts the real `volley` command, and reads what a run leaves behind."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

EXECUTABLE = str(Path(sys.executable).with_name("volley"))
TASKS = Path(__file__).with_name("tasks.py")
TRUSTED = "--set=launcher.trusted_network=true"  # for several learners, and for Reverb


def task(name):
    return f"--env={TASKS}:{name}"


def sets(**settings):
    """`agent__epochs=1` gives `--set=agent.epochs=1`."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not true after {seconds} s"
        time.sleep(0.05)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _reset_signals():
    # Under nohup or in the background, pytest itself ignores these and would pass that on.
    for number in (signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)


class Run:
    def __init__(self, path):
        self.path = path

    def json(self, name):
        return json.loads((self.path / name).read_text())

    @property
    def summary(self):
        return self.json("summary.json")

    def rows(self, name="episodes.csv"):
        with (self.path / name).open() as file:
            return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]

    @property
    def metrics(self):
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @property
    def checkpoints(self):
        return sorted(self.path.glob("checkpoints/frames-*.npz"))

    @property
    def saved_frames(self):
        return max((int(path.stem.split("-")[1]) for path in self.checkpoints), default=0)

    @property
    def pids(self):
        return {f"{r['role']} {r['index']}": r["pid"] for r in self.json("roles.json")}

    def await_progress(self, frames=1000):
        goal = self.saved_frames + frames
        wait_for(lambda: self.saved_frames >= goal)

    def assert_whole_records(self):
        rows, summary = self.rows(), self.summary
        assert len(rows) == summary["episodes"] > 0
        for frames in ([row["frames"] for row in rows], [m["frames"] for m in self.metrics]):
            assert frames == sorted(set(frames))
            assert frames[-1] <= summary["frames"]
        seconds = [row["wall_seconds"] for row in rows]
        assert seconds == sorted(seconds)


class Volley:
    def __init__(self, folder):
        self.folder = folder
        self.run = Run(folder / "run é")
        self._processes = []

    def start(self, *arguments, prefix=(), env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        process = subprocess.Popen(
            [*prefix, EXECUTABLE, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            text=True,
            start_new_session=True,
            preexec_fn=_reset_signals,
            **(pipes | options),
        )
        self._processes.append(process)
        return process

    def finish(self, process, status=0, seconds=500, typed=None):
        out, err = process.communicate(typed, timeout=seconds)
        assert process.returncode == status, f"{out}\n{err}"
        return subprocess.CompletedProcess(process.args, status, out, err)

    def __call__(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def start_training(self, *arguments, **options):
        return self.start("train", f"--run_dir={self.run.path}", *arguments, **options)

    def train(self, *arguments, status=0, **options):
        return self.finish(self.start_training(*arguments, **options), status)

    def evaluate(self, *arguments, source=None):
        return json.loads(self("eval", source or self.run.path, "--json", *arguments).stdout)

    def end_all(self):
        for process in self._processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
