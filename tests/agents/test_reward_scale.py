"""Rewards of any size are learned alike, and values stay in the environment's units."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support import reward_tasks
from tests.support.agents import configure, make_agent, play_batch, update_context
from tests.support.exports import export
from tests.support.runs import sets
from volley import policies
from volley.agents import AGENTS, agent_class
from volley.agents.base.q_learning import QConfig
from volley.agents.base.reward_scale import RewardScale
from volley.envs.step import Step
from volley.rl.core import variables
from volley.rl.core.agent import ActContext
from volley.rl.losses.value import signed_parabolic

LEARNERS = [name for name in AGENTS if name != "bc"]
Q_LEARNERS = [name for name in AGENTS if issubclass(agent_class(name).Config, QConfig)]
FAMILIES = ["ppo", "impala", "pqn", "dqn", "qr_dqn", "r2d2", "sac"]


def small(agent, **settings):
    few = {"agent__envs": 8, "agent__unroll_steps": 4, "agent__warmup_updates": 0}
    few |= {"agent__minibatch_size": 8, "agent__vector_units": 16, "agent__optimizer": "adam"}
    few |= {"agent__sequence_steps": 4, "agent__stride_steps": 4} if agent == "r2d2" else {}
    few |= {"agent__reward_unit_steps": 0} if agent in Q_LEARNERS else {}
    return configure("Aim" if agent == "sac" else "Shortcut", agent=agent, **(few | settings))


def with_largest_reward(batch, size):
    reward = batch.steps.reward / tf.reduce_max(tf.abs(batch.steps.reward))
    return batch._replace(steps=batch.steps._replace(reward=reward * size))


def act_on(agent, batch):
    """Gives the batch the extras of this agent, as its actor would."""
    context = ActContext(tf.constant([1, 2], tf.int64), tf.constant(0, tf.int64), tf.range(8), True)
    rows, state = [], batch.state
    for time in range(batch.steps.reward.shape[0]):
        step = tree.map_structure(lambda x, time=time: x[time], batch.steps._replace(extras=()))
        _, extras, state = agent.act(step, state, context)
        rows.append(extras)
    extras = tree.map_structure(lambda *x: tf.stack(x), *rows)
    return batch._replace(steps=batch.steps._replace(extras=extras))


def values_of(agent, batch):
    """In the environment's units."""
    if agent.config.name == "sac":
        observation = tree.map_structure(lambda rows: rows[0], batch.steps.observation)
        critics = agent.extensions["critics"], agent.target.network
        return (
            np.stack([each(observation, tf.ones([8, 2])) for each in critics]) * agent.reward_unit
        )
    if agent.config.name in ("dqn", "qr_dqn"):
        networks, rows = (agent.network, agent.target.network), batch.steps.observation
        return np.stack([each(rows, (), ()).q for each in networks]) * agent.reward_unit
    extras = act_on(agent, batch).steps.extras
    values = extras.get("value", extras.get("best_q"))
    return signed_parabolic(values) if agent.config.name == "r2d2" else values


def unit_after(batches, terminates, start=0, least_steps=0):
    scale = RewardScale(least_steps)
    scale.unit.assign(start)
    for rewards in batches:
        time = np.arange(len(rewards) + 1)
        is_last = time == len(rewards)
        flags = time == 0, is_last, is_last & terminates, ()
        scale.update(Step((), (), tf.constant([0, *rewards], tf.float32), *flags, ()))
    return scale().numpy()


@pytest.mark.parametrize(
    ("batches", "terminates", "unit"),
    [
        ([[0, 0]], True, 1),
        ([[0, 0], [1e-6, 0], [0, 0]], False, 1e-6),
        ([[-2e-6, -1e-6], [-1e-3, 0]], False, 1e-3),
        ([[-3e6, 1e6], [5, 1]], False, 3e6),
        ([[1e-6, 1e-6]], True, 1e-6),  # as in CartPole, where only the lengths differ
        ([[1e-6, 1e-6]], False, 1),  # returns are all alike
        ([[-0.001, -0.01]], True, 1),  # the costs of steps, before a rare goal
        ([[-0.01, -0.01], [-0.01, 0.5], [-0.01, -0.01]], True, 0.5),
        ([[0.01, 0.02], [0.01] * 99 + [100]], True, 1),
        ([[-16, -3], [0, -1000]], True, 1),  # a rare disaster does not dwarf ordinary rewards
    ],
)
def test_the_unit_is_one_unless_rewards_are_tiny_or_huge(batches, terminates, unit):
    assert unit_after(batches, terminates) == pytest.approx(unit)


@pytest.mark.parametrize(
    ("inherited", "batches", "unit"),
    [
        (1e6, [[0, 0], [0, 1]], 1),
        (1e6, [[0, 2e5], [0, 1]], 1e6),
        (1, [[0, 1e-6]], 1e-6),
        (1, [[0, 1e6]], 1e6),
        (1, [[0, 0.1]], 1),
    ],
)
def test_another_environments_unit_stays_if_the_first_rewards_fit_it(inherited, batches, unit):
    assert unit_after(batches, terminates=True, start=-inherited) == pytest.approx(unit)


