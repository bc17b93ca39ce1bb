"""What users have stored must open in every later release. Never regenerate this data."""

import dataclasses
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tree

from tests.support.agents import configure, make_agent
from volley import data
from volley.common.errors import InputError
from volley.envs.factory import probe_spec
from volley.launch.config import offline
from volley.launch.config.configure import configure as configure_run
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.config.resolve import resolve, resolve_resume
from volley.launch.policy.evaluate import evaluate
from volley.launch.report import study, variants
from volley.launch.rundir import stored_runs
from volley.launch.rundir.run_directory import RunDirectory, strip_header
from volley.launch.rundir.scoring import Rule
from volley.launch.sweep import checks, setups, sweep_file
from volley.rl.core import variables
from volley.rl.storage import checkpoints

DATA = Path(__file__).parents[1] / "data"
# Written by 0.2.0, at d20f791. Logs and spare checkpoints are gone, and one path is now relative.
RELEASED = DATA / "0.2.0"
SCORES = json.loads((RELEASED / "scores.json").read_text())  # of its `volley eval --episodes=4`
NEW_RUNS = {
    "checkpoint.replay_seconds": 0
}  # a default that has changed, and is no part of a recipe


def stored_config(name):
    return RunDirectory(RELEASED / name).require_config()


def assert_same_settings(stored, settings, **changes):
    expected = strip_header(stored) | changes
    assert {key: settings[key] for key in expected} == expected
    assert all(settings[key] == ADDED_SETTINGS[key] for key in settings.keys() - expected.keys())


@pytest.mark.parametrize("name", SCORES)
def test_what_0_2_0_stored_scores_as_it_did(name, capsys):
    options = {"checkpoint_name": None, "video_path": None, "overwrite": False}
    evaluate(str(RELEASED / name), [], episodes=4, seed=1, as_json=True, **options)
    assert json.loads(capsys.readouterr().out)["scores"] == pytest.approx(SCORES[name], rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "picture"])
def test_a_run_of_0_2_0_trains_on_with_its_settings(volley, name):
    run = volley.run
    shutil.copytree(RELEASED / name, run.path)
    before = run.summary
    volley.train(f"--frames={2 * before['frames']}")
    settings = strip_header(RunDirectory(run.path).require_config())
    assert_same_settings(stored_config(name), settings, frames=2 * before["frames"])
    steps = checkpoints.read(run.checkpoints[-1]).state["optimizer/steps"]
    assert steps == run.summary["learner_steps"] > before["learner_steps"]


@pytest.mark.parametrize("stack", ["reverb", "current"])
def test_a_run_of_either_stack_scores_as_it_did_and_trains_on(volley, stack):
    """Both have an LSTM, and a torso of Keras layers, `extend.Dense` among them."""
    run = volley.run
    shutil.copytree(DATA / "stacks" / stack, run.path)
    scores = json.loads((DATA / "stacks/scores.json").read_text())[stack]
    assert volley.evaluate("--episodes=8")["scores"] == scores
    before = checkpoints.read(run.checkpoints[-1])
    volley.train(f"--frames={run.summary['frames'] + 100}")
    after = checkpoints.read(run.checkpoints[-1])
    assert after.state["optimizer/steps"] > before.state["optimizer/steps"] > 0
    assert (after.policy["encoder/custom/0"] != before.policy["encoder/custom/0"]).any()


@pytest.mark.parametrize("agent", [path.name for path in sorted(RELEASED.glob("published/*"))])
def test_a_published_run_of_0_2_0_and_new_seeds_beside_it_keep_its_settings(tmp_path, agent):
    stored = stored_config(f"published/{agent}")
    flags = {"agent": agent, "preset": "published", "env": stored["env.name"]}
    assert_same_settings(stored, resolve_resume(stored, flags)[1].flat())
    if agent != "bc":  # which would need a dataset
        shutil.copytree(RELEASED / "published" / agent, tmp_path / f"a/{flags['env']}/seed-1")
        document = {"envs": flags.pop("env"), "seeds": 2, "variants": {"a": flags}}
        (tmp_path / "study.json").write_text(json.dumps(document))
        _, new = setups.set_up(sweep_file.read(tmp_path / "study.json"), tmp_path).values()
        assert_same_settings(stored, new.config.flat(), seed=2, **NEW_RUNS)


