"""Drives a search's schedule, with runs whose scores are a function of their settings."""

import json
import math
import shutil

from tests.support.made_up_runs import STORED, write_games
from volley.launch.rundir import search_folder, sweep_folder
from volley.launch.sweep import search_checks, sweep_file
from volley.launch.sweep.search_schedule import SearchSchedule

CHECKPOINT = min(STORED.glob("checkpoints/frames-*"))  # without one, a run cannot resume
TEXT = """\
envs: [CartPole-v1]
seeds: 2
settings: {frames: 1000, agent.learning_rate: 1e-6}
search:
  trials: 16
  confirmation_seeds: 3
  ranges:
    agent.learning_rate: {low: 1e-6, high: 1e-1, log: true}
    agent: {epochs: {low: 1, high: 8}}
    agent.optimizer: [adam, soap]
"""


def read(folder, text=TEXT):
    (folder / "s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return search_checks.settled(sweep_file.read(folder / "s.yaml").search)[0]


def create(folder, text=TEXT):
    search = read(folder, text)
    search_folder.write(folder, search)
    sweep_folder.write(folder, [])
    return folder


def schedule_of(folder):
    due = search_folder.read(folder).numbers_in("missing", "running", "failed")
    return SearchSchedule(folder, due, slice(None))


def peak(config):
    """Only the learning rate matters, and 1e-3 is the best."""
    return 100 - 10 * (math.log10(config.agent.learning_rate) + 3) ** 2 + config.seed


def play(run, score, share=1):
    frames = int(share * run.setup.config.frames)
    write_games(run.path / "episodes.csv", [(n, score) for n in range(100, frames + 1, 100)])
    figures = {"frames": frames, "episodes": frames // 100, "wall_seconds": 1, "mean_score": score}
    (run.path / "metrics.jsonl").write_text(json.dumps(figures) + "\n")
    (run.path / "checkpoints").mkdir(exist_ok=True)
    shutil.copy(CHECKPOINT, run.path / "checkpoints")
    if share == 1:
        (run.path / "summary.json").write_text(json.dumps(figures))


def drive(folder, score=peak, most_runs=1000):
    """Gives the share of its budget that each run trained. A score of None is a failure."""
    schedule, shares = schedule_of(folder), {}
    while len(shares) < most_runs and (run := schedule.next_run()):
        if (value := score(run.setup.config)) is None:
            shares[run.planned.path] = 0
            schedule.record(run, "it diverged")
            continue
        play(run, value, 0.5)
        shares[run.planned.path] = share = 1 if schedule.is_wanted(run) else 0.5
        play(run, value, share)
        schedule.record(run, None)
    return shares
