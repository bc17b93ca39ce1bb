import itertools

import numpy as np
import pytest

from volley.envs import scores
from volley.envs.base import EnvSpec
from volley.envs.games import slot_seeds, whole_games
from volley.envs.step import Step, TimeStep


def timestep(is_first, is_last, score):
    is_first, is_last = np.atleast_1d(is_first, is_last)
    return TimeStep(Step((), (), (), is_first, is_last, is_last, (), ()), score, score)


def test_short_games_do_not_crowd_out_long_ones():
    lengths = np.array([2, 100, 3])
    play = (timestep(False, (t % lengths == 0) & (t > 0), lengths) for t in itertools.count())
    games = list(whole_games(play, EnvSpec((), (), frames_per_step=4), episodes=5))
    assert sorted(game.score for game in games) == [2, 2, 3, 100, 100]
    assert games[-1].length_frames == 400


@pytest.mark.parametrize("is_atari", [True, False])
def test_a_rollover_marks_its_own_game_and_a_penalty_none(is_atari):
    played = [[0, 999_500, 0, 300], [0, 50_000], [0, 100, -900], [0, -4000, -17_000]]
    play = (
        timestep(t == 0, t == len(game) - 1, score)
        for game in played
        for t, score in enumerate(np.array(game)[:, None])
    )
    games = whole_games(play, EnvSpec((), (), is_frame_stack=is_atari), episodes=4)
    assert [game.rolled_over for game in games] == [is_atari, False, False, False]


@pytest.mark.parametrize(("episodes", "slots"), [(1, 1), (16, 16), (17, 9), (30, 15), (1000, 16)])
def test_slots_share_games_evenly(episodes, slots):
    assert len(set(slot_seeds(1, episodes))) == slots


@pytest.mark.parametrize(("count", "t"), [(2, 12.7062), (10, 2.2622), (30, 2.0452), (1000, 1.9623)])
def test_interval_matches_the_t_table(count, t):
    values = np.arange(count) ** 2.0
    margin = t * values.std(ddof=1) / count**0.5
    low, high = scores.confidence_interval(values)
    assert ((high - low) / 2, (high + low) / 2) == pytest.approx((margin, values.mean()), rel=1e-4)


def test_one_game_has_no_interval():
    assert scores.confidence_interval([3.0]) is None


def test_human_normalized():
    assert scores.human_normalized("pong", -20.7) == 0
    assert scores.human_normalized("pong", 14.6) == 1
    assert scores.human_normalized("tetris", 1) is None
