"""A curriculum: the lake gets more slippery each time that the agent has mastered it.

Each stage is a run that starts from the one before. After an interruption, run this again.

python examples/curriculum.py
"""

from collections.abc import Sequence
from pathlib import Path

import volley

# How often a move goes as intended, and the share of crossings that ends the stage.
STAGES = [(1.0, 0.9), (0.7, 0.7), (1 / 3, 0.6)]


def train(folder: Path, stages: Sequence[tuple[float, float]], frames_each: int) -> None:
    previous = None
    for number, (success_rate, goal) in enumerate(stages, start=1):
        run = folder / f"stage-{number}"
        volley.train(
            run,
            env="FrozenLake-v1",
            settings={"env.kwargs.success_rate": success_rate},
            init_from=previous,
            stop_at_score=goal,
            frames=frames_each,
        )
        previous = run


if __name__ == "__main__":
    train(Path("runs/lake"), STAGES, frames_each=200_000)
