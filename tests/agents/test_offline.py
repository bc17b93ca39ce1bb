"""The losses that learn from somebody else's play."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley.envs.step import Step
from volley.rl.core.agent import ActContext
from volley.rl.core.batch import Batch
from volley.rl.losses.value import conservative_gap

ADAM = {"agent__optimizer": "adam", "agent__learning_rate": 0.01, "agent__warmup_updates": 0}


def one_step_games(observation, action, reward=0.0):
    def rows(first, second):
        return tf.constant([[first] * len(action), [second] * len(action)])

    twice = tree.map_structure(lambda leaf: tf.stack([leaf, leaf]), (observation, action))
    ends = rows(False, True)
    steps = Step(*twice, rows(0.0, reward), ~ends, ends, ends, rows(False, False), ())
    return Batch(steps, (), tf.ones(len(action)))


def fit(agent, batch, updates):
    update = tf.function(lambda progress: agent.update(batch, progress), autograph=False)
    return [update(update_context(done / updates)) for done in range(updates)][-1]


def answer(agent, batch):
    start = tree.map_structure(lambda rows: rows[0], batch.steps)
    context = ActContext(tf.constant([1, 2], tf.int64), 0, 0, is_evaluation=True)
    return agent.act(start, (), context)[0].numpy()


def test_bc_learns_how_often_each_action_is_taken():
    agent = make_agent(configure("Shortcut", agent="bc", **ADAM))
    batch = one_step_games(np.int32([0, 0, 0, 0, 1, 1]), np.int32([1, 1, 1, 0, 0, 0]))
    metrics = fit(agent, batch, 150)
    least_loss = -(3 * np.log(3 / 4) + np.log(1 / 4)) / 6
    assert float(metrics["policy_loss"]) == pytest.approx(least_loss, abs=0.01)
    assert float(metrics["accuracy"]) == pytest.approx(5 / 6)
    assert answer(agent, batch).tolist() == [1, 1, 1, 1, 0, 0]


def test_bc_learns_the_mean_and_spread_of_actions_in_a_lopsided_space():
    agent = make_agent(configure("Aim", agent="bc", **ADAM))
    observation = {"point": np.zeros((4, 2), np.float32), "noise": np.int32([0, 0, 1, 1])}
    taken = np.float32([[4, -9.99], [8, -9.97], [20, -9.93], [28, -9.91]])
    batch = one_step_games(observation, taken)
    fit(agent, batch, 400)
    reach = np.array([14, 0.05])
    means = np.repeat([[6, -9.98], [24, -9.92]], 2, axis=0)
    np.testing.assert_allclose((answer(agent, batch) - means) / reach, 0, atol=0.03)
    deviation = np.exp(agent.network(observation, None, ()).policy.log_deviation)
    np.testing.assert_allclose(deviation * reach, abs(taken - means), rtol=0.1)


def test_the_conservative_gap_is_a_soft_maximum_less_the_taken_value():
    q = tf.math.log([[1.0, 3.0], [2.0, 2.0]]) + tf.constant([[1000.0], [0.0]])
    np.testing.assert_allclose(conservative_gap(q, tf.constant([0, 1])), np.log([4, 2]), atol=1e-3)


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile"])
def test_the_conservative_penalty_joins_any_heads_loss(head):
    config = configure("Shortcut", agent="dqn", agent__head=head, agent__cql_weight=3)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    loss = agent.loss(batch._replace(importance=batch.importance / 2), update_context())
    assert float(loss.terms["cql_loss"]) == pytest.approx(np.log(2) / 2, abs=0.02)
    assert float(loss.total) == pytest.approx(
        float(loss.terms["q_loss"] + 3 * loss.terms["cql_loss"])
    )


@pytest.mark.parametrize(("weight", "choice"), [(0, 0), (1, 1)])
def test_only_a_conservative_agent_shuns_an_action_that_the_data_never_shows(weight, choice):
    settings = {"agent__cql_weight": weight, "agent__dueling": False, **ADAM}
    agent = make_agent(configure("Shortcut", agent="dqn", **settings))
    batch = one_step_games(np.int32([0, 1]), np.int32([1, 1]), reward=-2.0)
    fit(agent, batch, 200)
    assert answer(agent, batch).tolist() == [choice, choice]
