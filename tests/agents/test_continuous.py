import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley.common.errors import InputError
from volley.envs.factory import probe_spec
from volley.envs.specs import ArraySpec
from volley.rl.core import actions


def test_actions_meet_lopsided_bounds_and_stay_unscaled_without_any():
    spec = ArraySpec((3,), np.float32, [2, 0, -np.inf], [6, np.inf, np.inf])
    unit = tf.constant([[-1.0, -1, -7], [0.5, 3, 0], [9, 0, 9]])
    action = actions.from_unit(spec, unit)
    np.testing.assert_array_equal(action, [[2, 0, -7], [5, 3, 0], [6, 0, 9]])
    np.testing.assert_array_equal(actions.to_unit(spec, action)[1], unit[1])


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        ("sac", "Unbounded", "finite bounds, or use ppo"),
        ("sac", "pong", r"sac needs one Box of floats, but the action is int32\[\]"),
        ("dqn", "Aim", r"dqn needs one Discrete action, but the action is float32\[2\]"),
        ("sac", "Keyboard", r"int8\[3\].* take this action: ppo, impala, bc, pqn, dqn, .*r2d2$"),
    ],
)
def test_an_action_space_that_does_not_fit_is_refused(agent, env, message):
    config = configure(env, agent=agent)
    with pytest.raises(InputError, match=message):
        config.agent.check(probe_spec(config.env))


def test_ppo_scores_the_action_that_it_sampled_and_not_the_clipped_one():
    config = configure("Unbounded")
    agent = make_agent(config)
    batch = agent.prepare(play_batch(config, agent))
    assert (batch.steps.extras["unclipped"] != batch.steps.action).numpy().any()
    assert agent.loss(batch, update_context()).terms["kl"].numpy() == pytest.approx(0, abs=1e-6)


def test_each_of_sacs_losses_moves_only_its_own_weights():
    config = configure("Aim", agent="sac")
    agent = make_agent(config)
    batch = play_batch(config, agent)
    owners = {
        "policy_loss": agent.network.trainable_variables,
        "q_loss": agent.extensions["critics"].trainable_variables,
        "temperature_loss": [agent.extensions["log_temperature"]],
    }
    with tf.GradientTape(persistent=True) as tape:
        terms = agent.loss(batch, update_context()).terms
    for name in owners:
        gradients = tape.gradient(terms[name], owners)
        assert [o for o, each in gradients.items() if any(g is not None for g in each)] == [name]


@pytest.mark.parametrize(
    ("settings", "updates", "discount"),
    [
        ({}, 0, 0.98),
        ({}, 25_000, 1 - (0.02 * 0.003) ** 0.5),
        ({}, 70_000, 0.997),
        ({"agent__discount": 0.9}, 0, 0.9),
    ],
)
def test_sacs_discount_rises_to_the_given_one_and_never_passes_it(settings, updates, discount):
    config = configure("Pendulum-v1", agent="sac", **settings)
    fixed = configure(
        "Pendulum-v1", agent="sac", agent__discount=discount, agent__annealing_updates=0
    )
    agent, other = make_agent(config), make_agent(fixed)
    agent.optimizer.steps.assign(updates)
    batch = play_batch(config, agent)
    actual, expected = (each.loss(batch, update_context()).priorities for each in (agent, other))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_ppo_first_explores_with_its_initial_deviation():
    config = configure("Unbounded", agent__initial_log_deviation=-3)
    batch = play_batch(config, make_agent(config))
    assert np.std(batch.steps.extras["unclipped"]) == pytest.approx(np.exp(-3), rel=0.2)
