"""`volley train --dataset`."""

import json
import os
import signal
import subprocess
import time

import pyarrow as pa
import pytest
from pyarrow import compute, parquet

from tests.support.recordings import record_random
from tests.support.runs import TASKS, Run, sets, task, wait_for
from volley.common.errors import InputError
from volley.launch.config import offline
from volley.launch.config.configure import configure
from volley.launch.preflight import run_checks
from volley.rl.data.recording import Recording

slow = pytest.mark.slow
EAGER = sets(agent__warmup_steps=100, agent__minibatch_size=32)


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    return record_random(tmp_path_factory.mktemp("games") / "é.parquet", "Shortcut", 1500)


def newest(run, metric):
    """The last line may cover too few steps to have earned an update."""
    return [line[metric] for line in run.metrics if metric in line][-1]


def setup_of(folder, **settings):
    layer = {key.replace("__", "."): value for key, value in settings.items()}
    return configure([layer], str(folder / "run"), None)


def test_the_recording_gives_the_environment_and_epochs_give_the_budget(tmp_path):
    path = record_random(
        tmp_path / "a.feather", "pong", 2, protocol="classic", max_episode_frames=80
    )
    config = setup_of(tmp_path, dataset=path, dataset__epochs=3).config
    assert (config.agent.name, config.env.protocol, config.env.life_loss) == ("bc", "classic", True)
    assert config.frames == 3 * 4 * Recording(path).count().steps
    assert setup_of(tmp_path, dataset=path, protocol="sticky").config.env.sticky_probability == 0.25
    other = setup_of(tmp_path, dataset=path, env="qbert").config  # it has the same spec
    with pytest.raises(InputError, match=r"env\.name=pong, where qbert"):
        run_checks.check(other, None, in_this_process=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": None}, "Name the environment"),
        ({"agent": "ppo"}, "only from its own play"),
        ({"stop_at_score": 1}, "plays none"),
        ({"frames": 5, "dataset__epochs": 2}, "Give one"),
        ({"dataset": None, "agent": "bc"}, "needs --dataset"),
        ({"dataset": None, "dataset__epochs": 2}, "needs --dataset"),
        ({"dataset": "nowhere.parquet"}, "does not exist"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, games, settings, message):
    given = {"dataset": games, "env": f"{TASKS}:Shortcut"} | settings
    with pytest.raises(InputError, match=message):
        setup_of(tmp_path, **{key: value for key, value in given.items() if value is not None})


def test_a_table_without_episode_marks_is_refused(tmp_path, games):
    parquet.write_table(parquet.read_table(games).drop(["is_last"]), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet.*is_last"):
        offline.episode_steps(offline.parts_of(str(tmp_path / "a.parquet")))


@slow
def test_bc_clones_for_whole_epochs_and_resumes_for_more(volley, games):
    table = parquet.read_table(games)
    chosen = table.filter(compute.and_(table["is_first"], compute.equal(table["action"], 1)))
    teacher = table.filter(compute.is_in(table["episode"], chosen["episode"]))
    parquet.write_table(teacher, volley.folder / "teacher.parquet")
    steps = len(chosen)
    flags = "--dataset=teacher.parquet", task("Shortcut"), "--actors=2", *EAGER
    volley.train(*flags, *sets(dataset__epochs=2))
    summary = volley.run.summary
    assert (summary["steps"], summary["episodes"], summary["mean_score"]) == (2 * steps, 0, None)
    assert volley.run.metrics[-1]["replay_inserts"] == 2 * steps
    assert newest(volley.run, "accuracy") > 0.9

    assert "The replay buffer is back" in volley.train(*sets(dataset__epochs=3)).stdout
    assert volley.run.summary["steps"] == 3 * steps
    assert "no longer add up" in volley.train(f"--dataset={games}", status=2).stderr
    assert "dataset.path" in volley.train("--dataset=none", "--frames=1M", status=2).stderr


@slow
def test_a_sweep_goes_on_when_it_gains_epochs(volley, games):
    for epochs in (1, 2):
        (volley.folder / "s.yaml").write_text(
            f"envs: {TASKS}:Shortcut\nsettings: {{dataset.path: {games}, dataset.epochs: {epochs}}}"
        )
        volley("sweep", "s.yaml", "--out=s")
        assert Run(volley.folder / "s/default/Shortcut/seed-1").summary["steps"] == 1500 * epochs


@slow
def test_conservative_dqn_learns_from_a_stream_that_pauses_and_ends(volley, games):
    flags = "--dataset=-", task("Shortcut"), "--agent=dqn", *EAGER
    patient = sets(agent__cql_weight=0.1, launcher__hang_seconds=10)
    process = volley.start_training(*flags, *patient, stdin=subprocess.PIPE)
    table = parquet.read_table(games)
    with pa.ipc.new_stream(process.stdin.buffer, table.schema) as stream:
        stream.write_table(table[:1000])
        process.stdin.flush()
        wait_for(lambda: volley.run.checkpoints)
        time.sleep(15)
        stream.write_table(table[1000:])
    assert "The dataset has ended" in volley.finish(process).stdout
    assert volley.run.summary["steps"] == 1500
    assert newest(volley.run, "cql_loss") > 0
    assert json.loads(volley("status", volley.run.path, "--json").stdout)["state"] == "finished"


@slow
def test_a_killed_reader_is_replaced_and_a_cut_stream_is_refused(volley, games):
    flags = task("Shortcut"), *EAGER, *sets(checkpoint__every_seconds=0.5)
    process = volley.start_training(f"--dataset={games}", "--frames=1B", *flags)
    volley.run.await_progress()
    os.kill(volley.run.pids["actor 0"], signal.SIGKILL)
    volley.run.await_progress(4000)
    process.terminate()
    assert "Restarting actor 0" in volley.finish(process, 128 + signal.SIGTERM).stdout

    whole = record_random(volley.folder / "a.arrows", "Shortcut", 500).read_bytes()
    process = volley.start_training("--dataset=-", "--actors=1", stdin=subprocess.PIPE)
    process.stdin.buffer.write(whole[:-8])
    assert "standard input is cut short" in volley.finish(process, 1).stderr
