"""Whole runs on tasks whose habits must not cost any score."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import ordinary_tasks
from tests.support.runs import Run, sets
from volley import policies
from volley.data import Recording
from volley.rl.storage import checkpoints

pytestmark = pytest.mark.slow


def task(name):
    return f"--env={ordinary_tasks.__file__}:{name}"


def own_loop_score(policy, env, episodes=50):
    env.reset(seed=1)
    signs = [(policy(env.reset()[0]).action, env.unwrapped.sign) for _ in range(episodes)]
    return np.mean([action == sign for action, sign in signs])


@pytest.mark.parametrize("name", ["Prices", "BoundedPrices"])
def test_observations_in_natural_units_are_learned_and_exported(volley, name):
    volley.train(task(name), "--frames=16k")
    assert volley.run.summary["mean_score"] >= 0.9
    volley("export", volley.run.path, "--out=policy")
    policy = policies.load(volley.folder / "policy")
    assert own_loop_score(policy, getattr(ordinary_tasks, name)()) == 1


def test_a_wrappers_statistics_travel_with_the_policy(volley):
    evaluator = sets(evaluator__every_frames="16k", evaluator__episodes=32)
    volley.train(task("normalized"), "--frames=8k", "--actors=2", *evaluator)
    volley.train("--frames=16k")
    run = volley.run
    assert {row["score"] for row in run.rows()} == {0, 1}  # in the task's own units
    assert np.mean([row["score"] for row in run.rows("evaluations.csv")]) >= 0.9

    saved = checkpoints.read(run.checkpoints[-1]).policy
    count, mean, variance = (saved[f"env_statistics/1/{n}"] for n in ("count", "mean", "variance"))
    # A step and a reset for each frame, and a first reset of each slot at each start.
    assert count == 2 * run.summary["frames"] + 2 * 16
    np.testing.assert_allclose(mean, [100, 10_000, 0], atol=0.05)
    np.testing.assert_allclose(variance, [1, 0, 0], atol=0.01)

    volley("export", run.path, "--out=policy")
    scores = volley.evaluate()["scores"]
    assert np.mean(scores) >= 0.9 and volley.evaluate(source="policy")["scores"] == scores
    policy, env = policies.load(volley.folder / "policy"), ordinary_tasks.normalized()
    policy.load_statistics(env)
    assert own_loop_score(policy, env) == 1

    script = [sys.executable, Path(__file__).parents[3] / "examples/play.py", "--episodes=40"]
    played = subprocess.check_output([*script, volley.folder / "policy"], text=True)
    assert played.count(": 1\n") >= 36

    volley("record", "policy", "--out=games.parquet", "--episodes=200")
    _, recorded = Recording(volley.folder / "games.parquet").spec.statistics
    np.testing.assert_array_equal(recorded.mean, mean)
    volley("train", "--run_dir=clone", "--dataset=games.parquet", task("normalized"), "--frames=3k")
    assert volley.evaluate(source="clone")["mean"] >= 0.9


def test_actors_draw_their_own_global_numbers_and_a_seed_repeats_them(volley):
    for run_dir in ("a", "b"):
        volley("train", f"--run_dir={run_dir}", task("PaysAtRandom"), "--frames=1k", "--actors=2")
    a, b = ([row["score"] for row in Run(volley.folder / name).rows()] for name in "ab")
    assert a == b and len(set(a)) == len(a)


def test_an_action_of_millions_is_learned(volley):
    volley.train(task("Millions"), "--frames=16k")
    assert volley.evaluate()["mean"] > 0.85  # an action of about 1 scores 0.25


def test_a_stray_category_ends_the_run_at_once(volley):
    message = volley.train(task("OutOfRange"), "--frames=16k", status=1)
    assert "expected 0 to 1, got the value 2" in message.stderr
    assert "Restarting" not in message.stdout
