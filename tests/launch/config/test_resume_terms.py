"""What a resume says first, and which ends it may move."""

import dataclasses
import json
import shutil

import pytest

from tests.support.made_up_runs import STORED
from tests.support.recordings import record_random
from volley.common import run_files
from volley.common.errors import InputError
from volley.launch.config.configure import configure
from volley.launch.config.resolve import resolve
from volley.launch.report import study, variants
from volley.launch.rundir import stored_runs
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.rundir.scoring import Rule
from volley.launch.sweep import checks, sweep_file
from volley.rl.storage import checkpoints
from volley.rl.storage.counters import Counters

POLE = {"env": "CartPole-v1"}


def store(path, trained_frames, score=50.0, **settings):
    """Makes a run that has stopped at these frames."""
    config = resolve(POLE, settings)
    path.mkdir(parents=True)
    RunDirectory(path).write_config(dataclasses.asdict(config))
    counters = Counters(frames=trained_frames, recent_scores=[score] * 20)
    (path / run_files.CHECKPOINTS).mkdir()
    name = f"frames-{trained_frames:013d}.npz"
    checkpoints.write(
        path / run_files.CHECKPOINTS / name, checkpoints.Checkpoint(counters, {}, {}, {})
    )
    summary = json.loads((STORED / "summary.json").read_text()) | {"frames": trained_frames}
    (path / "summary.json").write_text(json.dumps(summary))
    return str(path)


@pytest.mark.parametrize("trained_frames", [30_500, 9000], ids=["finished", "stopped"])
def test_a_budget_cannot_drop_below_what_was_trained(tmp_path, trained_frames):
    run = store(tmp_path / "run", trained_frames, frames="30k")
    with pytest.raises(InputError, match=f"trained for {trained_frames:,} .* 30,000 to 2,000"):
        configure([{"frames": "2k"}], run, None)
    for frames in (30_000, 30_100, 60_000):
        assert configure([{"frames": frames}], run, None).config.frames == frames


def test_a_budget_may_drop_to_a_point_that_lies_ahead(tmp_path):
    run = store(tmp_path / "run", 9000, frames="30k")
    assert configure([{"frames": "10k"}], run, None).config.frames == 10_000


def test_epochs_cannot_drop_below_what_was_trained(tmp_path):
    games = record_random(tmp_path / "games.parquet", "CartPole-v1")
    config = configure([{"dataset": games, "dataset.epochs": 3}], None, None).config
    run = store(tmp_path / "run", config.frames)
    RunDirectory(run).write_config(dataclasses.asdict(config))
    with pytest.raises(InputError, match=r"cannot drop .* \(dataset.epochs=2\)"):
        configure([{"dataset.epochs": 2}], run, None)


def test_a_stop_score_cannot_drop_below_what_was_reached(tmp_path):
    run = store(tmp_path / "run", 9000, score=50)
    with pytest.raises(InputError, match="already averages 50, so it cannot stop at 30"):
        configure([{"stop_at_score": 30}], run, None)
    assert configure([{"stop_at_score": 60}], run, None).config.stop_at_score == 60


def test_a_sweep_cannot_lower_a_budget_that_a_run_has_passed(tmp_path):
    store(tmp_path / "a/CartPole-v1/seed-1", 30_500, frames="30k")
    text = "{envs: [CartPole-v1], settings: {frames: 2k}, variants: {a: {}}}"
    (tmp_path / "sweep.yaml").write_text(text)
    with pytest.raises(InputError, match=r"a/CartPole-v1/seed-1: .* cannot drop"):
        checks.check(sweep_file.read(tmp_path / "sweep.yaml"), tmp_path, runs_here=False)


def test_a_run_whose_budget_was_rewritten_is_not_pooled_with_short_ones(tmp_path):
    store(tmp_path / "rewritten", 30_500, frames="2k", seed=1)
    store(tmp_path / "short", 2900, frames="2k", seed=2)
    shutil.rmtree(tmp_path / "rewritten/checkpoints")
    runs = stored_runs.find([str(tmp_path)])
    assert [variants.budget_frames(run) for run in runs] == [30_500, 2000]
    assert variants.names(runs) == ["ppo frames=30500", "ppo frames=2k"]
    with pytest.raises(InputError, match="different budgets"):
        study.load([str(tmp_path)], Rule(), [], pools=True)


@pytest.mark.slow
def test_the_first_line_tells_a_new_run_from_a_resume(volley):
    path = volley.run.path
    first = volley.train("--env=CartPole-v1", "--frames=1").stdout.splitlines()[0]
    assert first == f"Starting a new run, because there is none in {path}: ppo on CartPole-v1."
    first = volley.train("--dry_run").stderr.splitlines()[0]
    assert first == f"Resuming the run in {path}: ppo on CartPole-v1."
