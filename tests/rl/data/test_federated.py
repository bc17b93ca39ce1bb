"""Federated averaging, against training on the pooled data."""

import numpy as np
import pytest
import tensorflow as tf
from pyarrow import parquet

from tests.support.agents import NO_INPUT_STATISTICS, configure, make_agent, tensors, update_context
from tests.support.recordings import record_random
from volley import data
from volley.common.errors import InputError
from volley.launch.policy.sources import open_source
from volley.rl.core import variables
from volley.rl.core.batch import leap
from volley.rl.data.federated import FederatedAveraging, minibatches


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three clients of very different sizes."""
    folder = tmp_path_factory.mktemp("clients")
    for episodes in (1, 4, 12):
        record_random(folder / f"{episodes}.parquet", episodes=episodes, seed=episodes)
    return folder


def with_sgd(agent):
    def update(minibatch, context):
        with tf.GradientTape() as tape:
            loss = agent.loss(minibatch, context).total
        trained = [variable for variable in agent.policy.values() if variable.trainable]
        for variable, gradient in zip(trained, tape.gradient(loss, trained), strict=True):
            variable.assign_sub(0.01 * gradient)
        return {"loss": loss}

    agent.update = update
    return agent


@pytest.mark.parametrize("name", ["bc", "dqn"])
def test_one_full_batch_sgd_step_a_round_equals_training_on_the_pooled_data(folder, name):
    settings = {"agent__minibatch_size": 1000, **NO_INPUT_STATISTICS}
    settings |= {"agent__scale_rewards": False} if name == "dqn" else {}
    config = configure("Nested", agent=name, agent__optimizer="adam", **settings)
    federated, pooled = with_sgd(make_agent(config)), with_sgd(make_agent(config))
    start = variables.read(pooled.policy)
    clients = data.Clients(folder, by="file")
    recordings = {client: data.Recording(clients[client]) for client in clients}
    everything = data.Recording(clients.pooled)
    (batch,) = minibatches(everything, config.agent.experience, np.random.default_rng(0))
    federation = FederatedAveraging(federated, seed=0)
    for _ in range(3):
        metrics = federation.round(recordings, progress=0)
        loss = pooled.update(tensors(batch), update_context())["loss"]
        assert metrics == pytest.approx(
            {"examples": everything.count().steps, "loss": float(loss)}, 1e-4
        )
    for key, variable in pooled.policy.items():
        if variable.trainable:
            change = variable.numpy() - start[key]
            error = abs(federated.policy[key].numpy() - variable.numpy()).max()
            rounding = 1e-6 * abs(start[key]).max()
            assert error <= 1e-3 * abs(change).max() + rounding, key


def test_input_statistics_are_those_of_the_pooled_data(folder):
    agent = make_agent(configure("Nested", agent="bc", agent__minibatch_size=1000))
    clients = data.Clients(folder, by="file")
    FederatedAveraging(agent, seed=0).round(
        {c: data.Recording(clients[c]) for c in clients}, progress=0
    )
    everything = data.Recording(clients.pooled)
    (batch,) = minibatches(everything, agent.config.experience, np.random.default_rng(0))
    seen, normalizer = batch.steps.observation["a/b"], agent.network.encoder.normalizers["0"]
    np.testing.assert_allclose(normalizer.mean, seen.mean((0, 1)), atol=1e-5)
    np.testing.assert_allclose(normalizer.variance, seen.var((0, 1)), rtol=1e-4)


def test_minibatches_hold_every_transition_once_with_its_return(folder):
    settings = {"agent__replay_steps": 20, "agent__warmup_steps": 0, "agent__minibatch_size": 8}
    experience = configure("Nested", agent="dqn", **settings).agent.experience
    recording = data.Recording(folder)
    expected = [
        (steps.observation["a/b"][row, 0], steps.reward[row + 1 : row + 4].sum())
        for _, steps, _ in recording.episodes()
        for row in range(len(steps.reward) - 1)
    ]
    came = [
        pair
        for steps, _, _ in minibatches(recording, experience, np.random.default_rng(0))
        for pair in zip(
            steps.observation["a/b"][0, :, 0], leap(tensors(steps), 1.0).r_t.numpy(), strict=True
        )
    ]
    assert came != expected
    assert sorted(came) == sorted(expected)


def test_federating_gives_a_run_that_plays_as_the_clients_did(tmp_path):
    path = record_random(tmp_path / "random.parquet", "CartPole-v1", episodes=3)
    table = parquet.read_table(path)
    leans_right = np.stack(table["observation"].to_numpy())[:, 2] > 0
    table = table.set_column(
        table.column_names.index("action"), "action", [leans_right.astype(int)]
    )
    settings = {"agent.minibatch_size": 8, "agent.optimizer": "adam", "agent.learning_rate": 0.01}
    history = data.federate(
        data.Clients(table), tmp_path / "run", rounds=25, clients_per_round=2, settings=settings
    )
    assert len(history) == 25
    assert max(each["examples"] for each in history) < data.Recording(table).count().steps
    network = open_source(str(tmp_path / "run")).agent.network
    logits = network(np.stack(table["observation"].to_numpy()), None, ()).policy.logits
    assert (np.argmax(logits, -1) == leans_right).mean() > 0.9
    with pytest.raises(InputError, match="exists"):
        data.federate(data.Clients(table), tmp_path / "run", rounds=1)


def test_federating_refuses_other_agents_and_code_that_only_the_data_names(folder, tmp_path):
    clients, env = data.Clients(folder), configure("Nested").env.name
    with pytest.raises(InputError, match="Name the environment"):
        data.federate(clients, tmp_path / "run", rounds=1)
    with pytest.raises(InputError, match="ppo does not learn from single transitions"):
        data.federate(clients, tmp_path / "run", rounds=1, settings={"env": env, "agent": "ppo"})
    with pytest.raises(InputError, match="trackers are for volley train"):
        data.federate(clients, tmp_path / "run", rounds=1, settings={"env": env, "hooks": "a:B"})
    with pytest.raises(InputError, match="average_updates must be 1"):
        settings = {"env": env, "agent.average_updates": 8}
        data.federate(clients, tmp_path / "run", rounds=1, settings=settings)
    with pytest.raises(InputError, match="clip_rewards"):
        data.federate(
            clients, tmp_path / "run", rounds=1, settings={"env": env, "env.clip_rewards": 1}
        )
    assert list(tmp_path.iterdir()) == []
