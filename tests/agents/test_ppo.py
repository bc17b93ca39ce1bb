import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import (
    NO_INPUT_STATISTICS,
    configure,
    make_agent,
    play_batch,
    play_unrolls,
    update_context,
)
from volley.agents.base.actor_critic import sample_action
from volley.envs.specs import ArraySpec
from volley.rl.core.agent import ActContext
from volley.rl.networks.distributions import Categorical, Factored

SMALL = {"agent__envs": 2, "agent__unroll_steps": 2, "agent__minibatch_size": 4}


@pytest.mark.parametrize(
    ("env", "spread", "normalized"), [("pong", 0.02, 0.1), ("pong", 3, 1), ("CartPole-v1", 0.02, 1)]
)
def test_small_advantages_are_magnified_only_outside_atari(env, spread, normalized):
    config = configure(env, agent__least_advantage_spread=0.2, **NO_INPUT_STATISTICS, **SMALL)
    agent = make_agent(config)
    batch = agent.prepare(play_batch(config, agent))
    # The good actions have become 1.2 times as likely, and the bad ones 0.8 times.
    signs = np.float32([[1, -1], [1, -1]])
    extras = batch.steps.extras
    extras["advantage"] = spread * signs
    extras["log_probability"] -= np.log(1 + 0.2 * signs)
    loss = agent.loss(batch, update_context())
    assert loss.terms["policy_loss"].numpy() == pytest.approx(-0.2 * normalized, rel=1e-3)


@pytest.mark.parametrize("agent_name", ["ppo", "impala"])
@pytest.mark.parametrize("env", ["pong", "Pendulum-v1"])
def test_an_indifferent_policy_keeps_its_action_while_the_noise_is_held(agent_name, env):
    config = configure(env, agent=agent_name, agent__noise_hold_steps=5)
    agent = make_agent(config)
    agent.network.policy_head.kernel.assign(0 * agent.network.policy_head.kernel)
    actions = play_unrolls(config, agent, length=21).steps.action.reshape(22, -1)
    changes = np.flatnonzero(np.any(actions[1:] != actions[:-1], axis=1))
    assert np.diff(changes).tolist() == [5, 5, 5]
    assert len(set(actions[0])) > 1


def choices_at(step, logits, mask=(), is_evaluation=False):
    """Gives the actions of many environments with these logits, and their log-probabilities."""
    policy = Categorical(tf.constant([logits] * 20_000, tf.float32), mask)
    context = ActContext(tf.constant([3, step], tf.int64), 0, 0, is_evaluation)
    spec = ArraySpec((), np.int32, 0, len(logits) - 1)
    actions, extras = sample_action(policy, spec, context, noise_hold_steps=4)
    return actions.numpy(), extras["log_probability"].numpy()


def test_held_noise_leaves_each_action_its_probability():
    actions, logs = choices_at(0, np.log([1, 6, 50, 3]), mask=np.array([True, True, False, True]))
    expected = np.array([0.1, 0.6, 0, 0.3])
    np.testing.assert_allclose(np.bincount(actions) / len(actions), expected, atol=0.01)
    np.testing.assert_allclose(np.exp(logs), expected[actions], rtol=1e-5)


def test_with_held_noise_an_action_changes_only_to_one_whose_logit_has_risen():
    before, after = choices_at(4, [0, 0, 0, 0])[0], choices_at(7, [1, 0, 0, 0])[0]
    assert set(after[after != before]) == {0}


def test_so_does_each_number_of_a_compound_action():
    spec = ArraySpec((2,), np.int32, 0, 2)

    def actions_at(step, logits):
        policy = Factored((3, 3), tf.constant([logits] * 1000, tf.float32))
        context = ActContext(tf.constant([3, step], tf.int64), 0, 0, False)
        return sample_action(policy, spec, context, noise_hold_steps=4)[0].numpy().T

    before, after = actions_at(4, [0] * 6), actions_at(7, [1, 0, 0, 0, 0, 1])
    assert [set(new[new != old]) for old, new in zip(before, after, strict=True)] == [{0}, {2}]


def test_evaluation_draws_new_noise_at_every_step():
    before, after = (choices_at(step, [0, 0], is_evaluation=True)[0] for step in (4, 5))
    assert np.mean(before == after) == pytest.approx(0.5, abs=0.02)
