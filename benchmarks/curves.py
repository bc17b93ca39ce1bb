"""Trains the runs of the figures on the agents' pages, and draws each as FOLDER/PAGE.png.

.venv/bin/python benchmarks/curves.py runs/curves            # again to resume
.venv/bin/python benchmarks/curves.py runs/curves sac

zoo_curves.csv holds the means of each run's evaluations.npz in DLR-RM/rl-trained-agents (MIT), at
commit cd35bde. Those runs had LunarLander-v2, HalfCheetah-v3 and Hopper-v3.
"""

import argparse
import csv
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import volley
from volley.launch.report import atari100k

ZOO, ATARI_100K = "RL Zoo", "Atari 100k"  # as the legend names them
DOPAMINE = "Dopamine"  # whose curves come with `volley report`
TEACHER_FRAMES, TEACHER_GAMES = "300k", 100  # of the PPO that BC imitates


class Page(NamedTuple):
    agents: list[str]
    frames: dict[str, str]  # the budget on each environment
    published_agents: list[str]  # the nearest that the source has
    source: str = ZOO
    seeds: tuple[int, ...] = (107, 108)


def classic_control(frames: str) -> dict[str, str]:
    return {"Acrobot-v1": frames, "LunarLander-v3": frames}


PAGES = {
    "ppo": Page(["ppo"], {"breakout": "2M", "pong": "2.5M"}, ["Nature CNN"], DOPAMINE),
    "impala": Page(["impala"], classic_control("500k"), ["A2C"]),
    "pqn": Page(["pqn"], classic_control("500k"), ["DQN"]),
    "dqn": Page(["dqn", "qr_dqn", "rainbow"], classic_control("100k"), ["DQN", "QR-DQN"]),
    "apex": Page(["apex", "der"], classic_control("100k"), ["DQN"]),
    "bc": Page(["bc"], classic_control("20k"), ["DQN"]),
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
    return [
        [agent, game, "400k", str(score)]
        for (agent, _), scores in atari100k.published_scores().items()
        for game, score in scores.items()
    ]


def overlay_flag(page: Page, folder: Path) -> str:
    if page.source == DOPAMINE:
        return f"--published={','.join(page.published_agents)}"
    points = [row for row in published_points(page.source) if row[0] in page.published_agents]
    overlay = folder / page.source
    overlay.write_text("\n".join(["variant,env,frames,score", *map(",".join, points)]))
    return f"--overlay={overlay}"


def command(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "volley", *map(str, arguments)], check=True)


def teachers_games(env: str, folder: Path) -> Path:
    teacher, games = folder / "teachers" / env, folder / "teachers" / f"{env}.parquet"
    if not games.exists():
        volley.train(teacher, agent="ppo", env=env, frames=TEACHER_FRAMES, seed=1)
        command("record", teacher, f"--episodes={TEACHER_GAMES}", "--seed=1", f"--out={games}")
    return games


def train(page: Page, agent: str, env: str, seed: int, folder: Path) -> Path:
    frames = page.frames[env]
    run = folder / agent / env / frames / f"seed-{seed}"  # as in zoo.py, whose runs then serve
    flags: dict[str, Any] = {"protocol": "classic"} if page.source == ATARI_100K else {}
    if agent == "bc":
        flags["dataset"] = teachers_games(env, folder)
        flags["settings"] = {"evaluator.every_frames": "2k", "evaluator.episodes": 20}
    volley.train(run, agent=agent, env=env, frames=frames, seed=seed, **flags)
    return run


def draw(name: str, folder: Path) -> None:
    page, report = PAGES[name], folder / "reports" / name
    runs = [
        train(page, agent, env, seed, folder)
        for agent in page.agents
        for env in page.frames
        for seed in page.seeds
    ]
    scores = "evaluation" if name == "bc" else "training"  # a clone plays no games as it trains
    flags = "--curves_only", f"--scores={scores}", overlay_flag(page, folder), f"--out={report}"
    command("report", *runs, *flags)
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
