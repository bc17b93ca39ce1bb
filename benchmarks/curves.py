"""Trains the runs of the figures on the agents' pages, and draws each as FOLDER/PAGE.png.

.venv/bin/python benchmarks/curves.py runs/curves            # again to resume
.venv/bin/python benchmarks/curves.py runs/curves sac

zoo_curves.csv holds the means of each run's evaluations.npz in DLR-RM/rl-trained-agents (MIT), at
commit cd35bde. Those runs had LunarLander-v2, HalfCheetah-v3 and Hopper-v3.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import volley

SEEDS = 107, 108


class Page(NamedTuple):
    agents: list[str]
    frames: dict[str, str]  # the budget on each environment
    zoo_agents: list[str]  # the nearest that it has


def classic_control(frames: str) -> dict[str, str]:
    return {"Acrobot-v1": frames, "LunarLander-v3": frames}


PAGES = {
    "impala": Page(["impala"], classic_control("500k"), ["A2C"]),
    "pqn": Page(["pqn"], classic_control("500k"), ["DQN"]),
    "dqn": Page(["dqn", "qr_dqn", "rainbow"], classic_control("100k"), ["DQN", "QR-DQN"]),
    "r2d2": Page(["r2d2"], classic_control("100k"), ["DQN"]),
    "sac": Page(["sac"], {"HalfCheetah-v5": "100k", "Hopper-v5": "1M"}, ["SAC"]),
}


def train(agent: str, env: str, frames: str, seed: int, folder: Path) -> Path:
    run = folder / agent / env / frames / f"seed-{seed}"  # as in zoo.py, whose runs then serve
    volley.train(run, agent=agent, env=env, frames=frames, seed=seed)
    return run


def draw(name: str, folder: Path) -> None:
    page, report = PAGES[name], folder / "reports" / name
    runs = [
        train(agent, env, frames, seed, folder)
        for agent in page.agents
        for env, frames in page.frames.items()
        for seed in SEEDS
    ]
    heading, *rows = Path(__file__).with_name("zoo_curves.csv").read_text().splitlines()
    wanted = tuple(f"{agent}," for agent in page.zoo_agents)
    overlay = folder / "RL Zoo"  # the legend shows this name
    overlay.write_text("\n".join([heading, *(row for row in rows if row.startswith(wanted))]))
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
