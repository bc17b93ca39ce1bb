"""Kills roles and launchers at random, and checks each time that the run has come through.

    .venv/bin/python -m benchmarks.chaos --kills=50 [--cluster] [--inference_workers=N]

After each `kill -9`, the run must go on or resume, keep all that it had saved, lose no more than
one checkpoint interval of work, have whole records and leave no orphan. Each agent then meets a
damaged newest checkpoint and a full disk. The last needs root, to mount a small file system.

With `--cluster`, which needs root and sshd, the learner and each actor have a network namespace of
their own, the SSH launcher starts them, and some kills take all that runs on an actor's host.

With `--inference_workers`, inference is central, and its workers are killed too.
"""

import argparse
import collections
import contextlib
import csv
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from tests.support.hosts import Site

ACTORS = 2
CHECKPOINT_SECONDS = 3
LOG_SECONDS = 0.2
SLACK_SECONDS = 1.5  # a save is due only between batches
SETTINGS = {
    "checkpoint.every_seconds": CHECKPOINT_SECONDS,
    "learner.log_seconds": LOG_SECONDS,
    "launcher.max_restarts": 10,  # kills may come faster than checkpoints
}


def check(is_true: object, claim: str) -> None:
    if not is_true:
        sys.exit(f"FAILED: {claim}")


def await_true(condition: Callable[[], object], claim: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        check(time.monotonic() < deadline, f"{claim} within {seconds} s")
        time.sleep(0.05)


def is_gone(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


class Run:
    def __init__(
        self, folder: Path, agent: str, env: str, workers: int | None, log: Path, site: Site | None
    ) -> None:
        """`workers` is None for local inference."""
        self.path, self.log, self.site = folder / agent, log, site
        self.kinds = ["learner", *["actor"] * ACTORS, *["inference"] * (workers or 0)]
        inference = {"actors.inference": "local" if workers is None else "central"}
        settings = SETTINGS | inference | {"actors.inference_workers": workers}
        self._command = [sys.executable, "-m", "volley", "train", f"--run_dir={self.path}"]
        self._command += [f"--agent={agent}", f"--env={env}", "--frames=1B"]
        self._command += [f"--set={key}={value}" for key, value in settings.items()]
        if site:
            hosts = "learner: {hosts: [head]}\nactor: {hosts: [left, right]}"
            cluster = site.cluster(f"{hosts}\nssh: {site.serve_ssh()}")
            self._command = [*site.head.prefix, *self._command, "--launcher=ssh", cluster]
        else:
            self._command.append(f"--actors={ACTORS}")

    def start(self) -> None:
        with self.log.open("ab") as output:
            self.launcher = psutil.Popen(self._command, stdout=output, stderr=output)

    def kill_launcher(self) -> None:
        family = self.launcher.children(recursive=True)
        for host in self.site.hosts if self.site else ():
            family += map(psutil.Process, host.processes())
        self.launcher.kill()
        self.launcher.wait()
        await_true(lambda: all(map(is_gone, family)), "no orphan", seconds=10)

    @property
    def roles(self) -> list[dict]:
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.path / "roles.json").read_text())
        return []

    def pids(self, *kinds: str) -> list[int]:
        return [each["pid"] for each in self.roles if each["role"] in kinds]

    def is_whole(self) -> bool:
        self.check_running()
        running = [each["pid"] for each in self.roles if each["state"] == "running"]
        return sum(map(psutil.pid_exists, running)) == len(self.kinds)

    def check_running(self) -> None:
        check(self.launcher.poll() is None, f"it runs on; see {self.log}")

    @property
    def checkpoints(self) -> list[Path]:
        return sorted(self.path.glob("checkpoints/frames-*.npz"))

    @property
    def saved_frames(self) -> int:
        return max((int(path.stem.split("-")[1]) for path in self.checkpoints), default=0)

    def whole_lines(self, name: str) -> list[str]:
        path = self.path / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def unsaved_seconds(self) -> float:
        """Gives the span of the metrics that were logged after the newest checkpoint."""
        saved = self.saved_frames
        lines = map(json.loads, self.whole_lines("metrics.jsonl"))
        times = [line["wall_seconds"] for line in lines if line["frames"] >= saved]
        return max(times, default=0) - min(times, default=0)

    def await_progress(self) -> None:
        saved = self.saved_frames
        await_true(lambda: self.check_running() or self.saved_frames > saved, "a new checkpoint")

    def stop_and_check_records(self) -> None:
        self.launcher.terminate()
        check(self.launcher.wait(15) == 128 + signal.SIGTERM, "it stops on SIGTERM")
        summary = json.loads((self.path / "summary.json").read_text())
        games = self.check_records()
        check(len(games) == summary["episodes"], "the games are those that the summary counts")

    def check_records(self) -> list[dict[str, str]]:
        games = list(csv.DictReader(self.whole_lines("episodes.csv")))
        check(all(len(game) == 6 and all(game.values()) for game in games), "no row is torn")
        for rows in (games, map(json.loads, self.whole_lines("metrics.jsonl"))):
            frames = [int(row["frames"]) for row in rows]
            check(frames == sorted(set(frames)), "no row is doubled or out of order")
        return games


