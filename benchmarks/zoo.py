"""Trains the defaults on the tasks of docs/scores.md, and prints the scores of its table.

.venv/bin/python benchmarks/zoo.py runs/zoo                     # again to resume
.venv/bin/python benchmarks/zoo.py runs/zoo sac/Hopper --frames=100k
"""

import argparse
import contextlib
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import volley


class Row(NamedTuple):
    agent: str
    env: str
    frames: str
    episodes: int  # of the evaluation
    zoo_score: float | None


# Budgets and scores are from benchmark.md of DLR-RM/rl-baselines3-zoo (MIT), at commit 22e3ff2.
ROWS = [
    Row("ppo", "CartPole-v1", "100k", 48, 500),
    Row("ppo", "Acrobot-v1", "1M", 400, -73.5),
    Row("ppo", "LunarLander-v3", "1M", 96, 242),
    Row("ppo", "Pendulum-v1", "100k", 400, -172),
    Row("ppo", "HalfCheetah-v5", "1M", 16, 5819),
    Row("ppo", "Hopper-v5", "1M", 16, 2410),
    Row("ppo", "minigrid:MiniGrid-DoorKey-5x5-v0", "100k", 400, 0.964),
    Row("ppo", "FrozenLake-v1", "100k", 1000, None),
    Row("ppo", "Taxi-v4", "100k", 1000, None),
    Row("dqn", "CartPole-v1", "50k", 48, 500),
    Row("dqn", "Acrobot-v1", "100k", 400, -76.6),
    Row("dqn", "LunarLander-v3", "100k", 96, 154),
    Row("sac", "Pendulum-v1", "20k", 400, -157),
    Row("sac", "Hopper-v5", "1M", 16, 2326),
    # No recipe was tuned on these. Their scores are from commit 0088472.
    Row("ppo", "Walker2d-v5", "1M", 16, 3479),
    Row("ppo", "LunarLanderContinuous-v3", "1M", 96, 271),
    Row("ppo", "MountainCar-v0", "1M", 96, -110),
    Row("sac", "MountainCarContinuous-v0", "50k", 16, 94.7),
]


def score(row: Row, seed: int, folder: Path) -> float:
    """Gives the final policy's mean score. A run that has one is not played again."""
    run = folder / row.agent / row.env.rpartition(":")[2] / row.frames / f"seed-{seed}"
    result = run.with_suffix(".json")
    if not result.exists():
        with contextlib.redirect_stdout(sys.stderr):
            volley.train(run, agent=row.agent, env=row.env, frames=row.frames, seed=seed)
        result.write_text(json.dumps(volley.evaluate(run, episodes=row.episodes, seed=seed)))
    return json.loads(result.read_text())["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="parts of agent/environment. None is all rows")
    parser.add_argument("--frames", help="in place of each row's budget")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    given = parser.parse_args()
    rows = [
        row._replace(frames=given.frames or row.frames)
        for row in ROWS
        if any(name in f"{row.agent}/{row.env}" for name in given.names or [""])
    ]
    if not rows:
        parser.error(f"no row matches {' '.join(given.names)}")
    for row in rows:
        scores = [score(row, seed, given.folder) for seed in given.seeds]
        each, mean = ", ".join(f"{one:.4g}" for one in scores), f"{statistics.fmean(scores):.4g}"
        cells = f"`{row.agent}`", row.env, row.frames, row.episodes, each, mean, row.zoo_score or ""
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
