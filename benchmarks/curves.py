"""Trains the runs of the figures on the agents' pages, and draws each as FOLDER/PAGE.png.

.venv/bin/python benchmarks/curves.py runs/curves            # again to resume
.venv/bin/python benchmarks/curves.py runs/curves sac

zoo_curves.csv holds the means of each run's evaluations.npz in DLR-RM/rl-trained-agents (MIT), at
commit cd35bde. Those runs had LunarLander-v2, HalfCheetah-v3 and Hopper-v3.
"""

import argparse
import csv
import importlib.resources
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import volley

ZOO, ATARI_100K = "RL Zoo", "Atari 100k"  # as the legend names them


class Page(NamedTuple):
    agents: list[str]
    frames: dict[str, str]  # the budget on each environment
    published_agents: list[str]  # the nearest that the source has
    source: str = ZOO
    seeds: tuple[int, ...] = (107, 108)


def classic_control(frames: str) -> dict[str, str]:
    return {"Acrobot-v1": frames, "LunarLander-v3": frames}


PAGES = {
    "impala": Page(["impala"], classic_control("500k"), ["A2C"]),
    "pqn": Page(["pqn"], classic_control("500k"), ["DQN"]),
    "dqn": Page(["dqn", "qr_dqn", "rainbow"], classic_control("100k"), ["DQN", "QR-DQN"]),
    "r2d2": Page(["r2d2"], classic_control("100k"), ["DQN"]),
    "sac": Page(["sac"], {"HalfCheetah-v5": "100k", "Hopper-v5": "1M"}, ["SAC"]),
    "bbf": Page(
        ["bbf"], {"boxing": "400k", "breakout": "400k"}, ["DrQ(eps)", "SPR"], ATARI_100K, (1, 2)
    ),
}


def published_points(source: str) -> list[list[str]]:
    """Gives each point's agent, environment, frames and score."""
    if source == ZOO:
        _, *rows = csv.reader(Path(__file__).with_name("zoo_curves.csv").read_text().splitlines())
        return rows
    table = importlib.resources.files(volley) / "launch/report/atari100k_scores.csv"
    scores = csv.DictReader(table.read_text().splitlines())
    return [[row["agent"], row["game"], "400k", row["score_mean"]] for row in scores]


def train(page: Page, agent: str, env: str, seed: int, folder: Path) -> Path:
    frames = page.frames[env]
    run = folder / agent / env / frames / f"seed-{seed}"  # as in zoo.py, whose runs then serve
    protocol = {"protocol": "classic"} if page.source == ATARI_100K else {}
    volley.train(run, agent=agent, env=env, frames=frames, seed=seed, **protocol)
    return run


def draw(name: str, folder: Path) -> None:
    page, report = PAGES[name], folder / "reports" / name
    runs = [
        train(page, agent, env, seed, folder)
        for agent in page.agents
        for env in page.frames
        for seed in page.seeds
    ]
    points = [row for row in published_points(page.source) if row[0] in page.published_agents]
    overlay = folder / page.source
    overlay.write_text("\n".join(["variant,env,frames,score", *map(",".join, points)]))
    flags = "--curves_only", f"--overlay={overlay}", f"--out={report}"
    subprocess.run([sys.executable, "-m", "volley", "report", *runs, *flags], check=True)
    shutil.copy(report / "curves_frames.png", folder / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pages", nargs="*", help=f"of {', '.join(PAGES)}. None is all")
    given = parser.parse_args()
    if unknown := set(given.pages) - PAGES.keys():
        parser.error(f"there is no figure for {', '.join(sorted(unknown))}")
    for name in given.pages or PAGES:
        draw(name, given.folder)


if __name__ == "__main__":
    main()
