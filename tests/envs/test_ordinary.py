"""Habits of ordinary environments that must not change what Volley stores or learns."""

import itertools
import json
import random
import sys

import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation

from tests.support import ordinary_tasks
from volley.common.errors import InputError
from volley.envs import specs
from volley.envs.config import EnvConfig
from volley.envs.factory import make_envs, probe_spec
from volley.envs.games import random_play
from volley.envs.specs import ArraySpec
from volley.envs.statistics import Moments, NormalizingWrappers


def config(name, **settings):
    return EnvConfig(f"{ordinary_tasks.__file__}:{name}", **settings)


def test_global_generators_and_spaces_follow_the_seeds():
    def draws(seeds, inherited_seed):
        np.random.seed(inherited_seed)
        random.seed(inherited_seed)
        play = random_play(make_envs(config("GlobalRandom"), seeds), 0)
        return np.stack([timestep.step.observation for timestep in itertools.islice(play, 4)])

    first = draws([1, 2], inherited_seed=0)
    np.testing.assert_array_equal(draws([1, 2], inherited_seed=9), first)
    assert (draws([3, 4], inherited_seed=0) != first).all()  # as in another fork


def test_reading_a_spec_leaves_the_callers_generators_alone():
    def draws(between):
        np.random.seed(5)
        random.seed(5)
        between()
        return np.random.random(), random.random()

    assert draws(lambda: probe_spec(config("GlobalRandom"))) == draws(lambda: None)


def test_an_environment_cannot_change_the_action_that_is_stored():
    envs = make_envs(config("ScalesAction"), [1, 2])
    envs.reset()
    action = np.float32([[0.25], [0.5]])
    assert envs.step(action).step.reward.tolist() == [2.5, 5]
    assert action.tolist() == [[0.25], [0.5]]


def test_slots_that_share_a_buffer_show_their_own_observations():
    together = make_envs(config("SharedBuffer"), [1, 2]).reset().step.observation
    alone = [
        make_envs(config("SharedBuffer"), [seed]).reset().step.observation[0] for seed in (1, 2)
    ]
    np.testing.assert_array_equal(together, alone)


def test_an_environment_that_cannot_be_copied_may_normalise_its_rewards():
    envs = make_envs(config("normalized_simulator"), [1])
    is_positive = envs.reset().step.observation[:, 0] > 0
    assert envs.step(np.int32(is_positive)).episode_return.tolist() == [1]


def test_a_wrapper_takes_statistics_again_unless_its_author_froze_it():
    env, frozen = (NormalizeObservation(ordinary_tasks.Prices()) for _ in range(2))
    frozen.update_running_mean = False
    assert NormalizingWrappers(frozen).take() == ()
    for level in (9_000, 9_990):
        moments = Moments.of(1, [0, level, 0], [1, 25, 1])
        NormalizingWrappers(env).load((moments,), freezes=True)
        assert env.reset()[0][1] == pytest.approx((10_000 - level) / 5)


def test_a_value_outside_a_discrete_space_is_named():
    with pytest.raises(InputError, match="space at place: expected 0 to 1, got the value 2"):
        make_envs(config("OutOfRange"), [1]).reset()


@pytest.mark.parametrize(
    ("spec", "value", "is_refused"),
    [
        (ArraySpec((), "int32", 5, 7), 4, True),
        (ArraySpec((), "int32", 0, 9999), 10_000, True),
        (ArraySpec((), "int64", 0, 3), -1, True),
        (ArraySpec((2,), "int32", 0, [1, 2]), [2, 2], True),
        (ArraySpec((2,), "int32", 0, [1, 2]), [1, 2], False),
        (ArraySpec((2,), "float32", 0, 1), [2, 2], False),
    ],
)
def test_only_categories_must_keep_their_bounds(spec, value, is_refused):
    try:
        specs.check_categories(spec, np.array([value], spec.dtype), "x")
    except InputError:
        assert is_refused
    else:
        assert not is_refused


@pytest.mark.parametrize(
    ("high", "is_bounded"),
    [(2e6, True), (1e12, True), (sys.maxsize, False), (np.finfo("f").max, False), (np.inf, False)],
)
def test_only_stand_ins_for_infinity_count_as_no_bound(high, is_bounded):
    spec = ArraySpec((1,), np.float32, 0, high)
    stored = specs.from_json(json.loads(json.dumps(specs.to_json(spec))))
    assert spec.is_bounded == stored.is_bounded == is_bounded


def test_actions_stretch_to_millions_but_for_a_run_that_began_otherwise():
    assert probe_spec(config("Millions")).action.centre_and_half_range() == (1e6, 1e6)
    began_otherwise = probe_spec(config("Millions", largest_bound=1e6)).action
    stored = {"shape": [1], "dtype": "float32", "minimum": 0.0, "maximum": 2e6}
    assert specs.from_json(stored) == began_otherwise
    assert began_otherwise.centre_and_half_range() == (0, 1)