@pytest.mark.slow
def test_a_sweep_of_0_2_0_resumes_gains_seeds_and_is_reported_as_before(volley):
    out = shutil.copytree(RELEASED / "sweep", volley.folder / "out")
    text = (RELEASED / "sweep.yaml").read_text().replace("[1]", "[1, 2]").replace("600", "800")
    (volley.folder / "sweep.yaml").write_text(text)
    volley("sweep", "sweep.yaml", "--out=out")
    assert (
        "The replay buffer is back" in (out / "dqn/CartPole-v1/seed-1/logs/train.log").read_text()
    )
    for folders in ([out], out.glob("*/*/seed-*")):  # with the sweep's names, and without
        entries = study.load(list(map(str, folders)), Rule(), [], pools=True).scored
        assert sorted(entry.variant for entry in entries) == ["dqn", "dqn", "ppo", "ppo"]
    for entry in entries:
        stored = stored_config(f"sweep/{entry.variant}/CartPole-v1/seed-1")
        assert_same_settings(
            stored,
            entry.run.settings,
            frames=800,
            seed=entry.run.seed,
            **(NEW_RUNS if entry.run.seed == 2 else {}),
        )


def test_settings_that_do_nothing_on_atari_split_no_report(tmp_path):
    shutil.copytree(RELEASED / "published/ppo", tmp_path / "old")
    (tmp_path / "new").mkdir()
    config = resolve({"preset": "published", "seed": 2})
    RunDirectory(tmp_path / "new").write_config(dataclasses.asdict(config))
    assert variants.names(stored_runs.find([str(tmp_path)])) == ["ppo", "ppo"]


def test_a_recording_and_a_snapshot_of_0_2_0_open_whole():
    path = RELEASED / "games.parquet"
    setup = configure_run([{"dataset": path, "dataset.epochs": 1}], None, None)
    assert (setup.config.env.name, setup.config.env.largest_bound) == ("CartPole-v1", 1e6)
    recording = offline.open_recording(setup.config, probe_spec(setup.config.env))
    returns = [episode.steps.reward.sum() for episode in recording.episodes()]
    assert len(returns) == 2 and sum(returns) == setup.config.frames
    assert list(data.load_snapshot(RELEASED / "snapshot").as_numpy_iterator()) == [0, 1, 2]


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


def set_up_sweep(folder, text):
    (folder / "sweep.yaml").write_text(text)
    return setups.set_up(sweep_file.read(folder / "sweep.yaml"), folder)


def test_a_sweep_from_before_averaging_keeps_its_recipe_in_every_game(tmp_path):
    (run := tmp_path / "ppo/pong/seed-1").mkdir(parents=True)
    shutil.copy(DATA / "pong-config-format-1.json", run / "config.json")
    runs = set_up_sweep(tmp_path, "{envs: [pong, boxing], seeds: 2, variants: {ppo: {}}}")
    agents = [setup.config.agent for setup in runs.values()]
    assert {(a.learning_rate, a.discount, a.average_updates) for a in agents} == {(2e-3, 0.99, 1)}


def test_a_variant_of_0_2_0_gains_no_environment_of_another_kind(tmp_path):
    out = shutil.copytree(RELEASED / "sweep", tmp_path / "out")
    text = (RELEASED / "sweep.yaml").read_text().replace("CartPole-v1", "CartPole-v1, pong")
    with pytest.raises(InputError, match=r"ppo/pong/seed-1: an earlier release .* new name"):
        set_up_sweep(out, text)


@pytest.mark.parametrize("edit", [("[1]", "[2]"), ("CartPole-v1", "Acrobot-v1")])
def test_runs_of_0_2_0_that_have_left_the_file_still_pass_their_settings_on(tmp_path, edit):
    out = shutil.copytree(RELEASED / "sweep", tmp_path / "out")
    for run, setup in set_up_sweep(
        out, (RELEASED / "sweep.yaml").read_text().replace(*edit)
    ).items():
        stored = stored_config(f"sweep/{run.variant}/CartPole-v1/seed-1")
        changes = {"env.name": run.env, **NEW_RUNS}
        assert_same_settings(stored, setup.config.flat(), seed=run.seed, **changes)


def fingerprint(settings):
    """Gives the shapes that a checkpoint stores, and what fixed weights make of fixed input."""
    if settings.get("preset") == "published":
        config = resolve(stored_config(f"published/{settings.get('agent', 'ppo')}"))
    else:
        known = configure(**settings).flat()
        added = {key: value for key, value in ADDED_SETTINGS.items() if key in known}
        if settings["env"] == "pong" and "agent" not in settings:
            added["agent.normalize_values"] = False  # as that release's PPO stored it
        config = configure(**added | settings)  # as a resume has it
    agent = make_agent(config)

    def noise(name, shape):
        return np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)

    for name, variable in agent.policy.items():
        scale = 100 if "screen" in name else 3 / np.sqrt(np.prod(variable.shape[:-1]))
        variable.assign(np.float32(scale * (noise(name, variable.shape) - 0.5 * (scale < 100))))
    observation = tree.map_structure(
        lambda spec: tf.constant(
            (noise("input", (2, 1, *spec.shape)) * np.minimum(spec.maximum, 255.0)).astype(
                spec.dtype
            )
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
