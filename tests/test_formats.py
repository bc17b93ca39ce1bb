"""What users have stored must open in every later release. Never regenerate this data."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.agents_for_tests import configure, make_agent
from volley.launch.older_configs import ADDED_SETTINGS
from volley.launch.sweep import checks, sweep_file
from volley.rl import variables

DATA = Path(__file__).with_name("data")


def test_a_format_1_run_evaluates_and_resumes(volley):
    run = volley.run
    shutil.copytree(DATA / "run-format-1", run.path)
    stored, rows = run.summary, run.rows()
    volley.train()
    assert run.summary["weights_sha256"] == stored["weights_sha256"]
    assert volley.evaluate()["mean"] > stored["mean_score"] / 2 > 40  # random play scores 22
    volley.train(f"--frames={stored['frames'] + 2000}")
    run.assert_whole_records()
    assert run.rows()[: len(rows)] == rows


def test_a_format_1_replay_and_plugin_copy_resume(volley):
    shutil.copytree(DATA / "replay-run-format-1", volley.run.path)
    stored = volley.run.metrics[-1]
    output = volley.train(f"--frames={stored['frames'] + 100}", "--drop_replay").stdout
    assert not (volley.run.path / "replay").exists()
    assert f"with {stored['replay_size']:,.0f} steps" in output
    assert volley.run.summary["learner_steps"] > stored["learner_steps"]


def test_a_sweep_of_format_1_runs_gains_a_seed_with_their_recipe(tmp_path):
    shutil.copytree(DATA / "run-format-1", tmp_path / "ppo/CartPole-v1/seed-1")
    text = "envs: [CartPole-v1]\nseeds: [2, 1]\nvariants: {ppo: {}, added: {}}"
    (tmp_path / "sweep.yaml").write_text(text)
    runs = checks.check(sweep_file.read(tmp_path / "sweep.yaml"), tmp_path, runs_here=False)
    rates = {(run.planned.variant, run.setup.config.agent.learning_rate) for run in runs}
    assert rates == {("ppo", 1e-3), ("added", configure("CartPole-v1").agent.learning_rate)}


@pytest.mark.parametrize("env", ["pong", "CartPole-v1"])
def test_a_sweep_from_before_averaging_keeps_its_recipe_in_every_environment(tmp_path, env):
    stored = json.loads((DATA / "pong-config-format-1.json").read_text())
    if env != "pong":
        stored["env"] = {"name": env}
        stored["agent"] |= {"normalize_values": True, "clip": 0.3, "uniform_kl_decay": 0}
    (run := tmp_path / f"ppo/{env}/seed-1").mkdir(parents=True)
    (run / "config.json").write_text(json.dumps(stored))
    text = "envs: [pong, CartPole-v1]\nseeds: [1, 2]\nsettings: {frames: 8k}\nvariants: {ppo: {}}"
    (tmp_path / "sweep.yaml").write_text(text)
    runs = checks.check(sweep_file.read(tmp_path / "sweep.yaml"), tmp_path, runs_here=False)
    agents = [run.setup.config.agent for run in runs]
    assert {(a.learning_rate, a.discount, a.average_updates) for a in agents} == {(2e-3, 0.99, 1)}


def fingerprint(settings):
    """Gives the shapes that a checkpoint stores, and what fixed weights make of fixed input."""
    known = configure(**settings).flat()
    added = {key: value for key, value in ADDED_SETTINGS.items() if key in known}
    agent = make_agent(configure(**added | settings))  # as a resume has it

    def noise(name, shape):
        return np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)

    for name, variable in agent.policy.items():
        scale = 100 if "screen" in name else 3 / np.sqrt(np.prod(variable.shape[:-1]))
        variable.assign(np.float32(scale * (noise(name, variable.shape) - 0.5 * (scale < 100))))
    observation = tree.map_structure(
        lambda spec: tf.constant(
            (noise("input", (2, 1, *spec.shape)) * np.minimum(spec.maximum, 255)).astype(spec.dtype)
        ),
        agent.spec.observation,
    )
    prediction = agent.network(observation, np.zeros((2, 1), bool), agent.initial_state(1))
    shapes = variables.specs_of(agent.policy | agent.state)
    return {name: str(spec) for name, spec in shapes.items()}, tree.flatten(prediction)[
        0
    ].numpy().ravel()


@pytest.mark.parametrize("stored", json.loads((DATA / "networks-format-1.json").read_text()))
def test_stored_weights_keep_their_names_and_meaning(stored):
    shapes, outputs = fingerprint(stored["settings"])
    assert shapes == stored["shapes"]
    np.testing.assert_allclose(outputs, stored["outputs"], rtol=1e-3, atol=1e-3)
