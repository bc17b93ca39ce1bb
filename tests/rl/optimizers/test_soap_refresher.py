"""SOAP's bases change after the same updates, however those are called."""

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support import replica_tasks, replica_worker
from tests.support.agents import assert_same, configure, make_agent
from tests.support.recordings import record_random
from volley import data
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.data.federated import FederatedAveraging
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer
from volley.rl.optimizers.optimizer import Optimizer

NUMBERS = {"env": f"{replica_tasks.__file__}:Numbers", "agent__hidden_units": 8}
DQN = NUMBERS | {"agent": "dqn", "agent__envs": 16, "agent__minibatch_size": 2}
PPO = NUMBERS | {"agent__envs": 2, "agent__unroll_steps": 4, "agent__minibatch_size": 8}


@pytest.fixture
def refreshed_steps(monkeypatch):
    """Collects the optimiser's step at each change of bases."""
    steps, change_bases = [], Optimizer.change_bases

    def noting(optimizer, bases):
        tf.numpy_function(lambda step: steps.append(int(step)), [optimizer.steps], [])
        change_bases(optimizer, bases)

    monkeypatch.setattr(Optimizer, "change_bases", noting)
    return steps


def train(agent, batches):
    """Gives every update's metrics, and the new priorities."""
    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    priorities = []
    trainer = make_trainer(agent, strategy, 1, Monitor(), lambda _, new: priorities.extend(new))
    calls = [call() for b in batches for call in trainer.train(b, trainer.to_devices(b), 0.5)]
    return [metrics for call in calls for metrics in call], priorities


@pytest.mark.parametrize("is_eager", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_eight_updates_in_a_call_equal_eight_calls(refreshed_steps, is_eager):
    batch = replica_worker.global_batch(DQN)
    parts = [tree.map_structure(lambda x, i=i: x[i : i + 2], batch) for i in range(0, 16, 2)]
    singly, together = (make_agent(configure(**DQN, agent__updates_per_call=n)) for n in (1, 8))
    tf.config.run_functions_eagerly(is_eager)
    try:
        assert train(together, [batch] * 3) == train(singly, parts * 3)
    finally:
        tf.config.run_functions_eagerly(False)
    assert refreshed_steps == [1, 2, 3, 20] * 2
    assert_same(*(variables.read(each.policy | each.state) for each in (together, singly)))


def test_a_resumed_run_keeps_to_the_schedule(refreshed_steps):
    agent = make_agent(configure(**PPO, agent__epochs=15))
    batch = replica_worker.global_batch(PPO)
    train(agent, [batch])
    train(agent, [batch] * 2)
    assert refreshed_steps == [1, 2, 3, 20, 40]


def test_an_agent_that_wraps_another_and_steps_twice_gets_new_bases(refreshed_steps):
    inner = make_agent(configure(**PPO, agent__epochs=12))

    class Twice(Agent):
        policy, state = inner.policy, inner.state
        act, prepare, initial_state = inner.act, inner.prepare, inner.initial_state

        def update(self, minibatch, context):
            inner.update(minibatch, context)
            return inner.update(minibatch, context)

    train(Twice(inner.config, inner.spec), [replica_worker.global_batch(PPO)] * 2)
    assert refreshed_steps == [2, 4, 6, 40]


def test_a_reset_of_the_optimiser_skips_no_refresh(refreshed_steps):
    agent = make_agent(configure(**PPO, agent__epochs=40, agent__reset_updates=25))
    train(agent, [replica_worker.global_batch(PPO)])
    assert refreshed_steps == [1, 2, 3, 20, 15]


def test_each_federated_client_keeps_its_own_schedule(refreshed_steps, tmp_path):
    recording = data.Recording(record_random(tmp_path / "a.parquet", "CartPole-v1", episodes=1))
    config = configure("CartPole-v1", agent="bc", agent__minibatch_size=recording.count().steps)
    federation = FederatedAveraging(make_agent(config), seed=0)
    for _ in range(21):
        federation.round({"a": recording, "b": recording}, progress=0)
    assert refreshed_steps == np.repeat([1, 2, 3, 20], 2).tolist()


def test_an_accelerator_takes_its_bases_one_refresh_later(refreshed_steps):
    agent = make_agent(configure(**PPO))
    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    strategy.is_on_host = False
    trainer = make_trainer(agent, strategy, 1, Monitor())
    batch = replica_worker.global_batch(PPO)
    updates = (u for _ in range(99) for u in trainer.train(batch, trainer.to_devices(batch), 0.5))
    axis, covariances = agent.optimizer.moments["encoder/hidden/kernel"].axes[0], {}
    for count, _ in zip(range(1, 61), updates, strict=False):
        covariances[count] = axis.covariance.numpy()
    assert refreshed_steps == [1, 2, 3, 40, 60]
    np.testing.assert_array_equal(axis.basis, tf.linalg.eigh(covariances[40])[1])
