"""A policy that sees the last action and reward gets those that were played, wherever it runs."""

import contextlib
import json
import runpy

import numpy as np
import pyarrow as pa
import pytest
import tree
from pyarrow import parquet

from tests.support.exports import EXAMPLES, decisions_of, export, make_run
from volley import InputError, policies
from volley.launch.policy.predict import predict
from volley.launch.policy.sources import open_source
from volley.rl.core.monitor import Monitor
from volley.rl.data.outputs import Output
from volley.rl.data.playback import Playback, PlaybackWorker
from volley.rl.data.recording import Episode
from volley.rl.tables.unrolls import join

SMALL = {"preset": "published", "agent__lstm_units": 8, "agent__scale_rewards": True}
OWN = {"impala": {}, "r2d2": {"agent__head_units": 8, "agent__evaluation_epsilon": 0.5}}


@pytest.fixture(scope="module", params=["impala", pytest.param("r2d2", marks=pytest.mark.slow)])
def played(request, tmp_path_factory):
    """Gives an agent, its export, and its decisions in evaluation, which are not all greedy."""
    folder = tmp_path_factory.mktemp("played")
    settings = SMALL | OWN[request.param]
    config, agent = make_run(folder / "run", "CartPole-v1", agent=request.param, **settings)
    out = export(folder / "run", folder / "out", with_onnx=True)
    return config, agent, out, decisions_of(agent, config, steps=20)


def values(steps):
    return steps.extras.get("value", steps.extras.get("best_q"))


def test_an_export_keeps_its_distribution_and_plays_the_runs_games(played):
    config, _, out, decisions = played
    assert policies.load(out).manifest.distribution
    exported = decisions_of(open_source(str(out)).agent, config, steps=20)
    for ours, theirs in zip(exported, decisions, strict=True):
        np.testing.assert_array_equal(ours.step.action, theirs.step.action)
        for part, expected in zip(*map(tree.flatten, (ours.state, theirs.state)), strict=True):
            np.testing.assert_allclose(part, expected, atol=1e-5)


def test_predict_takes_the_last_action_from_the_table_or_else_from_its_own_answer(played, tmp_path):
    _, _, out, decisions = played
    steps = join([decision.step for decision in decisions], 0)
    table = pa.table(
        {
            "observation": steps.observation.reshape(-1, 4).tolist(),
            "episode": np.tile(np.arange(5), len(decisions)),
            **{name: getattr(steps, name).ravel() for name in ("is_first", "reward", "action")},
        }
    )

    def answers(name, rows):
        parquet.write_table(rows, tmp_path / f"{name}.parquet")
        predict(str(out), tmp_path / f"{name}.parquet", Output(tmp_path / f"{name}-out.parquet"))
        return parquet.read_table(tmp_path / f"{name}-out.parquet")

    np.testing.assert_allclose(answers("all", table)["value"], values(steps).ravel(), atol=1e-5)
    without = table.drop_columns("action")
    own = answers("without", without)
    assert answers("own", without.append_column("action", own["action"])) == own
    assert not np.allclose(own["value"], values(steps).ravel(), atol=1e-5)
    with pytest.raises(InputError, match="reward"):
        answers("no-reward", table.drop_columns("reward"))


def test_the_example_script_tells_the_policy_what_it_sampled(played):
    out, example = played[2], runpy.run_path(EXAMPLES / "play.py")
    policy = json.loads((out / "policy.json").read_text())
    model, env = example["load_model"](out, "onnx"), example["make_env"](policy["env"])
    told, taken, step = [], [], env.step

    def noting_model(inputs):
        told.append(inputs["state_last_action"][0])
        return model(inputs)

    env.step = lambda action: taken.append(action) or step(action)
    list(example["play"](policy, noting_model, env, seed=1))
    assert told[1:] == taken[:-1]


def test_offline_training_remembers_the_recorded_actions(played):
    _, agent, _, decisions = played
    steps = tree.map_structure(
        lambda rows: rows[:, 0], join([decision.step for decision in decisions[:8]], 0)
    )
    episode = Episode(0, steps._replace(extras=()), np.zeros(8))
    with contextlib.closing(Playback(iter([episode]), agent.spec, 1, Monitor())) as playback:
        follower = PlaybackWorker(agent, playback, [0], 1, Monitor())
        followed = join([follower.step().step for _ in range(8)], 0)
    np.testing.assert_allclose(values(followed)[:, 0], values(steps), atol=1e-5)
