"""A run's counters, computed from the unrolls that the learner trains on."""

import dataclasses
import json
import statistics
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from volley.envs.games import Game
from volley.envs.scores import SCORE_WINDOW_GAMES

if TYPE_CHECKING:  # reading a checkpoint needs no TensorFlow
    from volley.rl.tables.unrolls import Unroll


def passes_mark(before_frames: int, after_frames: int, every_frames: int | None) -> bool:
    """Whether a multiple of `every_frames` lies between two counts."""
    return every_frames is not None and after_frames // every_frames > before_frames // every_frames


class Ending(NamedTuple):
    frames: int  # the run's count when the game ended
    actor: int
    game: Game


@dataclasses.dataclass
class Counters:
    frames: int = 0
    steps: int = 0
    episodes: int = 0
    learner_steps: int = 0
    score_rollovers: int = 0
    wall_seconds: float = 0.0
    # These two leave out every start-up.
    steady_frames: int = 0
    steady_seconds: float = 0.0
    recent_scores: list[float] = dataclasses.field(default_factory=list)

    @property
    def mean_score(self) -> float | None:
        return statistics.fmean(self.recent_scores) if self.recent_scores else None

    @property
    def has_full_window(self) -> bool:
        return len(self.recent_scores) == SCORE_WINDOW_GAMES

    @property
    def frames_per_second(self) -> float | None:
        return self.steady_frames / self.steady_seconds if self.steady_seconds else None

    def reached(self, score: float | None) -> bool:
        """Needs a full window, so that a few lucky games cannot end a run."""
        if score is None or self.mean_score is None:
            return False
        return self.has_full_window and self.mean_score >= score

    def count(
        self, batch: "Unroll", frames_per_step: int, is_recorded: bool = False
    ) -> list[Ending]:
        """Adds a batch, and gives the games that ended in it. Recorded ones are not the agent's."""
        # Row 0 was counted as the last row of the unroll before. A reset is no step.
        is_step = ~batch.steps.is_first[1:]
        steps_so_far = self.steps + np.cumsum(is_step).reshape(is_step.shape)
        infos = {slot: json.loads(text) for slot, text in enumerate(batch.episode_info) if text}
        # A game of no steps is filler, or was lost with its actor.
        is_ending = batch.steps.is_last[1:] & (batch.episode_steps[1:] > 0) & (not is_recorded)
        endings = [
            Ending(
                frames=int(steps_so_far[time, slot]) * frames_per_step,
                actor=int(batch.origin.actor[slot]),
                game=Game(
                    score=float(batch.episode_return[time + 1, slot]),
                    length_frames=int(batch.episode_steps[time + 1, slot]) * frames_per_step,
                    truncated=not batch.steps.is_terminal[time + 1, slot],
                    info=infos.get(slot, {}).get(str(time + 1), {}),
                ),
            )
            for time, slot in np.argwhere(is_ending)
        ]
        self.steps = int(steps_so_far[-1, -1])
        self.frames = self.steps * frames_per_step
        self.episodes += len(endings)
        scores = self.recent_scores + [ending.game.score for ending in endings]
        self.recent_scores = scores[-SCORE_WINDOW_GAMES:]
        return endings
