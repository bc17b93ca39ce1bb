import itertools

import gymnasium
import numpy as np
import pytest
import tree
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.support import action_tasks
from volley.common.errors import InputError
from volley.envs.config import EnvConfig
from volley.envs.factory import make_envs, probe_spec
from volley.envs.games import random_play
from volley.envs.vector import VectorEnvs

MODES = [mode.value for mode in AutoresetMode]


class Walk(action_tasks.Strict):
    """Shows its episode's length and its time. Odd lengths end in truncation."""

    observation_space = gymnasium.spaces.Dict(
        length=gymnasium.spaces.Discrete(5), time=gymnasium.spaces.Box(0, 9, (1,))
    )

    def show(self):
        if self.time == 0:
            self.steps = int(self.np_random.integers(1, 5))
        mask = self.mask = np.arange(4) == (self.steps + self.time) % 4
        return {"length": self.steps, "time": np.float32([self.time])}, {"action_mask": mask}

    def step(self, action):
        observation, _, *ends, info = super().step(action)
        is_over, is_odd = any(ends), self.steps % 2 == 1
        return observation, self.time, is_over and not is_odd, is_over and is_odd, info


class Native(gymnasium.vector.VectorEnv):
    """Behaves as a vector environment of another library, which may lack `reset_mask`."""

    def __init__(self, num_envs, mode, resets="some", declared=None):
        self.inner, self.resets, self.num_envs = copies(num_envs, mode), resets, num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(declared or mode)}
        for name in ("observation_space", "action_space"):
            setattr(self, name, getattr(self.inner, name))
            setattr(self, f"single_{name}", getattr(self.inner, f"single_{name}"))
        self.step = self.inner.step

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed, options=options if self.resets == "some" else None)


def copies(num_envs, mode):
    return SyncVectorEnv([Walk] * num_envs, autoreset_mode=mode)


def fixed_size():
    return gymnasium.make_vec("CartPole-v1", 4)


def wrong_size(num_envs):
    return gymnasium.make_vec("CartPole-v1", 4)


def normalized(num_envs):
    return gymnasium.make_vec(
        "CartPole-v1", num_envs, "sync", wrappers=[gymnasium.wrappers.NormalizeObservation]
    )


def played(name, slots=3, steps=60, cap=100, **kwargs):
    config = EnvConfig(f"{__file__}:{name}", max_episode_frames=cap, kwargs=kwargs)
    envs = make_envs(config, range(5, 5 + slots))
    return envs, list(itertools.islice(random_play(envs, 0), steps))


def assert_whole_episodes(timesteps, cap=100):
    """Each slot shows times 0, 1, ... up to the episode's length, and then begins again."""
    for slot in range(len(timesteps[0].episode_steps)):
        time = 0
        for timestep in timesteps:
            step = tree.map_structure(lambda rows: rows[slot], timestep.step)  # noqa: B023
            length = step.observation["length"]
            assert step.observation["time"] == step.reward == timestep.episode_steps[slot] == time
            assert timestep.episode_return[slot] == time * (time + 1) / 2
            assert (step.is_first, step.is_last) == (time == 0, time == min(length, cap))
            assert step.is_terminal == (time == length and length % 2 == 0)
            assert np.flatnonzero(step.action_mask).tolist() == [(length + time) % 4]
            info = dict(timestep.episode_info).get(slot)
            assert (info["time"] == time and len(info) == 2) if step.is_last else info is None
            time = 0 if step.is_last else time + 1


@pytest.mark.parametrize("cap", [100, 2])
@pytest.mark.parametrize("slots", [1, 3])
@pytest.mark.parametrize("name", ["copies", "Native"])
@pytest.mark.parametrize("mode", MODES)
def test_every_autoreset_mode_gives_whole_episodes(mode, name, slots, cap):
    envs, timesteps = played(name, slots, cap=cap, mode=mode)
    assert isinstance(envs, VectorEnvs)
    assert_whole_episodes(timesteps, cap)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_one_that_resets_only_all_slots_is_made_once_for_each(mode, capsys):
    assert_whole_episodes(played("Native", mode=mode, resets="all")[1])
    assert "Each slot gets a copy with num_envs=1" in capsys.readouterr().err


def test_copies_play_the_same_games_as_single_environments():
    ours, theirs = played("copies", mode="NextStep")[1], played("Walk")[1]
    tree.map_structure(np.testing.assert_array_equal, ours, theirs)


def test_an_id_gets_its_native_batch_with_its_keywords_and_seeds():
    config = EnvConfig("CartPole-v1", vectorize=True, kwargs={"max_episode_steps": 3})
    envs = make_envs(config, [1, 2])
    assert type(envs._env.own).__name__ == "CartPoleVectorEnv"
    timesteps = list(itertools.islice(random_play(envs, 0), 6))
    assert [each.episode_steps[1] for each in timesteps] == [0, 1, 2, 3, 0, 1]
    same, other = (make_envs(config, seeds).reset().step.observation for seeds in ([1, 2], [3, 4]))
    assert (same == timesteps[0].step.observation).all() and (same != other).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fixed_size", {}, "Give it a parameter `num_envs`"),
        ("wrong_size", {}, "got num_envs=3.* with num_envs=4"),
        ("normalized", {}, "statistics a run cannot keep"),
        ("copies", {"num_envs": 2}, "env.kwargs cannot"),
        ("Native", {"mode": "SameStep", "declared": "NextStep"}, "Say what it does"),
        ("Native", {"mode": "NextStep", "declared": "SameStep"}, "has no 'final_obs'"),
        ("Native", {"mode": "NextStep", "resets": "all", "cap": 2}, "cannot reset single slots"),
    ],
)
def test_bad_vector_environments(name, options, message):
    with pytest.raises(InputError, match=message):
        played(name, **options)


def test_the_probe_finds_a_vector_environments_mask():
    config = EnvConfig("Taxi-v4", vectorize=True)
    assert probe_spec(config).action_mask.shape == (6,)
