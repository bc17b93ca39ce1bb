import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley.agents.base.motion import cell_count, motion_target
from volley.envs.specs import ArraySpec
from volley.envs.step import Step
from volley.rl.core import variables

SMALL = {"agent__envs": 4, "agent__unroll_steps": 8, "agent__minibatch_size": 32}


def shares(screens, last_rows=(), decay=0.5):
    """Takes one environment's [T + 1, ...] screens, and stacks each with a screen of noise."""
    noise = np.random.default_rng(0).integers(256, size=screens.shape, dtype=np.uint8)
    stacks = np.stack([noise, screens], axis=1)[:, None]
    is_last = np.isin(np.arange(len(screens)), last_rows)[:, None]
    steps = Step(tf.constant(stacks), (), (), (), tf.constant(is_last), (), (), ())
    result = tf.function(lambda: motion_target(steps, decay), autograph=False)().numpy()[:, 0]
    assert result.shape[1] == cell_count(ArraySpec(stacks.shape[2:], np.uint8))
    return result


@pytest.mark.parametrize("shape", [(8, 8), (11, 9), (8, 8, 3), (10, 10, 3)])
def test_a_change_counts_less_the_further_ahead_it_lies(shape):
    screens = np.full((4, *shape), 7, np.uint8)
    screens[1:, 3, 4] += 1  # top right
    screens[2:, 4:8, :4] = 255  # all of the bottom left, which counts no more than one pixel
    np.testing.assert_allclose(shares(screens), [[0, 2 / 3, 1 / 3, 0], [0, 0, 1, 0], [0, 0, 0, 0]])


def test_no_change_crosses_the_end_of_an_episode():
    screens = np.zeros((4, 8, 8), np.uint8)
    screens[1, 0, 0] = 1  # the episode's last screen
    screens[2:] = 9
    screens[3, 7, 7] = 1
    expected = [[1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(shares(screens, last_rows=[1]), expected)


def test_a_distant_change_gives_finite_shares():
    screens = np.zeros((200, 8, 8), np.uint8)
    screens[-1, 0, 0] = 1
    result = shares(screens)
    assert ((result >= 0) & (result <= 1)).all()
    assert result[0].sum() == 0
    assert result[-20].sum() == 1


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ppo", {}), ("dqn", {"agent__motion_forecast_weight": 2, "agent__learning_rate": 3e-3})],
)
def test_learns_to_foresee_motion_with_weights_that_no_actor_gets(name, settings):
    config = configure("pong", agent=name, agent__warmup_updates=0, **SMALL, **settings)
    agent = make_agent(config)
    batch = agent.prepare(play_batch(config, agent))
    update = tf.function(lambda: agent.update(batch, update_context()), autograph=False)
    losses = [float(update()["motion_loss"]) for _ in range(10)]
    assert losses[-1] < losses[0] - 1
    with tf.GradientTape() as tape:
        loss = agent.loss(batch, update_context()).terms["motion_loss"]
    first_kernel = agent.policy["encoder/images/0/torso/convolutions/0/kernel"]
    assert tape.gradient(loss, first_kernel, unconnected_gradients="zero").numpy().any()
    # So --init_from works between runs with and without it.
    plain = make_agent(configure("pong", agent=name, agent__motion_forecast_weight=0))
    assert variables.specs_of(plain.policy) == variables.specs_of(agent.policy)
    assert not plain.extensions
