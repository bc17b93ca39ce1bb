"""Masks and compound actions, from acting through the losses to exports and recordings."""

import itertools

import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
import tree

from tests.support import action_tasks, agents
from tests.support.agents import make_agent, play_batch, update_context
from tests.support.exports import A2C, decisions_of, export, make_run
from volley import InputError, policies
from volley import extend as vx
from volley.envs.factory import make_envs, probe_spec
from volley.envs.spaces import to_spec
from volley.launch.policy.record import record
from volley.launch.policy.sources import open_source
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core import actions
from volley.rl.core.monitor import Monitor
from volley.rl.data.inputs import open_parts
from volley.rl.data.outputs import Output
from volley.rl.data.recording import Recording
from volley.rl.export import prediction
from volley.rl.export.observations import Observations
from volley.rl.networks.distributions import Categorical, EpsilonGreedy, Factored, Gaussian

SEED = tf.constant([1, 2], tf.int64)
SMALL = {"agent__envs": 4, "agent__unroll_steps": 8, "agent__minibatch_size": 32}
NO_DUELING = {"agent__dueling": False}
SEES_LAST = {"agent__lstm_units": 4, "agent__last_action_and_reward": True}


def task(name):
    return f"{action_tasks.__file__}:{name}"


def configure(name, **settings):
    return agents.configure(task(name), **SMALL | settings)


class Deaf(vx.Ppo):
    def act(self, step, state, context):
        return super().act(step._replace(action_mask=()), state, context)


class Listener(Monitor):
    def __init__(self):
        self.heard = []
        self.say = self.heard.append


def test_masked_distributions_are_those_of_the_legal_choices():
    logits, mask = np.float32([[0.5, 9, -1, 2]]), np.array([[1, 0, 1, 1]], bool)
    masked, legal = Categorical(tf.constant(logits), mask), Categorical(logits[:, [0, 2, 3]])
    for name in ("entropy", "uniform_kl"):
        np.testing.assert_allclose(getattr(masked, name)(), getattr(legal, name)(), 1e-6)
    np.testing.assert_allclose(masked.log_probability([3]), legal.log_probability([2]), 1e-6)
    rows = [tf.repeat(each, 4000, 0) for each in (logits, np.float32([0.6]), mask)]
    greedy = EpsilonGreedy(*rows)
    np.testing.assert_allclose(greedy.probabilities()[0], [0.2, 0, 0.2, 0.6], 1e-6)
    for policy in (greedy, Categorical(rows[0], rows[2])):
        shares = np.bincount(policy.sample(SEED)) / 4000
        np.testing.assert_allclose(shares, policy.probabilities()[0], atol=0.025)
        assert shares[1] == 0


def test_a_factored_distribution_is_the_product_of_its_parts():
    logits, gaussian = tf.constant([[1.0, 0, 2, -1, 3]]), Gaussian([[0.3]], tf.constant([[-1.0]]))
    parts = Categorical(logits[:, :2]), Categorical(logits[:, 2:]), gaussian
    whole = Factored((2, 3), logits, tf.constant(gaussian.mean), gaussian.log_deviation)
    choices = [1], [0], tf.constant([[0.1]])
    expected = sum(part.log_probability(x) for part, x in zip(parts, choices, strict=True))
    np.testing.assert_allclose(whole.log_probability(tf.constant([[1, 0, 0.1]])), expected, 1e-6)
    np.testing.assert_allclose(whole.entropy(), sum(part.entropy() for part in parts), 1e-6)
    np.testing.assert_allclose(whole.uniform_kl(), sum(p.uniform_kl() for p in parts[:2]), 1e-6)
    np.testing.assert_allclose(whole.mode(), [[0, 2, 0.3]])
    chances = np.hstack([part.probabilities() for part in parts[:2]])
    np.testing.assert_allclose(whole.probabilities(), chances, 1e-6)


def test_every_combination_has_one_index():
    spec = to_spec(action_tasks.StrictParts.action_space, 1e18)
    action = actions.from_index(spec, tf.range(144))
    rows = np.column_stack(action).tolist()
    assert rows == [
        *map(list, itertools.product([-1, 0, 1], range(7, 11), *[[0, 1]] * 2, range(3)))
    ]
    assert actions.to_index(spec, action).numpy().tolist() == list(range(144))
    hot = actions.one_hot(spec, action)[-2]
    assert np.flatnonzero(hot).tolist() == [2, 6, 8, 10, 12]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Strict", {"agent": "ppo"}),
        ("Strict", {"agent": A2C}),
        ("Strict", {"agent": "bc"}),
        ("Strict", {"agent": "pqn", **NO_DUELING}),
        (
            "Strict",
            {"agent": "dqn", "agent__double_q": False, "agent__cql_weight": 1, **NO_DUELING},
        ),
        ("Strict", {"agent": "rainbow", "agent__head": "categorical", **NO_DUELING}),
        ("StrictParts", {"agent": "qr_dqn", **NO_DUELING}),
        ("StrictParts", {"agent": "apex", **NO_DUELING}),
        ("StrictParts", {"agent": "r2d2", **SEES_LAST, **NO_DUELING}),
        ("StrictParts", {"agent": "ppo"}),
        ("StrictMix", {"agent": "impala", **SEES_LAST}),
        ("StrictMix", {"agent": "bc"}),
    ],
)
def test_a_masked_action_is_never_played_and_its_output_changes_no_loss(env, settings, monkeypatch):
    monkeypatch.setattr(Monitor, "say", lambda _, message: pytest.fail(message))
    config = configure(env, **settings)
    agent = make_agent(config)
    networks = [agent.network, *([agent.target.network] if agent.target else [])]

    def favour_the_masked_action(amount):
        for network in networks:
            head = getattr(network, "action_head", None) or network.policy_head
            last = head.bias.shape[0] - 1 - actions.continuous_width(agent.spec.action)
            head.bias[last].assign(amount)

    favour_the_masked_action(500)
    batch = play_batch(config, agent)  # the environment raises at a masked action
    assert np.max(dict(batch.steps.extras).get("best_q", 0)) < 100
    prepared = agent.prepare(batch)
    favoured = agent.loss(prepared, update_context()).total
    favour_the_masked_action(0)
    assert np.isfinite(favoured)
    assert favoured == agent.loss(prepared, update_context()).total
    assert all(np.isfinite(x).all() for x in agent.update(prepared, update_context()).values())


