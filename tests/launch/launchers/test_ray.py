import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.runs import sets, wait_for
from tests.support.trackers import MlflowRun

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# From another folder than the launcher's, in which the task looks for `done`.
RAY = f"env --chdir=/ RAY_USAGE_STATS_ENABLED=0 {Path(sys.executable).with_name('ray')} start"
SMALL = "--num-cpus=2 --object-store-memory=100000000"
# A node that must learn its agents' ports gives them 15 s, which a busy machine overruns.
PORTS = "--dashboard-agent-grpc-port=7001 --metrics-export-port=7002 --runtime-env-agent-port=7003"


def test_a_run_learns_on_two_nodes_and_what_dies_is_restarted(site):
    run = site.run
    for host in (site.head, site.left):
        host.prefix += ["RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN={'5' * 64}"]
        host.shell("mkdir -p /tmp/ray && mount -t tmpfs own /tmp/ray")
    site.head.shell(
        f"{RAY} --head --node-ip-address=10.77.0.1 --include-dashboard=false {SMALL} {PORTS} "
        "> ray.log 2>&1"
    )
    site.left.shell(
        f"{RAY} --address=10.77.0.1:6379 --node-ip-address=10.77.0.2 {SMALL} {PORTS} "
        ">> ray.log 2>&1"
    )
    cluster = site.cluster("""
        ray: {address: "10.77.0.1:6379"}
        learner: {cpus: 2}
        actor: {count: 2, cpus: 1}
        env: {MLFLOW_TRACKING_URI: ""}
    """)
    command = "train", "--launcher=ray", cluster, *site.training("ppo"), *site.own_code()
    command += "--tracker=mlflow", *sets(actors__inference_workers=2)
    launcher = site.start(site.head, *command)
    site.await_learning()
    assert [role["host"] for role in run.json("roles.json")] == ["head"] * 3 + ["left"] * 2

    first = run.pids["actor 1"]
    rays_actor = next(p for p in psutil.Process(first).parents() if p.name().startswith("ray::"))
    os.kill(rays_actor.pid, signal.SIGKILL)
    wait_for(lambda: run.pids["actor 1"] not in (first, None))
    run.await_progress()
    assert "Restarting the command of actor 1" in site.finish(launcher)
    site.assert_own_code_ran()
    MlflowRun(site.folder / "mlruns").assert_follows(run)
    wait_for(lambda: not any(host.processes("--launch_spec") for host in site.hosts))


def test_an_instance_that_cannot_start_is_explained(site):
    connect = "from volley.launch.system.ray_session import connect; connect(None).__enter__()"
    line = f"RAY_TMPDIR=/dev/null {sys.executable} -c '{connect}' 2>&1"
    assert "RunError: Ray could not start on this machine" in site.head.shell(line, check=False)
    site.await_no_process()


def test_ray_needs_no_cluster_file_and_a_signal_leaves_nothing(site):
    run = site.run
    launcher = site.start(site.head, "train", "--launcher=ray", *site.training("ppo"))
    wait_for(lambda: run.saved_frames, seconds=300)
    launcher.send_signal(signal.SIGINT)
    assert "Stopped and saved" in site.volley.finish(launcher, 128 + signal.SIGINT).stdout
    run.assert_whole_records()
    site.await_no_process()
