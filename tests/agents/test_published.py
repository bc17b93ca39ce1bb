"""The `published` presets against their sources, and the last action and reward as inputs."""

import numpy as np
import pytest

from tests.support.agents import configure, make_agent, play_batch, update_context
from volley import extend as vx
from volley.agents.base.actor_critic import Prediction
from volley.envs.factory import probe_spec
from volley.launch.roles.job import build_agent
from volley.rl.core.agent import PRIORITY

# The published wiring, on a network and sequences that are quick to run.
SMALL = {
    "preset": "published",
    "agent__network": "small",
    "agent__normalize_observations": False,  # or `prepare` would change the values
    "agent__envs": 4,
    "agent__hidden_units": 16,
    "agent__lstm_units": 8,
    "agent__unroll_steps": 10,
    "agent__minibatch_size": 20,
}
SHORT = {"agent__burn_in_steps": 3, "agent__sequence_steps": 10, "agent__stride_steps": 10}


def dense_shapes(agent):
    """Gives the [inputs, outputs] of each dense layer and of the LSTM, in the network's order."""
    kernels = [v for name, v in agent.policy.items() if name.endswith("/kernel")]
    return [tuple(kernel.shape) for kernel in kernels if kernel.shape.rank == 2]


@pytest.mark.parametrize(
    ("agent", "shapes"),
    [
        # Pong has 6 actions of the 18. An LSTM has four gates.
        ("r2d2", [(3136, 512), (512 + 18 + 1, 4 * 512), (512, 18), (512, 1), *[(512, 512)] * 2]),
        ("impala", [(11 * 11 * 32, 256), (256 + 18 + 1, 4 * 256), (256, 18), (256, 1)]),
        ("der", [(11 * 11 * 64, 512), (512, 6 * 51), (512, 51)]),
        ("rainbow", [(3136, 2 * 512), (512, 6 * 51), (512, 51)]),
    ],
)
def test_the_network_has_its_sources_layers(agent, shapes):
    config = configure("pong", agent=agent, preset="published")
    assert dense_shapes(build_agent(config, probe_spec(config.env), is_blank=True)) == shapes


def test_r2d2_plays_seed_rls_game_unless_told_otherwise():
    config = configure("pong", agent="r2d2", preset="published", protocol="classic")
    env = config.env
    assert (env.full_action_set, env.clip_rewards, env.life_loss) == (True, False, False)
    assert config.agent.max_gradient_norm == 80
    chosen = configure("pong", agent="r2d2", preset="published", env__full_action_set=False)
    assert not chosen.env.full_action_set


def test_r2d2_sums_its_loss_over_time_and_averages_it_over_sequences():
    config = configure("Nested", agent="r2d2", **SMALL, **SHORT)
    averaged = configure("Nested", agent="r2d2", agent__sum_over_time=False, **SMALL, **SHORT)
    agent = make_agent(config)
    batch = agent.prepare(play_batch(config, agent))
    summed, mean = (a.loss(batch, update_context()).total for a in (agent, make_agent(averaged)))
    steps_learned = np.sum(~batch.steps.is_last[3:-1])
    assert summed.numpy() == pytest.approx(mean.numpy() * steps_learned / 4, rel=1e-5)


def test_r2d2s_learner_sees_the_last_actions_and_rewards_that_its_actor_saw():
    config = configure("Nested", agent="r2d2", **SMALL, **SHORT)
    agent = make_agent(config)
    for name, variable in agent.policy.items():
        if "_head/" in name:
            variable.assign(300 * variable)  # so that errors depend on the values
    batch = play_batch(config, agent)
    inserted = agent.priority(batch)
    learned = agent.update(agent.prepare(batch), update_context())[PRIORITY]
    np.testing.assert_allclose(inserted, learned, rtol=1e-4)


@pytest.mark.parametrize("env", ["Nested", "NestedAim"])
def test_impala_sees_the_last_action_and_reward_of_its_own_episode(env):
    config = configure(env, agent="impala", **SMALL)
    agent = make_agent(config)
    batch = play_batch(config, agent)
    steps = batch.steps

    def values(**changes):
        prepared = agent.prepare(batch._replace(steps=steps._replace(**changes)))
        return agent.network(steps.observation, steps.is_first, prepared.state).value.numpy()

    def rows_changed(**changes):
        return values(**changes) != values()

    np.testing.assert_allclose(values(), steps.extras["value"], atol=1e-6)
    is_first = steps.is_first.numpy()
    np.testing.assert_array_equal(rows_changed(reward=steps.reward - 3), ~is_first)
    # The first row's last action is that in the state.
    other_actions = (steps.action + 1) % 2
    assert not rows_changed(action=other_actions)[0].any()
    assert not rows_changed(action=other_actions)[is_first].any()
    assert rows_changed(action=other_actions)[1:][~is_first[1:]].mean() > 0.9


class OwnNetwork(vx.Impala):
    """Knows nothing of last actions."""

    class Network(vx.Network):
        def __init__(self, config, spec, compute):
            super().__init__(config, spec, compute, config.lstm_units)
            self.policy_head, self.value_head = vx.Dense(vx.actions.width(spec.action)), vx.Dense(1)
            self.value_scale = None

        def __call__(self, observation, is_first, state):
            features, state = self.features(observation, is_first, state)
            policy = vx.Categorical(self.policy_head(features))
            return Prediction(policy, self.value_head(features)[..., 0], features, state)

    def make_network(self):
        return self.Network(self.config, self.spec, self.compute)


class OwnAct(vx.Impala):
    def act(self, step, state, context):
        policy, value, _, state = self.network(step.observation, step.is_first, state)
        choice = policy.sample(context.seed)
        return choice, {"log_probability": policy.log_probability(choice), "value": value}, state


@pytest.mark.parametrize("name", ["OwnNetwork", "OwnAct"])
def test_a_subclass_that_passes_only_observations_trains(name):
    config = configure("Nested", agent=f"{__file__}:{name}", **SMALL)
    agent = make_agent(config)
    metrics = agent.update(agent.prepare(play_batch(config, agent)), update_context())
    assert np.isfinite(metrics["loss"])
