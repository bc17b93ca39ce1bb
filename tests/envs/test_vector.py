import dataclasses
import itertools

import gymnasium
import numpy as np
import pytest
import tree
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from tests.support import action_tasks
from volley.common.errors import InputError
from volley.envs.config import EnvConfig
from volley.envs.factory import make_envs, make_envs_like, probe_spec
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


def listed(num_envs, mode, declared=None):
    return DictInfoToList(Native(num_envs, mode, declared=declared))


class Announced(Walk):
    def reset(self, *, seed=None, options=None):
        assert not options
        observation, info = super().reset(seed=seed)
        return observation, info | {"only_at_reset": 1}


def recorded(num_envs, mode):
    inner = RecordEpisodeStatistics(SyncVectorEnv([Announced] * num_envs, autoreset_mode=mode))
    return RecordEpisodeStatistics(inner, stats_key="outer")


def plain(num_envs=7):
    assert num_envs == 7
    return Walk()


def optional_size(num_envs=7):
    return copies(num_envs, "NextStep")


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
@pytest.mark.parametrize("name", ["copies", "Native", "listed"])
@pytest.mark.parametrize("mode", MODES)
def test_every_autoreset_mode_gives_whole_episodes(mode, name, slots, cap):
    envs, timesteps = played(name, slots, cap=cap, mode=mode)
    assert isinstance(envs, VectorEnvs)
    assert_whole_episodes(timesteps, cap)


@pytest.mark.parametrize(("mode", "cap"), [("SameStep", 100), ("Disabled", 100), ("NextStep", 2)])
def test_one_that_resets_only_all_slots_is_made_once_for_each(mode, cap, capsys):
    assert_whole_episodes(played("Native", mode=mode, resets="all", cap=cap)[1], cap)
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
        ("listed", {"mode": "SameStep", "declared": "NextStep"}, "Say what it does"),
    ],
)
def test_bad_vector_environments(name, options, message):
    with pytest.raises(InputError, match=message):
        played(name, **options)


def test_the_probe_finds_a_vector_environments_mask():
    config = EnvConfig("Taxi-v4", vectorize=True)
    assert probe_spec(config).action_mask.shape == (6,)


@pytest.mark.parametrize(("cap", "is_batch"), [(20, False), (500, True)])
def test_a_native_batch_is_given_up_only_for_a_cap_below_its_own(cap, is_batch):
    envs = make_envs(EnvConfig("CartPole-v1", vectorize=True, max_episode_frames=cap), [1, 2, 3])
    longest = max(each.episode_steps.max() for each in itertools.islice(random_play(envs, 0), 100))
    assert isinstance(envs, VectorEnvs) == is_batch
    assert longest > 20 if is_batch else longest == 20


@pytest.mark.parametrize("mode", MODES)
def test_what_vector_wrappers_count_is_logged_and_survives_another_slots_reset(mode):
    ends = [
        (timestep.episode_steps[slot], info)
        for timestep in played("recorded", mode=mode, cap=3)[1]
        for slot, info in dict(timestep.episode_info).items()
        if timestep.step.observation["length"][slot] <= 3
    ]
    assert len(ends) > 10
    for steps, info in ends:
        assert info["episode/l"] == info["outer/l"] == info["time"] == steps
        assert "only_at_reset" not in info


@pytest.mark.parametrize(("name", "is_batch"), [("plain", False), ("optional_size", True)])
def test_what_a_callable_returns_decides_if_its_num_envs_has_a_default(name, is_batch):
    envs, timesteps = played(name)
    assert isinstance(envs, VectorEnvs) == is_batch
    assert_whole_episodes(timesteps)


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("name", ["Taxi-v4", "CartPole-v1"])
def test_an_actor_refuses_to_differ_from_the_learner_about_masks(name, vectorize):
    config = EnvConfig(name, vectorize=vectorize)
    spec = probe_spec(config)
    make_envs_like(spec, config, [1, 2]).reset()
    other = dataclasses.replace(spec, has_action_mask=not spec.has_action_mask)
    with pytest.raises(InputError, match=r"unlike the learner's.*env\.mask_actions=false"):
        make_envs_like(other, config, [1, 2]).reset()