def test_an_agent_that_ignores_the_mask_is_overruled_with_one_warning():
    config, monitor = configure("StrictParts", agent=f"{__file__}:Deaf"), Listener()
    worker = RolloutWorker(make_agent(config), make_envs(config.env, [1, 2]), [0, 1], 3, monitor)
    for _ in range(20):
        worker.step()
    assert len(monitor.heard) == 1 and "step.action_mask" in monitor.heard[0]


@pytest.mark.parametrize(
    ("env", "agent", "able"),
    [("StrictMix", "dqn", "ppo, impala, bc"), ("TwoBoxes", "pqn", "ppo, impala, bc, sac")],
)
def test_a_refusal_names_the_agents_that_can(env, agent, able):
    config = configure(env, agent=agent)
    with pytest.raises(InputError, match=f"take this action: {able}$"):
        config.agent.check(probe_spec(config.env))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("StrictMix", {"agent": "ppo", **SEES_LAST}),
        ("StrictParts", {"agent": "dqn", "agent__evaluation_epsilon": 0.5}),
        ("TwoBoxes", {"agent": "sac"}),
    ],
)
def test_an_export_plays_as_its_run(tmp_path, env, settings):
    config, agent = make_run(tmp_path / "run", task(env), **settings)
    out = export(tmp_path / "run", tmp_path / "out")
    decisions = decisions_of(agent, config)
    played = decisions_of(open_source(str(out)).agent, config)
    for ours, theirs in zip(played, decisions, strict=True):
        tree.map_structure(
            lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5),
            ours.step.action,
            theirs.step.action,
        )
    game = getattr(action_tasks, env)()
    observation, info = game.reset(seed=1)
    decision = policies.load(out)(observation, reward=0, **info)
    sample = decision.distribution.sample(seed=1)
    assert np.isfinite(decision.distribution.log_probability(sample))
    game.step(sample)
    if "agent__lstm_units" in settings:
        assert_predictions_follow_a_recording(out, tmp_path / "games.parquet")


def assert_predictions_follow_a_recording(out, path):
    """The mean of the continuous part depends on the discrete parts that were sampled before."""
    record(str(out), [], Output(str(path), False), episodes=2)
    policy, (part,), recorded = (
        policies.load(out),
        open_parts(path),
        pq.read_table(path).to_pydict(),
    )
    schema = prediction.output_schema(policy.manifest, [part], [])
    (batch,) = prediction.predict(policy, Observations(part, policy.manifest, [], None), schema, 1)
    np.testing.assert_allclose(batch["action/aim"].to_pylist(), recorded["action/aim"], 1e-4)
    assert (np.array(batch["probabilities"].to_pylist()) > 0).tolist() == recorded["action_mask"]


def test_an_export_takes_the_mask_of_taxi(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    make_run(tmp_path / "run", "Taxi-v4", agent="dqn", agent__evaluation_epsilon=0.1)
    policy = policies.load(export(tmp_path / "run", tmp_path / "out", with_onnx=True))
    states, masks = np.full(6, 123, np.int32), np.eye(6, dtype=np.int8)
    decision = policy(states, action_mask=masks)
    assert decision.action.tolist() == decision.distribution.sample().tolist() == [*range(6)]
    np.testing.assert_allclose(decision.outputs["probabilities"], masks)
    assert decision.distribution.log_probability(0).tolist() == [0, *[-np.inf] * 5]
    session = onnxruntime.InferenceSession(str(tmp_path / "out/policy.onnx"))
    inputs = {"observation": states, "action_mask": masks == 1}
    assert session.run(["action"], inputs)[0].tolist() == [*range(6)]
    with pytest.warns(UserWarning, match="trained with an action_mask"):
        assert policy(123).value == decision.value.max()
    with pytest.raises(InputError, match="no legal action"):
        policy(123, action_mask=np.zeros(6, bool))
    with pytest.raises(InputError, match=r"action_mask: bool\[6\] \(optional\)"):
        policy(123, action_mask=np.ones(5, bool))


def test_a_recording_keeps_masks_and_compound_actions(tmp_path):
    path = tmp_path / "games.parquet"
    record("random", [{"env": task("StrictMix")}], Output(str(path), False), episodes=2)
    steps = next(Recording(path).episodes()).steps
    assert steps.action["keys"][0].shape == (6, 2) and not steps.action_mask[:, -1].any()

    table, place = pq.read_table(path), "action/keys/2"
    index, forbidden = table.schema.get_field_index(place), [np.full(12, 2, np.int32)]
    table = table.set_column(index, table.schema.field(place), forbidden)
    pq.write_table(table, path)
    with pytest.raises(InputError, match="episode 0, step 0: the column 'action_mask' forbids"):
        next(Recording(path).episodes())
    pq.write_table(table.drop_columns("action_mask"), path)
    assert next(Recording(path).episodes()).steps.action_mask.all()
