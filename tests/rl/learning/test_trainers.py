import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, play_unrolls, update_context
from volley.agents import AGENTS
from volley.rl.core import variables
from volley.rl.core.batch import Batch
from volley.rl.core.finite import NotFiniteError
from volley.rl.core.frame_stacks import Unbuilt
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer
from volley.rl.tables.unrolls import unpack

SMALL = {"agent__envs": 4, "agent__unroll_steps": 8, "agent__minibatch_size": 16}


def train_once(config, batch=None, precision="float32", xla=False):
    strategy = tf.distribute.OneDeviceStrategy("/CPU:0")
    with strategy.scope():
        agent = make_agent(config, precision)
    batch = batch or play_unrolls(config, agent)
    trainer = make_trainer(agent, Strategy(strategy, xla), 1, Monitor())
    return agent, [read()[0] for read in trainer.train(batch, trainer.to_devices(batch), 0.5)]


@pytest.mark.parametrize(
    ("agent", "network", "lstm_units"),
    [("ppo", "nature", 0), ("ppo", "axial", 8), ("impala", "resnet", 8)],
)
def test_every_weight_trains(agent, network, lstm_units):
    config = configure(
        "pong",
        agent=agent,
        agent__network=network,
        agent__lstm_units=lstm_units,
        agent__schedule="lockstep",
        agent__epochs=2,
        **SMALL,
    )
    before = variables.read(make_agent(config).policy)
    trained, updates = train_once(config)
    assert len(updates) == 4
    unchanged = [n for n, a in variables.read(trained.policy).items() if (a == before[n]).all()]
    assert unchanged == []


@pytest.mark.parametrize("preset", ["fast", pytest.param("published", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("agent", "env"),
    [(name, "Nested") for name in AGENTS if name != "sac"]
    + [(name, "NestedAim") for name in ("sac", "ppo", "impala")],
)
def test_every_agent_trains_all_its_weights_on_nested_observations(agent, env, preset):
    few = {"agent__envs": 8, "agent__network": "small"}
    config = configure(env, agent=agent, preset=preset, **few)
    agent = make_agent(config)
    before, batch = variables.read(agent.policy | agent.state), play_batch(config, agent)
    metrics = agent.update(agent.prepare(batch), update_context())
    assert all(np.isfinite(value).all() for value in metrics.values())
    after = agent.policy | agent.state
    trained = [n for n, v in after.items() if v.trainable and not n.startswith("target/")]
    assert [name for name in trained if (after[name].numpy() == before[name]).all()] == []


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ppo", "impala"])
@pytest.mark.parametrize(("precision", "xla"), [("float32", True), ("bfloat16", False)])
def test_the_accelerator_paths_agree_with_the_plain_one(agent, precision, xla):
    config = configure(
        "pong", agent=agent, agent__schedule="lockstep", agent__lstm_units=4, **SMALL
    )
    batch = play_unrolls(config, make_agent(config))
    expected, actual = (train_once(config, batch, *way)[1][0] for way in [(), (precision, xla)])
    assert actual == pytest.approx(expected, rel=0.1, abs=1e-3)


def test_a_value_that_is_not_finite_is_named_with_its_source():
    config = configure("Shortcut", **SMALL)
    batch = play_unrolls(config, make_agent(config))
    batch.steps.reward[1:] = np.inf
    with pytest.raises(NotFiniteError, match=r"value_loss is (inf|nan).* in steps/reward"):
        train_once(config, batch)


@pytest.mark.parametrize("lstm_units", [0, 8])  # minibatches of steps, and of whole unrolls
def test_a_minibatch_builds_its_own_frame_stacks_which_are_those_that_were_played(lstm_units):
    config = configure("pong", agent__lstm_units=lstm_units, agent__epochs=1, **SMALL)
    agent, seen = make_agent(config), []
    batch = play_unrolls(config, agent)
    rows = unpack(Batch(batch.steps, ()), agent.spec).steps
    played = zip(rows.observation[:-1].numpy(), rows.extras["log_probability"], strict=False)

    def note(*leaves):
        seen.extend(zip(*leaves, strict=True))

    def update(minibatch, context):
        steps = minibatch.steps
        tf.numpy_function(note, [steps.observation, steps.extras["log_probability"]], [])
        return {}

    def pairs(rows):
        return sorted((p, stack.tobytes()) for row in rows for stack, p in zip(*row, strict=True))

    agent.update = update
    trainer = make_trainer(agent, Strategy(tf.distribute.OneDeviceStrategy("/CPU:0")), 1, Monitor())
    shares = trainer.to_devices(batch)
    assert isinstance(trainer._prepare(shares)[0].steps.observation, Unbuilt)
    list(trainer.train(batch, shares, 0))
    assert pairs(seen) == pairs(played)
