"""Whole runs on environments with keywords, wrappers, masks, compound actions and `info`."""

import csv
import json
import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import action_tasks
from tests.support.exports import make_run
from tests.support.runs import sets
from volley.launch.config.resolve import resolve_resume
from volley.launch.policy.sources import open_source
from volley.launch.rundir.run_directory import RunDirectory


@pytest.mark.slow
def test_a_task_with_all_of_these_is_learned_logged_and_evaluated_in_a_variant(volley):
    wrappers = shutil.copy(action_tasks.__file__, volley.folder / "wrappers.py")
    volley.train(
        f"--env={action_tasks.__file__}:Copy",
        "--frames=12k",
        *sets(env__kwargs__bonus=10, env__wrappers="wrappers.py:doubled"),
        *sets(evaluator__every_frames="12k"),
    )
    wrappers.unlink()
    run = volley.run
    assert run.json("config.json")["env"]["kwargs"] == {"bonus": 10}
    with (run.path / "episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[6:] == ["info/is_success", "info/misses/lever"]
    # Only one whose discrete parts are right can score this, and only with the lever near too.
    assert all(row["info/is_success"] == "1.0" for row in rows if float(row["score"]) > 27)
    assert all(row["info/is_success"] == "0.0" for row in rows if float(row["score"]) <= 26)
    logged = [line["info/is_success"] for line in run.metrics]
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [each.value for each in events.Scalars("info/is_success")] == pytest.approx(logged)
    assert run.metrics[-1]["evaluation_info/is_success"] == 1
    assert {row["info/is_success"] for row in run.rows("evaluations.csv")} == {1}

    result = volley.evaluate(*sets(env__kwargs__bonus=100))
    assert result["info"]["is_success"] > 0.9 and 207 < result["mean"] <= 208


def test_a_run_from_before_masks_goes_on_without_them(tmp_path):
    make_run(tmp_path, "Taxi-v4", agent="dqn")
    document = json.loads((tmp_path / "config.json").read_text())
    added = ("env.mask_actions", "env.log_info", "env.kwargs", "env.wrappers", "env.vectorize")
    older = {key: value for key, value in document.items() if key not in added}
    (tmp_path / "config.json").write_text(json.dumps(older))
    _, resumed = resolve_resume(RunDirectory(tmp_path).require_config(), {"env": "Taxi-v4"})
    assert not (resumed.env.mask_actions or resumed.env.log_info)
    assert not open_source(str(tmp_path)).agent.spec.has_action_mask
    assert open_source(str(tmp_path), [{"env.mask_actions": "true"}]).agent.spec.has_action_mask
