import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley.agents.base.q_learning import epsilon_schedule
from volley.envs.step import Step
from volley.rl.core import variables
from volley.rl.core.agent import PRIORITY, ActContext
from volley.rl.core.batch import leap


def act_context(slots, frames=10**9, is_evaluation=False):
    frames = tf.constant(frames, tf.int64)
    return ActContext(tf.constant([1, 2], tf.int64), frames, tf.constant(slots), is_evaluation)


def test_each_environment_has_its_own_rung_of_the_epsilon_ladder():
    agent = make_agent(configure("Shortcut", agent="apex", agent__envs=8))
    ladder = [0.4, 0.16, 0.064, 0.0256, 0.01024, 0.004096, 0.001638, 0.000655]
    np.testing.assert_allclose(
        epsilon_schedule(agent.config, agent.spec, act_context(range(8))), ladder, rtol=1e-3
    )
    np.testing.assert_allclose(
        epsilon_schedule(agent.config, agent.spec, act_context([6, 7])), ladder[6:], rtol=1e-3
    )

    slots = np.repeat(np.int32([0, 1]), 20_000)
    step = Step(tf.zeros_like(slots), (), (), np.ones(len(slots), bool), (), (), (), ())
    _, extras, _ = agent.act(step, (), act_context(slots))
    strays = (extras["q"] < extras["best_q"]).numpy().reshape(2, -1).mean(axis=1)
    np.testing.assert_allclose(strays, [0.4 / 2, 0.16 / 2], atol=0.01)


def test_epsilon_falls_once_learning_has_begun():
    agent = make_agent(configure("pong", agent="dqn", preset="published"))
    shares = [
        epsilon_schedule(agent.config, agent.spec, act_context([0], frames))
        for frames in (0, 200_000, 2_200_000, 10**7)
    ]
    np.testing.assert_allclose(shares, [1, 1, 0.55, 0.1], rtol=1e-5)
    assert (
        epsilon_schedule(agent.config, agent.spec, act_context([0], 0, is_evaluation=True)) == 0.05
    )


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (None, (1 + 0.5 * 10 + 0.25 * 100, 0.125, 3)),
        ("truncated", (1 + 0.5 * 10, 0.25, 2)),
        ("is_terminal", (1 + 0.5 * 10, 0, 2)),
        ("life_lost", (1 + 0.5 * 10, 0, 2)),
    ],
)
def test_an_n_step_transition_stops_at_an_ending(ending, expected):
    def flag(*endings):
        return tf.constant([[False], [False], [ending in endings], [False]])

    reward = tf.constant([[7.0], [1.0], [10.0], [100.0]])
    flags = flag("truncated", "is_terminal"), flag("is_terminal"), flag("life_lost")
    jump = leap(Step((), (), reward, (), *flags, ()), gamma=0.5)
    assert (jump.r_t[0], jump.discount_t[0], jump.landing(tf.range(4)[:, None])[0]) == expected


@pytest.mark.parametrize("agent", ["apex", "r2d2"])
def test_actors_give_the_priorities_that_a_learner_with_their_weights_would(agent):
    config = configure("Nested", agent=agent, agent__centre_images=False)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    inserted = agent.priority(batch)
    assert np.ptp(inserted) > 0.5
    np.testing.assert_allclose(inserted, agent.update(batch, update_context())[PRIORITY], rtol=1e-3)


def test_other_agents_insert_at_the_highest_priority_so_far():
    config = configure("Nested", agent="dqn")
    agent = make_agent(config)
    batch = play_batch(config, agent)
    assert set(agent.priority(batch).numpy()) == {1}
    highest = max(agent.update(batch, update_context())[PRIORITY].numpy())
    assert set(agent.priority(batch).numpy()) == {highest} and highest > 1


@pytest.mark.parametrize("agent", ["dqn", "r2d2"])
def test_importance_weights_scale_the_loss(agent):
    config = configure("Nested", agent=agent)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    halves = np.float32(np.arange(config.agent.envs) % 2)
    whole, odd, even = (
        agent.loss(batch._replace(importance=weights), update_context()).total.numpy()
        for weights in (batch.importance, halves, 1 - halves)
    )
    assert odd + even == pytest.approx(whole) and 0 < odd < whole


def test_burn_in_and_the_gaps_between_episodes_add_nothing_to_loss_or_priority():
    config = configure("Nested", agent="r2d2", agent__burn_in_steps=3)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    steps, time = batch.steps, tf.range(batch.steps.reward.shape[0])[:, None]

    def outcome(is_reward_changed, is_action_changed):
        changed = steps._replace(
            reward=tf.where(is_reward_changed, 50.0, steps.reward),
            action=tf.where(is_action_changed, (steps.action + 1) % 3, steps.action),
        )
        loss = agent.loss(batch._replace(steps=changed), update_context())
        return [loss.total.numpy(), *loss.priorities.numpy()]

    # A reward lies one row after the action that earned it.
    assert outcome((time <= 3) | steps.is_first, (time < 3) | steps.is_last) == outcome(
        False, False
    )
    assert outcome(time == 4, False) != outcome(False, False) != outcome(False, time == 3)

    observation = tree.map_structure(tf.identity, steps.observation)
    with tf.GradientTape() as tape:
        tape.watch(observation["a/b"])
        watched = batch._replace(steps=steps._replace(observation=observation))
        total = agent.loss(watched, update_context()).total
    slope = np.abs(tape.gradient(total, observation["a/b"])).sum(axis=(1, 2))
    assert not slope[:3].any() and slope[3:-1].all()


def test_a_sequences_priority_mixes_its_largest_and_its_mean_error():
    agent = make_agent(configure("Shortcut", agent="r2d2"))
    errors, is_real = tf.constant([[1.0], [-4.0], [99.0]]), tf.constant([[1.0], [1.0], [0.0]])
    assert agent._sequence_priority(errors, is_real).numpy() == pytest.approx(0.9 * 4 + 0.1 * 2.5)


@pytest.mark.parametrize(
    ("env", "settings", "source", "shares"),
    [
        ("Shortcut", {"agent": "dqn", "agent__target_updates": 2}, "", [1, 0, 1, 0]),
        ("Aim", {"agent": "sac", "agent__target_share": 0.25}, "extensions/critics/", [1, 0.25]),
    ],
)
def test_the_target_network_lags(env, settings, source, shares):
    config = configure(env, agent__warmup_updates=0, **settings)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    for share in shares:
        before = variables.read(agent.policy | agent.state)
        agent.update(batch, update_context())
        for name, variable in agent.target.variables.items():
            gap = before[name.replace("target/", source)] - before[name]
            if variable.trainable:
                np.testing.assert_allclose(variable, before[name] + share * gap, atol=1e-6)
