"""Trains on every game of a suite for a few updates, and evaluates the result.

.venv/bin/python benchmarks/all_games.py atari57
"""

import argparse
import concurrent.futures
import contextlib
import io
import math
import sys
import tempfile
from pathlib import Path

import volley
from volley.envs.suites import SUITES
from volley.launch.system import cores

# An untrained agent may never start a game, or never lose it.
SHORT_GAMES = {"env.max_episode_frames": 2000}


def try_game(run: Path) -> str:
    summary = volley.train(run, env=run.name, frames=8000, settings={"agent.envs": 8})
    result = volley.evaluate(run, episodes=1, settings=SHORT_GAMES)
    assert summary["learner_steps"] > 0 and math.isfinite(result["human_normalized"])
    return f"{summary['learner_steps']} updates, score {result['mean']:g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    games, failures, results = SUITES[parser.parse_args().suite], 0, sys.stdout
    with (
        tempfile.TemporaryDirectory() as scratch,
        concurrent.futures.ThreadPoolExecutor(cores.allowed_cores()) as pool,
        contextlib.redirect_stdout(io.StringIO()),
    ):
        for game, trial in [(game, pool.submit(try_game, Path(scratch, game))) for game in games]:
            failures += trial.exception() is not None
            print(f"{game}: {trial.exception() or trial.result()!s}", file=results, flush=True)
    print(f"{len(games) - failures} of {len(games)} games train and evaluate.")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
