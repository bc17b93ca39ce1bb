"""`--init_from` brings all that was learned, with the settings that go with it."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support import ordinary_tasks
from tests.support.agents import make_agent, play_batch, play_unrolls, update_context
from tests.support.recordings import record_random
from volley import data
from volley.agents.base.q_learning import epsilon_schedule
from volley.common.errors import InputError
from volley.launch.config import init_from
from volley.launch.config.configure import configure
from volley.launch.config.resolve import resolve
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.core import variables
from volley.rl.core.agent import ActContext
from volley.rl.storage import checkpoints
from volley.rl.storage.counters import Counters

RELEASED = Path(__file__).parents[2] / "data/0.2.0"
SAC, DQN = RELEASED / "sac", RELEASED / "sweep/dqn/CartPole-v1/seed-1"


def config_from(source, **settings):
    return configure([settings | {"init_from": str(source)}], None, None).config


def start_from(source, **settings):
    config = config_from(source, **settings)
    agent = make_agent(config)
    return config, agent, init_from.load(agent, config)


def newest(run):
    return checkpoints.read_newest(run, pytest.fail)


@pytest.mark.parametrize(
    "source", [SAC, DQN, RELEASED / "sweep/ppo/CartPole-v1/seed-1"], ids=["sac", "dqn", "ppo"]
)
def test_all_that_an_older_run_learned_comes_along_with_no_further_flag(source):
    _, agent, said = start_from(source)
    np.testing.assert_equal(variables.read(agent.policy), newest(source).policy)
    expected = newest(source).state | {"optimizer/steps": 1}
    np.testing.assert_equal(variables.read(agent.state), expected)
    assert said.startswith(f"Loaded from {source} at ") and "New" not in said


@pytest.mark.parametrize("normalizes", [False, True])
def test_a_file_outside_its_run_shows_whether_values_were_normalised(tmp_path, normalizes):
    config = resolve({"env": "pong", "agent.normalize_values": normalizes})
    source = make_agent(config)
    save(tmp_path, config, source, 10)
    (file,) = tmp_path.glob("checkpoints/frames-*.npz")
    agent = start_from(file.rename(tmp_path / "weights.npz"))[1]
    np.testing.assert_equal(variables.read(agent.policy), variables.read(source.policy))


def test_the_first_update_keeps_a_loaded_target():
    config, agent, said = start_from(SAC)
    assert all(part in said for part in ("critics", "log_temperature", "target", "optimizer"))
    agent.update(agent.prepare(play_batch(config, agent)), update_context())
    state = newest(SAC).state
    target, critic = (state[f"{part}/q_head/0/kernel"] for part in ("target", "extensions/critics"))
    assert not np.allclose(target, critic, rtol=1e-3)
    expected = target + config.agent.target_share * (critic - target)
    np.testing.assert_allclose(agent.state["target/q_head/0/kernel"], expected, rtol=1e-5)


def test_the_rate_warms_up_again():
    config, agent, _ = start_from(SAC, **{"agent.warmup_updates": 20})
    assert newest(SAC).state["optimizer/steps"] > 20
    metrics = agent.update(agent.prepare(play_batch(config, agent)), update_context())
    assert float(metrics["learning_rate"]) == pytest.approx(config.agent.learning_rate * 2 / 20)


def test_another_environment_replaces_statistics_that_it_does_not_fit(tmp_path):
    def prepare(config, agent, reward_size):
        batch = play_batch(config, agent)
        steps = batch.steps._replace(reward=batch.steps.reward * reward_size)
        return agent.prepare(batch._replace(steps=steps)).steps

    config = resolve({"env": f"{ordinary_tasks.__file__}:Sign"})
    source = make_agent(config)
    prepare(config, source, reward_size=1e6)
    source.network.encoder.normalizers["0"].count.assign(1e6)
    RunDirectory(tmp_path).write_config(config.flat())
    learned = variables.read(source.policy), variables.read(source.state)
    manager = checkpoints.CheckpointManager(tmp_path, config.checkpoint, frames=0)
    manager.save(checkpoints.Checkpoint(Counters(), {}, *learned))

    config, agent, _ = start_from(tmp_path, env=f"{ordinary_tasks.__file__}:Prices")
    assert agent.reward_unit == 1e6
    steps = prepare(config, agent, reward_size=1)
    assert np.max(steps.reward) == 1
    inputs = agent.network.encoder.normalizers["0"](steps.observation)
    np.testing.assert_allclose(np.std(inputs, 0), [1, 0, 0], atol=0.05)
    np.testing.assert_allclose(np.mean(inputs, 0), 0, atol=0.05)  # the last row is missing


def test_what_the_user_changes_is_new_and_is_named():
    _, agent, said = start_from(SAC, **{"agent.optimizer": "adam", "agent.temperature": 0.5})
    loaded, new = said.split(" New: ")
    assert loaded.endswith(": policy, critics.")
    assert set(new.rstrip(".").split(", ")) == {"optimizer", "log_temperature", "target"}
    assert np.exp(agent.state["extensions/log_temperature"]) == pytest.approx(0.5)


@pytest.mark.parametrize("agent", ["der", "r2d2", "impala", "qr_dqn"])
@pytest.mark.parametrize("preset", ["fast", "published"])
def test_the_network_is_the_sources_whatever_the_preset(agent, preset):
    source = RELEASED / "published" / agent
    theirs = resolve(RunDirectory(source).require_config())
    ours = config_from(source, agent=agent, preset=preset)
    names = ("network", "hidden_units", "padding", "layer_norm", "lstm_units", "head", "atoms")
    for name in (*names, "head_units", "split_features", "last_action_and_reward"):
        assert getattr(ours.agent, name, None) == getattr(theirs.agent, name, None)
    assert not ours.env.full_action_set
    assert ours.agent.discount == resolve({"agent": agent, "preset": preset}).agent.discount


def test_another_agent_is_not_turned_into_the_source():
    with pytest.raises(InputError, match=r"--init_from=.*do not fit"):
        start_from(DQN, agent="rainbow")


def save(folder, config, agent, *frames):
    RunDirectory(folder).write_config(dataclasses.asdict(config))
    learned = variables.read(agent.published_variables), variables.read(agent.state)
    manager = checkpoints.CheckpointManager(folder, config.checkpoint, frames=0)
    for count in frames:  # the first scores best
        manager.save(checkpoints.Checkpoint(Counters(count, recent_scores=[-count]), {}, *learned))


def test_any_checkpoint_may_be_named_and_brings_no_schedule(tmp_path):
    own = {"agent": "pqn", "agent.optimizer": "adam", "agent.vector_units": 8, "env": "Acrobot-v1"}
    config = resolve(own, {"checkpoint.milestone_frames": 1000, "agent.discount": "0:0.5,1M:1"})
    (run := tmp_path / "12:30").mkdir()
    save(run, config, make_agent(config), 10, 1024, 2048, 2100)
    names = {"": 2100, ":best": 10, ":1k": 1024, ":2000": 2048, "/checkpoints/best.npz": 10}
    for name, frames in names.items():
        started, _, said = start_from(f"{run}{name}")
        assert f" at {frames:,} frames: policy" in said
        assert (started.agent.vector_units, started.schedules) == (8, {})
    alone = (run / "checkpoints/best.npz").rename(tmp_path / "kept.npz")
    assert start_from(alone, **own)[2].endswith("at 10 frames: policy. New: optimizer.")
    for source, message in {f"{run}:3k": "Choices: newest, frames-", "best": "RUN:best"}.items():
        with pytest.raises(InputError, match=message):
            start_from(source, **own)


def test_the_torso_goes_alone_into_another_agent_and_game(tmp_path):
    config = resolve({"env": "pong", "agent.optimizer": "adam", "agent.hidden_units": 16})
    source = make_agent(config)
    source.network.encoder.images["0"].screens_seen.assign(10_000.0)
    save(tmp_path, config, source, 10)
    other = {"agent": "rainbow", "env": "breakout", "agent.optimizer": "adam", "seed": 2}
    with pytest.raises(InputError, match="pass --init_parts=torso"):
        start_from(tmp_path, **other)

    config, agent, said = start_from(tmp_path, init_parts="torso", **other)
    loaded, new, not_needed = re.split(r"\. New: |\. Not needed: ", said)
    assert loaded.endswith(": encoder/images, encoder/hidden, encoder/norm")
    assert {"action_head", "value_head", "target", "optimizer"} < set(new.split(", "))
    assert "encoder/hidden/" in new and not_needed == "policy_head, value_scale."
    for name, array in variables.read(source.policy).items():
        if name.startswith("encoder/"):
            np.testing.assert_equal(agent.policy[name].numpy(), 0 if "seen" in name else array)
    assert config.agent.epsilon_steps > 0

    said = start_from(tmp_path, init_parts="torso", **other, **{"agent.hidden_units": 8})[2]
    assert "frames: encoder/images. New: encoder/hidden, " in said
    with pytest.raises(InputError, match="do not fit"):
        start_from(tmp_path, init_parts="torso", env="CartPole-v1")


def test_play_does_not_go_back_to_random_unless_the_user_says_so():
    def epsilon(**settings):
        context = ActContext(tf.constant([1, 2]), tf.constant(0, tf.int64), tf.range(8), False)
        agent = start_from(DQN, **settings)[1]
        return float(epsilon_schedule(agent.config, agent.spec, context))

    assert epsilon() == pytest.approx(0.1)
    assert epsilon(**{"agent.epsilon_steps": 100}) == 1

    config, agent, _ = start_from(SAC)
    agent.network.policy_head.bias.assign([20, -20])  # always the largest torque
    assert (tree.flatten(play_unrolls(config, agent).steps.action)[0] > 1.9).all()


@pytest.mark.parametrize(
    ("agent", "reset_updates", "updates", "parts", "is_annealed"),
    [
        ("sac", 0, 50_000, "all", False),
        ("sac", 0, 49_999, "all", True),
        ("sac", 0, 50_000, "torso", True),
        ("bbf", 100, 50_000, "all", True),
        ("bbf", 0, 50_000, "all", False),
    ],
)
def test_values_that_have_reached_their_final_horizon_keep_it(
    tmp_path, agent, reset_updates, updates, parts, is_annealed
):
    source = resolve({"agent": agent, "env": "Pendulum-v1", "agent.reset_updates": reset_updates})
    RunDirectory(tmp_path).write_config(dataclasses.asdict(source))
    manager = checkpoints.CheckpointManager(tmp_path, source.checkpoint, frames=0)
    manager.save(checkpoints.Checkpoint(Counters(learner_steps=updates), {}, {}, {}))
    config = config_from(tmp_path, init_parts=parts).agent
    assert bool(config.annealing_updates) == is_annealed
    assert is_annealed or not config.reset_updates


def test_a_resume_keeps_what_the_run_began_with(tmp_path):
    layer = {"init_from": str(DQN)}
    for name, changes in {"today": {}, "older": {"agent.epsilon_steps": 5000}}.items():
        config = config_from(DQN, **changes)
        (tmp_path / name).mkdir()
        RunDirectory(tmp_path / name).write_config(dataclasses.asdict(config))
        assert configure([layer], str(tmp_path / name), None).config == config
        stored = RunDirectory(tmp_path / name).require_config()
        assert configure([stored], None, None).config == config


def test_the_sources_config_may_be_given_too_and_the_same_command_resumes(tmp_path):
    layers = [RunDirectory(DQN).require_config(), {"init_from": str(DQN)}]
    config = configure(layers, str(tmp_path), None).config
    # 0.2.0 did not store what was chosen, so a value other than today's default is the user's.
    assert (config.agent.epsilon_steps, config.agent.warmup_steps) == (5000, 300)
    source, today = tmp_path / "source", {"agent": "dqn", "env": "CartPole-v1"}
    source.mkdir()
    RunDirectory(source).write_config(dataclasses.asdict(configure([today], None, None).config))
    todays_layers = [RunDirectory(source).require_config(), layers[1]]
    assert configure(todays_layers, None, None).config.agent.epsilon_steps == 0
    RunDirectory(tmp_path).write_config(dataclasses.asdict(config))
    assert configure(layers, str(tmp_path), None).config == config


def test_federating_starts_from_the_critics_too(tmp_path, capsys):
    clients = data.Clients(record_random(tmp_path / "a.parquet", "Pendulum-v1", episodes=1))
    settings = {"agent": "sac", "init_from": SAC, "agent.learning_rate": 0}
    data.federate(clients, tmp_path / "run", rounds=1, settings=settings)
    assert "critics" in capsys.readouterr().out
    name = "extensions/critics/q_head/0/kernel"
    np.testing.assert_equal(newest(tmp_path / "run").state[name], newest(SAC).state[name])
