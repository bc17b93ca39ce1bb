import os
import signal
from pathlib import Path

import pytest

from tests.support.agents import configure
from tests.support.runs import Run, sets, task, wait_for
from volley.launch.roles.job import inference_workers

CENTRAL = "--set=actors.inference=central"
# Both groups' threads make the first use of `tf.keras`.
KERAS_TORSO = "import tensorflow as tf\ndef torso(_): return tf.keras.layers.Dense(8)"


@pytest.mark.parametrize(
    ("settings", "has_gpu", "expected"),
    [
        ({"actors": 4}, False, None),
        ({"actors": 5}, False, 1),
        ({}, True, 0),
        ({"actors__device": "gpu"}, True, None),
        ({"actors__inference": "local", "actors": 5}, True, None),
        ({"actors__inference": "central"}, False, 1),
        ({"actors__inference_workers": 2}, False, 2),
        ({"agent": "bc", "dataset": "games"}, True, None),
    ],
)
def test_inference_is_central_on_a_gpu_and_for_crowded_actors(settings, has_gpu, expected):
    assert inference_workers(configure("CartPole-v1", **settings), 2, has_gpu) == expected


@pytest.mark.slow
def test_lockstep_ends_on_the_same_weights_whatever_the_actors_and_wherever_inference_runs(volley):
    (volley.folder / "mine.py").write_text(KERAS_TORSO)
    summaries = []
    for name, *flags in [
        ("process", "--actors=3"),
        ("learner", "--actors=1", *sets(actors__inference_workers=0, launcher="inline")),
    ]:
        recipe = task("Recall"), "--frames=6000", *sets(agent__lstm_units=8)
        recipe += ("--set=agent.network=mine.py:torso",)
        volley("train", f"--run_dir={name}", CENTRAL, *recipe, *flags)
        summaries.append(Run(volley.folder / name).summary)
    assert summaries[0]["weights_sha256"] == summaries[1]["weights_sha256"]
    assert {row["actor"] for row in Run(volley.folder / "process").rows()} == {0, 1, 2}


@pytest.mark.slow
def test_a_replay_agent_learns_while_actors_and_inference_workers_are_replaced(volley):
    run, often = volley.run, sets(checkpoint__every_seconds=0.5, learner__log_seconds=0.5)
    flags = "--agent=apex", task("SpotUntilDone"), "--frames=1B", "--stop_at_score=50", "--actors=3"
    process = volley.start_training(*flags, *often, *sets(actors__inference_workers=2))
    run.await_progress()
    assert "tensorflow" not in Path(f"/proc/{run.pids['actor 1']}/maps").read_text()
    for role in ("actor 1", "inference 1"):
        os.kill(killed := run.pids[role], signal.SIGKILL)
        wait_for(lambda role=role, killed=killed: run.pids[role] not in (killed, None))
    since = run.saved_frames
    wait_for(lambda: (run.metrics[-1].get("mean_score") or 0) > 0.7, 400)
    wait_for(lambda: {r["actor"] for r in run.rows()[:-1] if r["frames"] > since} == {0, 1, 2})
    wait_for(lambda: "time_share/inference/inference" in run.metrics[-1])
    restarts = {f"{r['role']} {r['index']}": r["restarts"] for r in run.json("roles.json")}
    assert {role for role, count in restarts.items() if count} == {"actor 1", "inference 1"}
    (volley.folder / "done").touch()
    volley.finish(process)
    run.assert_whole_records()
    assert min(row["length_frames"] for row in run.rows()) > 0
