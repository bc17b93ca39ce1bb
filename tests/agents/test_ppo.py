import numpy as np
import pytest

from tests.support.agents import (
    NO_INPUT_STATISTICS,
    configure,
    make_agent,
    play_batch,
    update_context,
)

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
