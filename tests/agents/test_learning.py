"""Each agent learns small tasks with known answers, through the real command."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import load_agent
from tests.support.runs import sets, task
from tests.support.tasks import Shortcut
from volley.agents import AGENTS
from volley.rl.losses.value import signed_parabolic
from volley.rl.storage import checkpoints

REPLAY_AGENTS = ["dqn", "rainbow", "qr_dqn", "apex", "der", "bbf", "r2d2", "sac"]
# IMPALA makes one pass over each sample where PPO makes three, and a replay agent far more.
FRAMES_FACTOR = {"ppo": 1, "impala": 3, "pqn": 1} | dict.fromkeys(REPLAY_AGENTS, 0.25)


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def train(volley, agent, name, frames, **settings):
    if agent not in REPLAY_AGENTS:
        settings["agent__schedule"] = "lockstep"  # so that a pass is no matter of luck
    else:
        settings["agent__warmup_steps"] = 1000
    budget = f"--frames={int(frames * FRAMES_FACTOR[agent])}"
    one_each = "--actors=1", *sets(learner__threads=1)
    volley.train(f"--agent={agent}", task(name), budget, *one_each, *sets(**settings))


def predict_shortcut(volley):
    return load_agent(volley.run).network(tf.range(3), np.ones(3, bool), ())


@pytest.mark.parametrize("agent", ["ppo", *slow("impala")])
def test_a_critic_bootstraps_from_a_truncated_episodes_last_observation(volley, agent):
    train(volley, agent, "Shortcut", 20_000, agent__discount=0.9)
    prediction = predict_shortcut(volley)
    assert tf.nn.softmax(prediction.policy.logits)[Shortcut.FORK, 1] > 0.9
    np.testing.assert_allclose(prediction.value, [0.9 * 3, 3, -3], atol=0.2)


@pytest.mark.parametrize("agent", ["dqn", "pqn", *slow("rainbow", "qr_dqn", "apex", "der", "r2d2")])
def test_q_values_bootstrap_from_a_truncated_episodes_last_observation(volley, agent):
    head = {"agent__head": "categorical"} if agent == "rainbow" else {}
    train(
        volley,
        agent,
        "Shortcut",
        16_000 if agent in ("dqn", "pqn") else 24_000,
        agent__discount=0.9,
        **head,
    )
    trained = load_agent(volley.run)
    q = trained.network(tf.range(3), np.ones(3, bool), trained.initial_state(3)).q
    q = (signed_parabolic(q) if agent == "r2d2" else q) * trained.reward_unit
    # Sampling from a replay cannot be seeded. Any wrong bootstrap would be off by 1.7 or more.
    np.testing.assert_allclose(q, [[1, 0.9 * 3], [3, 3], [-3, -3]], atol=0.7)


@pytest.mark.parametrize("agent", ["ppo", *slow("impala", "pqn", "dqn", "rainbow")])
def test_learns_from_pixels(volley, agent):
    train(volley, agent, "Spot", 10_000)
    assert volley.evaluate("--episodes=200")["mean"] > 0.9


@pytest.mark.slow
def test_bbf_learns_from_pixels_with_all_its_parts(volley):
    parts = {"agent__spr_weight": 5, "agent__spr_steps": 1, "agent__shift_pixels": 1}
    cycle = {"agent__reset_updates": 200, "agent__annealing_updates": 50}
    train(volley, "bbf", "Spot", 10_000, **parts, **cycle)
    assert volley.evaluate("--episodes=200")["mean"] > 0.9
    updates = checkpoints.read(volley.run.checkpoints[-1]).state["optimizer/steps"]
    assert updates == volley.run.summary["learner_steps"] - 200


@pytest.mark.parametrize("agent", ["r2d2", *slow("ppo", "impala")])
def test_remembers_with_an_lstm(volley, agent):
    train(volley, agent, "Recall", 40_000, agent__lstm_units=32)
    assert volley.evaluate("--episodes=200")["mean"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "r2d2"])
def test_only_guesses_without_one(volley, agent):
    train(volley, agent, "Recall", 40_000, agent__lstm_units=0)
    assert 0.35 <= volley.evaluate("--episodes=200")["mean"] <= 0.65


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "frames"),
    [("sac", 8000), ("ppo", 20_000), pytest.param("impala", 10_000, marks=pytest.mark.slow)],
)
def test_hits_points_in_a_lopsided_action_space(volley, agent, frames):
    train(volley, agent, "Aim", frames)
    assert volley.evaluate("--episodes=100")["mean"] > -0.2  # the middle scores -0.43


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "impala"])
def test_the_default_preset_balances_cartpole(volley, agent):
    volley.train(f"--agent={agent}", "--env=CartPole-v1", "--frames=300k", "--stop_at_score=300")
    assert volley.run.summary["mean_score"] >= 300


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "impala", "pqn", "rainbow", "r2d2"])
def test_the_published_preset_trains_on_pong(volley, agent):
    smaller = {
        "impala": sets(agent__envs=8, agent__minibatch_size=160),
        "rainbow": sets(agent__warmup_steps=1100),
        "r2d2": sets(agent__envs=4, agent__warmup_steps=0, agent__minibatch_size=2),
    }
    volley.train(f"--agent={agent}", "--preset=published", "--frames=5k", *smaller.get(agent, []))
    assert volley.run.summary["learner_steps"] > 0


def test_no_agent_is_left_out():
    assert {*FRAMES_FACTOR, "bc"} == set(AGENTS)  # test_offline.py has that one