@pytest.mark.parametrize(
    ("batches", "unit"),
    [
        ([[-1] * 4, [0, -1]], 8),  # the first row has no reward
        ([[1e-6] * 4], 8e-6),
        ([[0] * 50 + [1]], 1),
        ([[-0.01] * 4], 1),  # still the costs before a rare goal
    ],
)
def test_the_unit_can_grow_to_what_several_steps_pay(batches, unit):
    assert unit_after(batches, terminates=True, least_steps=10) == pytest.approx(unit)


@pytest.mark.parametrize("name", ["pqn", "dqn", "r2d2"])
def test_each_kind_of_q_learning_lets_it(name):
    config = small(name, agent__reward_unit_steps=10)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    rewards = tf.fill(batch.steps.reward.shape, 3.0)
    agent.prepare(batch._replace(steps=batch.steps._replace(reward=rewards)))
    assert float(agent.reward_unit) == pytest.approx(30)


@pytest.mark.parametrize("agent", LEARNERS)
def test_rewards_are_scaled_by_default_outside_atari(agent):
    assert small(agent).agent.has_reward_scale
    assert agent == "sac" or not configure("pong", agent=agent).agent.has_reward_scale


@pytest.mark.parametrize("name", [*FAMILIES, "apex"])
def test_tiny_rewards_give_the_update_of_plain_ones_and_values_in_their_own_units(name):
    size = 2.0**-20  # about a millionth, and no rounding differs
    plain, tiny = make_agent(small(name, agent__scale_rewards=False)), make_agent(small(name))
    batch = play_batch(small(name), tiny)
    for _ in range(2):
        # The actor's values of the second round are in the new unit, and those of the first not.
        ours, theirs = (with_largest_reward(batch, each) for each in (size, 1))
        ours, theirs = act_on(tiny, ours), act_on(plain, theirs)
        actual = tiny.update(tiny.prepare(ours), update_context())
        expected = plain.update(plain.prepare(theirs), update_context())
        for key, value in expected.items():
            unit = size if key in ("q", "temperature") else 1
            np.testing.assert_allclose(actual[key] / unit, value, 1e-3, 1e-6, err_msg=key)
    np.testing.assert_allclose(values_of(tiny, ours) / size, values_of(plain, theirs), 1e-2, 1e-4)
    if name in ("apex", "r2d2"):
        np.testing.assert_allclose(tiny.priority(ours), plain.priority(theirs), 1e-3, 1e-6)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_ordinary_rewards_are_left_as_they_are(name):
    weights = []
    for scales in (False, True):
        config = small(name, agent__scale_rewards=scales)
        agent = make_agent(config)
        agent.update(agent.prepare(play_batch(config, agent)), update_context())
        weights.append(variables.read(agent.policy))
    assert weights[1].pop("reward_scale/unit") == 1
    assert variables.sha256(weights[0]) == variables.sha256(weights[1])


@pytest.mark.parametrize(("name", "later_size"), [*((name, 1) for name in FAMILIES), ("dqn", 1e6)])
def test_a_first_large_reward_does_not_magnify_what_was_learned(name, later_size):
    config = small(name, agent__normalize_observations=False)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    agent.update(agent.prepare(with_largest_reward(batch, 1e-5)), update_context())
    if getattr(agent.network, "value_scale", None):
        agent.network.value_scale.update = lambda *_: None  # it would learn the new returns
    before = values_of(agent, batch)
    agent.prepare(with_largest_reward(batch, later_size))
    assert agent.reward_unit == later_size
    # R2D2's squashing is only nearly linear.
    np.testing.assert_allclose(
        values_of(agent, batch), before, 0.1 if name == "r2d2" else 1e-3, 1e-11
    )


def test_atoms_and_a_fixed_temperature_stay_in_the_environments_units():
    assert "reward_scale/unit" in make_agent(small("rainbow")).policy
    assert "reward_scale/unit" not in make_agent(small("rainbow", agent__head="categorical")).policy
    config = small("sac", agent__tune_temperature=False, agent__temperature=1e-7)
    agent = make_agent(config)
    batch = agent.prepare(with_largest_reward(play_batch(config, agent), 1e-6))
    assert agent.loss(batch, update_context()).terms["temperature"].numpy() == pytest.approx(
        1e-7, 1e-4
    )


@pytest.mark.slow
def test_a_run_learns_rewards_of_a_millionth_and_exports_their_values(volley, tmp_path):
    env = f"--env={reward_tasks.__file__}:Millionth"
    volley.train(env, "--frames=16k", "--actors=1", *sets(learner__threads=1))
    assert volley.run.summary["mean_score"] > 0.8e-6  # chance is 0.5e-6
    decision = policies.load(export(volley.run.path, tmp_path / "out"))([[-1.0], [1.0]])
    assert list(decision.action) == [0, 1]
    np.testing.assert_allclose(decision.value, 0.9e-6, rtol=0.25)
