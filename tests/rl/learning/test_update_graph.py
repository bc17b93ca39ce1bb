"""A CPU's switch to XLA."""

import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent
from tests.support.runs import sets
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning import update_graph

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize(
    ("env", "settings", "gains"),
    [
        ("CartPole-v1", {"agent": "dqn"}, True),
        ("CartPole-v1", {"agent__vector_units": 256}, False),
        ("Nested", {"agent__network": "small", "agent__hidden_units": 2}, False),
        ("CartPole-v1", {"agent": f"{EXAMPLES}/action_prediction.py:Ppo"}, False),
    ],
)
def test_only_small_built_in_networks_without_images_switch(env, settings, gains):
    assert update_graph.gains_from_xla_on_cpu(make_agent(configure(env, **settings))) == gains


@pytest.mark.parametrize("can_compile", [True, False])
def test_each_call_counts_once_across_the_switch(can_compile):
    total, calls, monitor, said = tf.Variable(0.0), tf.Variable(0), Monitor(), []
    monitor.say = said.append

    def add(amount):
        amount = amount if can_compile else tf.numpy_function(np.abs, [amount], tf.float32)
        tf.raw_ops.AssignAddVariableOp(resource=calls.handle, value=1)  # no graph lists it
        return total.assign_add(tf.reshape(amount, []))

    strategy = Strategy(tf.distribute.OneDeviceStrategy("/CPU:0"))
    graph = update_graph.UpdateGraph(add, make_agent(configure("CartPole-v1")), strategy, monitor)
    for call in range(1, 5):
        assert graph(np.float32(1)) == total == call == calls
        assert len(said) == (call > 2) * (1 if can_compile else 2)
        graph.count(2500)


@pytest.mark.slow
def test_a_signal_while_it_compiles_saves_the_run_which_then_learns_under_xla(volley):
    quick = sets(agent__minibatch_size=16, agent__optimizer="adam", checkpoint__every_seconds=1e6)
    process = volley.start_training("--env=CartPole-v1", "--frames=40k", *quick)
    assert any("Compiling" in line for line in process.stdout)
    process.send_signal(signal.SIGTERM)
    volley.finish(process, 128 + signal.SIGTERM)
    assert volley.run.summary["learner_steps"] == 5000

    dump = volley.folder / "xla"
    assert "Warning" not in volley.train(env={"XLA_FLAGS": f"--xla_dump_to={dump}"}).stdout
    assert list(dump.glob("*inference_flat*"))
    assert volley.run.summary["mean_score"] > 60
