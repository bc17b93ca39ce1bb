import dataclasses
import json
import os
import re
import shutil
import signal

import psutil
import pytest

from tests.support import slurm
from tests.support.runs import TASKS, Run, is_gone, wait_for
from volley.common.errors import InputError
from volley.launch.rundir import sweep_folder
from volley.launch.sweep import checks, sweep_file

slow = pytest.mark.slow


def write(folder, envs, variants, frames="2k", more=""):
    names = ", ".join(f"{folder / 'tasks.py'}:{env}" for env in envs)
    if not (folder / "tasks.py").exists():
        shutil.copy(TASKS, folder)
    (folder / "my sweep.yaml").write_text(
        f"envs: [{names}]\nsettings: {{frames: {frames}, launcher.max_restarts: 0, "
        f"checkpoint.every_seconds: 0.5}}\nvariants: {variants}\n{more}"
    )
    return "sweep", folder / "my sweep.yaml", f"--out={folder / 'out é'}"


def check(folder, text):
    (folder / "s.yaml").write_text(text)
    return checks.check(sweep_file.read(folder / "s.yaml"), folder / "out", runs_here=False)


def states(volley):
    return [run["state"] for run in json.loads(volley("status", "out é", "--json").stdout)["runs"]]


@slow
def test_one_failure_stops_no_other_run_and_the_sweep_resumes(volley):
    out = volley.folder / "out é"
    command = write(volley.folder, ["Faulty", "Recall"], "{a: {}}")
    (volley.folder / "raise").touch()
    result = volley(*command, status=1)
    assert "1 of 2 runs failed: a/Faulty/seed-1" in result.stderr
    assert "the simulator broke" in result.stdout
    finished = Run(out / "a/Recall/seed-1").summary

    (volley.folder / "raise").unlink()
    (volley.folder / "tasks.py").write_text("broken")
    output = volley(*command).stdout
    assert "1 of them finished" in output and "has changed since the launch" in output
    assert Run(out / "a/Recall/seed-1").summary == finished
    Run(out / "a/Faulty/seed-1").assert_whole_records()
    assert states(volley) == ["finished"] * 2

    assert "1 runs" in volley(*write(volley.folder, ["Recall"], "{a: {}}")).stdout
    assert states(volley) == ["finished"] * 2


def test_a_variant_that_lost_a_setting_gains_no_runs(tmp_path):
    (run,) = check(tmp_path, "{envs: [CartPole-v1], settings: {agent.clip: 1}}")
    run.path.mkdir(parents=True)
    run.setup.directory.write_config(dataclasses.asdict(run.setup.config))
    assert check(tmp_path, "{envs: [CartPole-v1]}")[0].setup.config.agent.clip == 1
    assert len(check(tmp_path, "{envs: [CartPole-v1], seeds: 2, settings: {agent.clip: 1}}")) == 2
    with pytest.raises(InputError, match=r"(?s)seed-1: .*agent.clip: the run has 1.0"):
        check(tmp_path, "{envs: [CartPole-v1], seeds: 2}")


@pytest.mark.parametrize("others", ["envs: [CartPole-v1], seeds: [2]", "envs: [Acrobot-v1]"])
def test_new_runs_must_match_those_that_have_left_the_file(tmp_path, others):
    (run,) = check(tmp_path, "{envs: [CartPole-v1], settings: {agent.clip: 1}}")
    run.path.mkdir(parents=True)
    run.setup.directory.write_config(dataclasses.asdict(run.setup.config))
    run.setup.directory.next_generation()
    sweep_folder.write(tmp_path / "out", [run.planned])
    assert len(check(tmp_path, f"{{{others}, settings: {{agent.clip: 1}}}}")) == 1
    with pytest.raises(InputError, match=r"(?s)seed-1: .*agent.clip: the run has 1.0"):
        check(tmp_path, f"{{{others}}}")


