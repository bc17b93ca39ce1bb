"""Text in observations."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from volley.common.errors import InputError
from volley.envs.config import EnvConfig
from volley.envs.factory import make_envs, probe_spec

ORDERS = ["put the red ball near the blue key", "put the blue ball near the red key"]
PLACES = [15, 16, 17, 41, 52, 56, 68, 73, 84, 91, 98, 102, 111, 116]  # of the first


class Orders(gymnasium.Env):
    """Shows the order that the action names."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Dict(
        {"parts": spaces.Tuple([spaces.Discrete(2), spaces.Text(40)]), "place": spaces.Discrete(3)}
    )

    def reset(self, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, action):
        return {"parts": (action, ORDERS[action]), "place": 2}, 0.0, False, False, {}


def test_an_agent_can_tell_texts_of_the_same_words_apart():
    envs = make_envs(EnvConfig(f"{__file__}:Orders"), [1, 2, 3])
    envs.reset()
    observation = envs.step(np.int32([0, 1, 0])).step.observation
    numbers, texts = observation["parts"]
    assert (numbers.tolist(), observation["place"].tolist()) == ([0, 1, 0], [2, 2, 2])
    assert (texts[0] != texts[1]).any()
    # Stored policies need these very places, in every process.
    assert np.flatnonzero(texts[0]).tolist() == np.flatnonzero(texts[2]).tolist() == PLACES


def test_a_missing_package_of_environments_is_named():
    with pytest.raises(InputError, match="`pip install absent_grid`"):
        probe_spec(EnvConfig("absent_grid:Door-v0"))
