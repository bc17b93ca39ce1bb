import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley.rl.core import variables
from volley.rl.optimizers.ema import WeightAverage


def agent_with(name, window_updates):
    settings = {"agent__optimizer": "adam", "agent__warmup_updates": 0}
    settings |= {"agent__reward_unit_steps": 0} if name == "dqn" else {}  # it shrinks the heads
    config = configure("Shortcut", agent=name, agent__average_updates=window_updates, **settings)
    return config, make_agent(config)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_the_policy_is_the_moving_average_of_weights_that_train_as_without_it(name):
    (config, plain), (_, averaged) = agent_with(name, 1), agent_with(name, 4)
    # As --init_from does it.
    expected = variables.read(plain.policy)
    expected |= {key: 1.5 * array for key, array in expected.items() if key.endswith("kernel")}
    batch = play_batch(config, plain)
    for agent in (plain, averaged):
        variables.write(agent.policy, expected)
        prepared = agent.prepare(batch)
    for _ in range(5):
        for agent in (plain, averaged):
            agent.update(prepared, update_context())
        for key, trained in variables.read(plain.policy).items():
            share = 0.25 if plain.policy[key].trainable else 1
            expected[key] = expected[key] + share * (trained - expected[key])
            np.testing.assert_allclose(averaged.policy[key], expected[key], atol=1e-5, err_msg=key)


def test_a_checkpoint_holds_the_trained_weights_beside_their_average():
    (config, first), (_, resumed) = agent_with("ppo", 4), agent_with("ppo", 4)
    batch = first.prepare(play_batch(config, first))
    first.update(batch, update_context())
    variables.write(resumed.policy | resumed.state, variables.read(first.policy | first.state))
    for agent in (first, resumed):
        agent.update(batch, update_context())
    assert len({variables.sha256(variables.read(agent.policy)) for agent in (first, resumed)}) == 1


def test_a_weight_with_two_names_is_averaged_once():
    weight = tf.Variable(0.0)
    average = WeightAverage({"first": weight, "stack/0": weight}, window_updates=2)
    for _ in range(2):
        with average.training():
            weight.assign_add(4.0)
    assert weight.numpy() == 5  # half of the way to 4, and then to 8
