"""Runs with several learners, or several devices, under the local launcher."""

import os
import signal
from types import SimpleNamespace

import pytest

from tests.support.agents import configure
from tests.support.runs import TRUSTED, is_gone, sets, task, wait_for
from volley.common.errors import InputError
from volley.launch.roles import learner
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.storage import checkpoints

TWO = [*sets(learner__count=2, learner__threads=1), TRUSTED]
QUICK = sets(agent__optimizer="adam", learner__log_seconds=0)


@pytest.mark.slow
def test_two_learners_outlive_a_kill_and_an_absent_actor_and_stop_on_a_signal(volley):
    run = volley.run
    often = sets(checkpoint__every_seconds=0.3, checkpoint__replay_seconds=0, agent__envs=2)
    light = sets(agent__samples_per_insert=2, agent__warmup_steps=100, agent__updates_per_call=2)
    command = "--agent=apex", task("Recall"), "--frames=1B", "--actors=2", *TWO, *QUICK
    devices = sets(learner__device="cpu", learner__device_count=2)
    patient = sets(launcher__hang_seconds=600)  # the absent actor must not count as hung
    process = volley.start_training(*command, *often, *light, *devices, *patient)
    wait_for(lambda: all(list(run.path.glob(f"replay/shard-{i}-of-2/index.npz")) for i in (0, 1)))
    run.await_progress(500)
    before = run.pids
    os.kill(before["learner 1"], signal.SIGKILL)
    wait_for(lambda: run.pids["learner 0"] != before["learner 0"])
    run.await_progress(500)

    os.kill(run.pids["actor 1"], signal.SIGSTOP)  # the only one that fills the second shard
    run.await_progress(1500)
    os.kill(run.pids["actor 1"], signal.SIGCONT)
    pids = run.pids.values()
    process.send_signal(signal.SIGINT)
    result = volley.finish(process, status=130, seconds=10)
    assert result.stdout.count("Restarting") == 1 and "Stopped and saved" in result.stdout
    assert result.stdout.count("The replay buffer is back") == 2
    assert all(map(is_gone, pids)) and result.stderr == ""
    assert "Traceback" not in (run.path / "logs/learner-1.log").read_text()
    saved = checkpoints.read(run.checkpoints[-1])
    assert saved.state["optimizer/steps"] == run.summary["learner_steps"] > 0
    assert {row["actor"] for row in run.rows()} == {0, 1}
    run.assert_whole_records()


@pytest.mark.slow
def test_a_run_moves_between_counts_of_learners_and_devices(volley):
    run = volley.run
    shape = sets(agent__envs=8, agent__unroll_steps=16, agent__minibatch_size=64, agent__epochs=2)
    devices = sets(learner__device="cpu", learner__device_count=2, learner__precision="bfloat16")
    stages = [
        [task("Recall"), "--actors=3", *shape, *QUICK, *devices],
        TWO,
        sets(learner__count=1, learner__device_count=1),
    ]
    for number, stage in enumerate(stages, 1):
        output = volley.train(*stage, f"--frames={1000 * number}").stdout
        assert "Finished" in output and "Restarting" not in output
        summary, saved = run.summary, checkpoints.read(run.checkpoints[-1])
        assert saved.state["optimizer/steps"] == summary["learner_steps"]
        # Four updates for every 128 rows, of which each game's last is no step.
        rows = summary["steps"] + summary["episodes"]
        assert rows == pytest.approx(32 * summary["learner_steps"], abs=8 * number)
        run.assert_whole_records()


def test_a_shard_is_saved_only_in_its_own_runs_directory(tmp_path):
    ours = RunDirectory(tmp_path)
    ours.next_generation()
    warnings, config = [], configure("pong", agent="dqn")

    def directory(path, run_id):
        job = SimpleNamespace(config=config, directory=path, control=Endpoint(run_id, 0))
        return learner._replay_directory(job, 1, SimpleNamespace(say=warnings.append))

    assert directory(tmp_path, ours.run_id) == tmp_path and not warnings
    assert directory(tmp_path, "another") is directory(tmp_path / "absent", ours.run_id) is None
    assert len(warnings) == 2 and "learner 1 cannot see" in warnings[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learner__count": 3}, r"learner.count \(3\) must divide the 16 unrolls of a batch"),
        (
            {"learner__count": 2, "learner__device_count": 4, "agent__minibatch_size": 4},
            r"\(2\) x learner.device_count \(4\) = 8 must divide the 4 steps",
        ),
        ({"agent": "r2d2", "learner__count": 8}, "the 12 samples of a minibatch"),
        ({"agent": "der", "learner__count": 8}, "the 4 environments"),
        ({"learner__count": 2, "learner__device": "tpu"}, "learner.count must be 1"),
    ],
)
def test_counts_that_cannot_share_a_batch_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        configure("pong", **settings)
