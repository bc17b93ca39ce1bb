from pathlib import Path

import pytest

from tests.support.runs import sets, wait_for
from tests.support.trackers import assert_wandb_follows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ODD = "it's $HOME; `id` é"


@pytest.fixture
def cluster(site):
    ssh = site.serve_ssh()

    def write(actor_hosts="[left, root@right]"):
        return site.cluster(f"""
            learner: {{hosts: [head], env: {{WANDB_MODE: offline, HOME: {site.folder}}}}}
            actor:
              hosts: {actor_hosts}
              env: {{ODD: "{ODD}"}}
            ssh: {ssh}
        """)

    return write


def test_a_run_learns_survives_a_crash_and_never_outlives_its_launcher(site, cluster):
    run = site.run
    command = "train", "--launcher=ssh", cluster(), *site.training("ppo")
    command += *sets(launcher__hang_seconds=20), *site.own_code(), "--tracker=wandb"
    launcher = site.start(site.head, *command)
    site.await_learning()
    environment = site.left.shell(f"cat /proc/{run.pids['actor 0']}/environ").split("\0")
    assert f"ODD={ODD}" in environment

    first = run.pids["actor 1"]
    site.right.crash()
    wait_for(lambda: run.pids["actor 1"] not in (first, None))
    run.await_progress()

    with site.left.cut_off():
        launcher.kill()
        # sshd itself may keep a dead connection for hours.
        wait_for(lambda: not any(host.processes("--launch_spec") for host in site.hosts))
    assert run.summary["frames"] == run.saved_frames

    starts = len(run.json("starts.json"))
    launcher = site.start(site.head, *command)
    wait_for(lambda: len(run.json("starts.json")) > starts, seconds=300)
    run.await_progress()
    assert "Resuming from the checkpoint" in site.finish(launcher)
    assert "Joined the run" in (run.path / "logs/ssh-actor-1.log").read_text()
    site.assert_own_code_ran()
    assert_wandb_follows(run)
    wait_for(lambda: not any(host.processes("--launch_spec") for host in site.hosts))


def test_central_inference_outlives_a_host_and_keeps_tensorflow_off_the_others(site, cluster):
    run = site.run
    command = "train", "--launcher=ssh", cluster(), *site.training("impala")
    launcher = site.start(site.head, *command, *sets(actors__inference="central"))
    site.await_learning()
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in site.left.processes("volley")]
    assert len(maps) >= 2 and not any("tensorflow" in each for each in maps)

    site.right.crash()
    run.await_progress()
    site.await_games_of(0, 1)
    assert [role["restarts"] for role in run.json("roles.json")] == [0, 0, 0, 1]
    site.finish(launcher)


def test_a_host_that_does_not_answer_is_named_before_anything_starts(site, cluster):
    command = "train", "--launcher=ssh", cluster("[left, 10.77.0.9]"), *site.training("ppo")
    message = site.volley.finish(site.start(site.head, *command), 2).stderr
    assert "10.77.0.9: ssh: connect to host" in message and "left" not in message
    assert not site.run.path.exists()
