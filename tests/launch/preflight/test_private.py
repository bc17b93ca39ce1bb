"""Servers that cannot authenticate open only where the user has declared the network trusted."""

import json
import shutil
from pathlib import Path

import psutil
import pytest

from tests.support.agents import configure
from tests.support.runs import sets, task, wait_for
from volley.common.errors import InputError
from volley.launch.config.configure import configure as configure_run
from volley.launch.launchers import dispatch
from volley.launch.preflight import run_checks

RELEASED = Path(__file__).parents[2] / "data/0.2.0/sweep/ppo/CartPole-v1/seed-1"
ADVICE = "pass --set=launcher.trusted_network=true"


@pytest.mark.parametrize(("key", "value"), [("learner.count", 2), ("tables.engine", "reverb")])
def test_such_a_run_is_refused_in_one_line_before_any_launcher_starts(key, value):
    run_checks.check_private(configure("pong", **{key: value}, launcher__trusted_network=True))
    setup = configure_run([{key: value, "launcher": "ssh"}], None, None)
    with pytest.raises(InputError, match=f"^{key}={value} opens .*{ADVICE}$"):
        dispatch.launch(setup, is_dry_run=True)


def copy_with(folder, **sections):
    shutil.copytree(RELEASED, folder)
    config = json.loads((folder / "config.json").read_text())
    config |= {name: config[name] | changes for name, changes in sections.items()}
    (folder / "config.json").write_text(json.dumps(config))


def test_trust_is_free_on_resume_and_does_not_come_with_weights(tmp_path):
    copy_with(tmp_path / "old", launcher={"trusted_network": True})

    def is_trusted(layer, run_dir):
        return configure_run([layer], run_dir, None).config.launcher.trusted_network

    assert is_trusted({}, str(tmp_path / "old"))
    assert not is_trusted({"launcher.trusted_network": False}, str(tmp_path / "old"))
    assert not is_trusted({"init_from": str(tmp_path / "old")}, None)


@pytest.mark.slow
def test_a_run_of_0_2_0_with_two_learners_opens_and_its_resume_is_refused(volley):
    run = volley.run
    copy_with(run.path, learner={"count": 2}, launcher={"name": "local"})
    stored = run.json("config.json")
    volley.evaluate("--episodes=1")
    volley("status", run.path)
    volley("export", run.path, "--out=export")
    volley("report", run.path, "--out=report")
    (line,) = volley.train("--frames=9k", status=2).stderr.splitlines()
    assert "learner.count=2 opens" in line and line.endswith(ADVICE)
    assert run.json("config.json") == stored


@pytest.mark.slow
def test_a_run_with_one_learner_listens_on_no_port_even_with_two_devices(volley):
    devices = sets(learner__device="cpu", learner__device_count=2, agent__optimizer="adam")
    often = sets(checkpoint__every_seconds=0.3)
    process = volley.start_training(task("Recall"), "--frames=1B", *devices, *often)
    wait_for(lambda: volley.run.saved_frames, seconds=300)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert set(volley.run.pids.values()) < {each.pid for each in family}
    opened = [connection for each in family for connection in each.net_connections("inet")]
    assert [each for each in opened if each.status == psutil.CONN_LISTEN] == []