def kill_once(run: Run, chance: random.Random) -> tuple[str, float]:
    """Gives the victim, and the seconds of work that were lost."""
    time.sleep(chance.uniform(0, 2 * CHECKPOINT_SECONDS))
    victim = chance.choice(["launcher", *dict.fromkeys(run.kinds), *(["host"] if run.site else [])])
    pids, saved = run.pids(*run.kinds), run.saved_frames
    if victim == "launcher":
        run.kill_launcher()
    elif victim == "host":
        chance.choice([run.site.left, run.site.right]).crash()
    else:
        target = psutil.Process(chance.choice(run.pids(victim)))
        is_all_restarted = victim == "learner" and not run.site
        family = (run.launcher if is_all_restarted else target).children(recursive=True)
        target.kill()
    lost_seconds = run.unsaved_seconds() if victim in ("launcher", "learner") else 0.0
    if victim == "launcher":
        run.start()
        if chance.random() < 0.3:  # again, at some point of the start-up
            time.sleep(chance.uniform(0, 8))
            run.kill_launcher()
            run.start()
    elif victim != "host":
        await_true(lambda: all(map(is_gone, [target, *family])), "no orphan", seconds=10)
    await_true(lambda: run.pids(*run.kinds) != pids and run.is_whole(), "all roles are back")
    check(run.saved_frames >= saved, "what was saved stays")
    check(lost_seconds <= CHECKPOINT_SECONDS + SLACK_SECONDS, f"{lost_seconds} s is one interval")
    run.await_progress()
    run.check_records()
    return victim, lost_seconds


def damage_newest_checkpoint(run: Run) -> None:
    newest = run.checkpoints[-1]
    os.truncate(newest, newest.stat().st_size // 2)
    run.start()
    await_true(lambda: not newest.exists(), "the damaged checkpoint is set aside")
    run.await_progress()
    check(f"{newest.name} is damaged" in run.log.read_text(), "it warns of the damage")


def fill_disk(run: Run) -> None:
    filler = run.path.parent / "filler"
    while run.launcher.poll() is None:  # again and again, since pruning frees some
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while file.write(bytes(2**20)):
                pass
        time.sleep(0.05)
    check(run.launcher.returncode == 1, "a full disk ends the run with status 1")
    check("No space left on device" in run.log.read_text(), "it names the full disk")
    saved = run.saved_frames
    filler.unlink()
    run.start()
    run.await_progress()
    check(f"checkpoint at {saved:,} frames" in run.log.read_text(), "it resumes from its last save")


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[bool]:
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1g", "chaos", folder]
    is_mounted = not subprocess.run(mount, capture_output=True).returncode
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", default=["ppo", "dqn"])
    parser.add_argument("--env", default="breakout")
    parser.add_argument("--kills", type=int, default=50, help="over all agents")
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--inference_workers", type=int, help="0 puts inference in the learner")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chance, scratch = random.Random(arguments.seed), Path(tempfile.mkdtemp(prefix="chaos-"))
    with small_disk(scratch / "disk") as can_fill:
        for agent in arguments.agents:
            site = Site(Path(tempfile.mkdtemp(dir=scratch))) if arguments.cluster else None
            workers, log = arguments.inference_workers, scratch / f"{agent}.log"
            run = Run(scratch / "disk", agent, arguments.env, workers, log, site)
            run.start()
            try:
                run.await_progress()
                kills = [
                    kill_once(run, chance) for _ in range(arguments.kills // len(arguments.agents))
                ]
                run.stop_and_check_records()
                damage_newest_checkpoint(run)
                if can_fill:
                    fill_disk(run)
                run.stop_and_check_records()
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    run.launcher.kill()
                if site:
                    site.close()
            victims = dict(collections.Counter(victim for victim, _ in kills))
            print(
                f"{agent}: came through {victims}, a damaged checkpoint"
                f"{' and a full disk' if can_fill else ''}. The longest loss was "
                f"{max(lost for _, lost in kills):.1f} s, of {CHECKPOINT_SECONDS} s between saves.",
                flush=True,
            )


if __name__ == "__main__":
    main()
