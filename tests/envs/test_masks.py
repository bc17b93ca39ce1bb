import collections
import itertools

import numpy as np
import pytest
from gymnasium import spaces

from tests.support import action_tasks
from volley.common.errors import InputError
from volley.envs import masks
from volley.envs.config import EnvConfig
from volley.envs.factory import make_envs, probe_spec
from volley.envs.games import random_play
from volley.envs.spaces import to_spec

ALL, NONE = [1, 1, 1], [0, 0, 0]


def masks_shown(given, **settings):
    config = EnvConfig(f"{action_tasks.__file__}:Given", kwargs={"masks": given}, **settings)
    play = random_play(make_envs(config, [1]), 0)
    return [
        np.asarray(each.step.action_mask).ravel().tolist() for each in itertools.islice(play, 3)
    ]


def test_a_missing_mask_and_an_empty_last_one_allow_everything():
    assert masks_shown([[0, 1, 0], None, NONE]) == [[0, 1, 0], ALL, ALL]
    assert masks_shown([NONE] * 3, mask_actions=False) == [[], [], []]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([[1, 1], ALL, ALL], r"of .*Given must have the shape \[3\].* It is int64\[2\]"),
        ([ALL, [ALL], ALL], r"It is int64\[1, 3\]"),
        ([ALL, [0, -np.inf, 0], ALL], "hold only 0 and 1"),
        ([ALL, "101", ALL], "must have the shape"),
        ([NONE, ALL, ALL], "no legal action"),
        ([ALL, NONE, ALL], "no legal action, and the episode has not ended"),
        ([None, ALL, ALL], "not with the first reset"),
    ],
)
def test_bad_masks(given, message):
    with pytest.raises(InputError, match=message):
        masks_shown(given)


def test_a_bad_first_mask_is_found_before_a_run_starts():
    with pytest.raises(InputError, match="no legal action"):
        probe_spec(EnvConfig(f"{action_tasks.__file__}:Given", kwargs={"masks": [NONE]}))


def test_compound_masks_mean_what_they_do_to_gymnasium():
    space = action_tasks.StrictMix.action_space
    spec, env = to_spec(space, 1e18), action_tasks.StrictMix()
    space.seed(0)
    for seed in range(3):
        given = env.reset(seed=seed)[1]["action_mask"]
        seen = np.zeros(14, bool)
        for _ in range(40):
            (first, second), bits, last = space.sample(given)["keys"]
            seen[[first + 1, second - 4, 7 + bits[0], 9 + bits[1], 11 + last]] = True
        assert masks.read(spec, given, "").tolist() == seen.tolist()
        assert masks.read(spec, seen, "").tolist() == seen.tolist()


def test_each_part_needs_a_legal_choice():
    spec = to_spec(spaces.MultiDiscrete([2, 2]), 1e18)
    with pytest.raises(InputError, match="no legal action"):
        masks.checked(spec, np.array([[1, 1, 0, 0]], bool), False, "")


def test_random_play_is_uniform_over_the_legal_actions():
    config = EnvConfig(f"{action_tasks.__file__}:Given", kwargs={"masks": [[1, 0, 1]] * 3})
    counts = collections.Counter(next(random_play(make_envs(config, range(600)), 0)).step.action)
    assert counts.keys() == {0, 2} and abs(counts[0] - 300) < 40


@pytest.mark.parametrize("mask", [[1, 1], NONE])
def test_the_error_for_a_bad_mask_says_how_to_ignore_it(mask):
    with pytest.raises(InputError, match=r"env\.mask_actions=false"):
        probe_spec(EnvConfig(f"{action_tasks.__file__}:Given", kwargs={"masks": [mask]}))