def test_a_new_sweep_leaves_a_users_plugins_folder_alone(volley):
    (volley.folder / "out é/plugins").mkdir(parents=True)
    result = volley(*write(volley.folder, ["Recall"], "{a: {}}"), status=2)
    assert "holds plugins but no sweep.json" in result.stderr


def test_each_games_replay_is_sized(tmp_path):
    pong, alien = check(tmp_path, "{envs: [pong, alien], settings: {agent: dqn}}")
    assert alien.replay_bytes > 1.2 * pong.replay_bytes


@slow
def test_the_last_runs_slip_is_found_first_and_a_dry_run_writes_nothing(volley):
    command = write(volley.folder, ["Recall", "Aim"], "{a: {}, b: {agent: dqn}}")
    assert "b/Aim/seed-1: dqn" in volley(*command, status=2).stderr
    command = write(volley.folder, ["Recall"], "{b: {agent: dqn, agent.replay_steps: 2M}}", "100M")
    output = volley(*command, "--dry_run").stdout
    rate = float(re.search(r"b: ([\d,]+) frames/s", output)[1].replace(",", ""))
    hours = float(re.search(r"about ([\d.]+) hours", output)[1])
    assert hours == pytest.approx(100e6 / rate / 3600, rel=0.05)
    assert float(re.search(r"([\d.]+) GB are saved replays", output)[1]) > 0.1
    assert not (volley.folder / "out é").exists()


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        (
            "{a: {learner.count: 2, launcher.trusted_network: true}, b: {init_from: nowhere}}",
            "b/Recall/seed-1: --init_from",
        ),
        ("{a: {learner.count: 2}}", "a/Recall/seed-1: .*trusted_network"),
        (
            "{a: {learner.device: cpu, learner.device_count: 2}, b: {learner.device: gpu}}",
            "b/.*GPU",
        ),
    ],
)
def test_missing_weights_and_devices_are_found_first(volley, variants, message):
    command = write(volley.folder, ["Recall"], variants, more="gpus_per_run: 0")
    assert re.search(message, volley(*command, status=2).stderr)
    assert not (volley.folder / "out é").exists()


@slow
def test_a_slurm_sweep_asks_for_the_clusters_gpus(volley):
    (volley.folder / "c.yaml").write_text("learner: {accelerator: a100}")
    flags = "--launcher=slurm", "--cluster=c.yaml", "--dry_run"
    output = volley(*write(volley.folder, ["Recall"], "{a: {}}"), *flags).stdout
    assert "#SBATCH --gres=gpu:a100:1" in output and "frames/s" in output


@slow
def test_a_killed_run_resumes_and_none_outlives_the_sweep(volley):
    command = write(volley.folder, ["Recall"], "{a: {}}", "1B")
    sweep, run = volley.start(*command), Run(volley.folder / "out é/a/Recall/seed-1")
    run.await_progress()
    assert "in use by another" in volley(*command, status=2).stderr
    os.kill(psutil.Process(run.pids["learner 0"]).parent().ppid(), signal.SIGKILL)
    wait_for(lambda: len(run.json("starts.json")) == 2)
    run.await_progress()
    pids = run.pids.values()
    sweep.kill()
    wait_for(lambda: all(map(is_gone, pids)) and states(volley) == ["stopped"])


@slow
@pytest.mark.parametrize("launcher", ["ray", "slurm"])
def test_a_cluster_trains_every_run_and_drops_the_replays(site, launcher):
    variants = "{a: {}, b: {agent: dqn, agent.warmup_steps: 1000}}"
    command = write(site.home, ["Recall"], variants, more="parallel: 1")
    command += f"--launcher={launcher}", "--drop_replay"
    if launcher == "slurm":
        slurm.start(site)
    site.volley.finish(site.start(site.head, *command))
    if launcher == "slurm":
        assert "ArrayTaskThrottle=1" in site.head.shell("scontrol show job")
        wait_for(lambda: slurm.is_queue_empty(site), seconds=400)
    assert states(site.volley) == ["finished"] * 2
    assert not list(site.home.glob("out*/*/*/*/replay"))
    site.await_no_process()
