import contextlib
import itertools

import gymnasium
import numpy as np
import pytest

from volley.common.errors import InputError
from volley.envs.config import GAMES, PROTOCOLS, AtariConfig, identify
from volley.envs.factory import make_envs
from volley.envs.games import random_play, slot_seeds, whole_games


def atari(game, seeds=(1,), protocol="sticky", renders=False, **changes):
    config = AtariConfig(game, protocol=protocol, **(PROTOCOLS[protocol] | changes))
    return contextlib.closing(make_envs(config, seeds, renders=renders))


def gymnasium_twin(game, repeat=4, size=84, grey=True, stack=4, full=False):
    env = gymnasium.make(
        f"ALE/{game.title().replace('_', '')}-v5",
        frameskip=1,
        repeat_action_probability=0,
        full_action_space=full,
    )
    env = gymnasium.wrappers.AtariPreprocessing(env, 0, repeat, size, grayscale_obs=grey)
    return gymnasium.wrappers.FrameStackObservation(env, stack, padding_type="zero")


@pytest.mark.parametrize(
    ("game", "ours", "theirs"),
    [
        ("pong", {}, {}),
        ("breakout", {}, {}),
        ("space_invaders", {"full_action_set": True}, {"full": True}),
        ("breakout", {"action_repeat": 3, "stacked_frames": 2}, {"repeat": 3, "stack": 2}),
        ("breakout", {"grey": False, "screen_size": 64}, {"grey": False, "size": 64}),
        ("breakout", {"action_repeat": 1}, {"repeat": 1}),
    ],
)
def test_preprocessing_matches_gymnasiums_wrappers(game, ours, theirs):
    twin = gymnasium_twin(game, **theirs)
    generator = np.random.default_rng(0)
    with atari(game, sticky_probability=0, clip_rewards=False, **ours) as envs:
        assert envs.spec.action.maximum + 1 == twin.action_space.n
        timestep, expected = envs.reset(), twin.reset(seed=1)[0]
        for _ in range(400):
            # The two resize with different builds, which round differently.
            np.testing.assert_allclose(
                timestep.step.observation[0], expected.astype(int), atol=1, rtol=0
            )
            if timestep.step.is_last[0]:
                timestep, expected = envs.step(np.zeros(1, np.int32)), twin.reset()[0]
                continue
            action = generator.integers(twin.action_space.n, size=1, dtype=np.int32)
            timestep = envs.step(action)
            expected, reward, terminated, *_ = twin.step(action[0])
            assert (timestep.step.reward[0], timestep.step.is_terminal[0]) == (reward, terminated)


def first_steps(envs, count, seed=0):
    return list(itertools.islice(random_play(envs, seed), count))


def test_max_pooling_can_be_turned_off():
    with atari("space_invaders") as pooled, atari("space_invaders", max_pool=False) as plain:
        a, b = (
            np.array([s.step.observation for s in first_steps(e, 100)]) for e in (pooled, plain)
        )
    assert (a >= b).all() and (a > b).any()


@pytest.mark.parametrize(
    ("game", "low", "high"), [("breakout", 1, 2), ("space_invaders", 110, 200)]
)
def test_random_scores_are_unclipped_whole_games(game, low, high):
    episodes = 64 if game == "breakout" else 24
    with atari(game, slot_seeds(1, episodes), "classic") as envs:
        games = list(whole_games(random_play(envs, 1), envs.spec, episodes))
    assert low <= np.mean([game.score for game in games]) <= high


def test_rewards_are_clipped_but_the_return_is_not():
    with atari("space_invaders") as envs:
        steps = first_steps(envs, 200)
    assert max(each.step.reward[0] for each in steps) == 1
    assert steps[-1].episode_return[0] >= 5 * sum(each.step.reward[0] for each in steps)
    assert steps[-1].episode_steps[0] == 199


@pytest.mark.parametrize(("protocol", "signals"), [("classic", 5), ("sticky", 0)])
def test_a_lost_life_is_a_signal_and_the_game_goes_on(protocol, signals):
    with atari("breakout", protocol=protocol) as envs:
        steps = first_steps(envs, 700)
    end = next(i for i, each in enumerate(steps) if each.step.is_last[0])
    assert sum(each.step.life_lost[0] for each in steps[: end + 2]) == signals
    assert steps[end].step.is_terminal[0] and steps[end].step.is_last[0]


def test_the_cap_counts_frames_truncates_and_resets_cleanly():
    with atari("pong", protocol="classic", max_episode_frames=400) as envs:
        steps = first_steps(envs, 103)
    assert [i for i, each in enumerate(steps) if each.step.is_last[0]] == [100]
    last, fresh = steps[100], steps[101]
    assert last.step.is_last[0] and not last.step.is_terminal[0]
    assert fresh.step.is_first[0] and not fresh.step.observation[0, :3].any()
    assert (fresh.step.reward[0], fresh.episode_return[0], fresh.episode_steps[0]) == (0, 0, 0)


@pytest.mark.parametrize(
    ("changes", "differ"),
    [({"sticky_probability": 0}, False), ({}, True), ({"protocol": "classic"}, True)],
)
def test_slots_differ_by_sticky_actions_or_noops_alone(changes, differ):
    with atari("pong", (1, 2, 1), **changes) as envs:
        envs.reset()
        actions = np.random.default_rng(0).integers(6, size=(60, 1), dtype=np.int32)
        screens = np.array([envs.step(a.repeat(3)).step.observation for a in actions])
    assert (screens[:, 0] == screens[:, 2]).all()
    assert (screens[:, 0] != screens[:, 1]).any() == differ


def test_the_rendered_game_is_the_one_played():
    import cv2

    with atari("breakout", (3, 4), noop_max_frames=30, renders=True) as envs:
        for timestep in itertools.islice(random_play(envs, 0), 300):
            grey = cv2.cvtColor(envs.render(), cv2.COLOR_RGB2GRAY)
            small = cv2.resize(grey, (84, 84), interpolation=cv2.INTER_AREA)
            np.testing.assert_allclose(small.astype(int), timestep.step.observation[0, -1], atol=12)


@pytest.mark.slow
def test_every_single_player_game_steps():
    assert len(GAMES) > 100
    for game in GAMES:
        with atari(game, protocol="classic") as envs:
            assert first_steps(envs, 20)[-1].step.observation.shape == (1, 4, 84, 84), game


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("Pong", ("pong", None)),
        ("ALE/Pong-v5", ("pong", None)),
        ("PongNoFrameskip-v4", ("pong", "classic")),
        ("Pong-v4", ("pong", None)),
        ("space_invaders", ("space_invaders", None)),
        ("SpaceInvaders", ("space_invaders", None)),
        ("ALE/UpNDown-v5", ("up_n_down", None)),
        ("CartPole-v1", ("CartPole-v1", None)),
        ("Blackjack-v1", ("Blackjack-v1", None)),
    ],
)
def test_spellings(spelling, expected):
    assert identify(spelling) == expected


@pytest.mark.parametrize(
    ("spelling", "message"),
    [("pnog", "'pong'"), ("cartpole-v1", "'CartPole-v1'"), ("joust", "no single-player")],
)
def test_unknown_environments(spelling, message):
    with pytest.raises(InputError, match=message):
        identify(spelling)
