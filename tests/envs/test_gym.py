import itertools

import gymnasium
import numpy as np
import pytest

from tests.support.runs import TASKS
from volley.common.errors import InputError
from volley.envs import specs
from volley.envs.config import EnvConfig, identify
from volley.envs.factory import make_envs
from volley.envs.games import random_play


def test_steps_equal_the_environments_own():
    envs = make_envs(EnvConfig("CartPole-v1"), [5, 6])
    twin = gymnasium.make("CartPole-v1")
    timestep, expected, total = envs.reset(), twin.reset(seed=6)[0], 0
    for action in np.random.default_rng(0).integers(2, size=(200, 2), dtype=np.int32):
        np.testing.assert_array_equal(timestep.step.observation[1], expected)
        assert timestep.episode_return[1] == timestep.episode_steps[1] == total
        was_last, timestep = timestep.step.is_last[1], envs.step(action)
        expected = twin.reset()[0] if was_last else twin.step(action[1])[0]
        total = 0 if was_last else total + 1
        assert timestep.step.is_first[1] == was_last


@pytest.mark.parametrize(
    "name", ["Pendulum-v1", "Blackjack-v1", "FrozenLake-v1", f"{TASKS}:Nested"]
)
def test_any_space_fits_its_spec(name):
    envs = make_envs(EnvConfig(name), [1, 2, 3])
    for timestep in itertools.islice(random_play(envs, 0), 50):
        specs.check(specs.with_leading(envs.spec.observation, 3), timestep.step.observation, name)
        assert (timestep.step.is_last >= timestep.step.is_terminal).all()


def test_a_reward_may_be_an_array_of_one_number():
    envs = make_envs(EnvConfig(f"{__file__}:boxed_rewards"), [1, 2, 3])
    steps = list(itertools.islice(random_play(envs, 0), 1, 60))
    assert any(timestep.step.is_first.any() for timestep in steps)
    assert all((timestep.step.reward == ~timestep.step.is_first).all() for timestep in steps)


def boxed_rewards():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), np.atleast_1d)


def test_the_cap_and_clipping_apply_too():
    envs = make_envs(EnvConfig("Pendulum-v1", clip_rewards=True, max_episode_frames=7), [2])
    steps = list(itertools.islice(random_play(envs, 0), 8))
    assert steps[7].step.is_last[0] and not steps[7].step.is_terminal[0]
    assert not steps[6].step.is_last[0]
    assert steps[7].step.reward[0] == -1 and steps[7].episode_return[0] < -7


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{TASKS}:not_an_env", "returned int"),
        (f"{TASKS}:Spoot", "Did you mean 'Spot'"),
        ("missing.py:make", "cannot load missing.py:make"),
        ("no_such_module:make", "No module named"),
    ],
)
def test_bad_plugins(name, message):
    with pytest.raises(InputError, match=message):
        make_envs(EnvConfig(name), [1])


def test_an_unknown_id_may_lack_its_module():
    with pytest.raises(InputError, match="goes as module:Id"):
        identify("MiniGrid-DoorKey-5x5-v0")


def test_an_observation_that_a_cast_would_ruin_is_refused():
    with pytest.raises(specs.SpecMismatchError, match=r"expected uint8.*got float64"):
        make_envs(EnvConfig(f"{TASKS}:Lossy"), [1]).reset()
