"""`volley role` on test hosts, and what befalls those."""

import os
import signal
import sys

import pytest

from tests.support.runs import TRUSTED, sets, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CLUSTER = """
interface: eth0
learner: {hosts: [head]}
actor: {hosts: [left, right]}
"""


def test_a_lockstep_run_learns_and_outlives_an_actors_host_and_the_chief(site):
    run, cluster = site.run, site.cluster(CLUSTER + "tensorboard:\n")
    site.connect(site.head, "eth1", "10.88.0.1/24")
    site.connect(site.left, "eth1", "10.88.0.2/24")
    for host in (site.head, site.left):  # the switch is shared, so each must answer for itself
        host.shell("echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore")
    left = site.start_role(site.left, "actor", cluster)
    site.start_role(site.right, "actor", cluster, "--index=1")
    tensorboard = site.start_role(site.head, "tensorboard", cluster)
    chiefs_command = "learner", cluster, *site.training("ppo")
    chief = site.start_role(site.head, *chiefs_command)
    site.await_learning()

    site.await_states(tensorboard_0="running")
    roles = run.json("roles.json")
    assert [role["host"] for role in roles] == ["head", "left", "right", "head"]
    served = 7400, roles[0]["port"], roles[0]["control_port"], roles[3]["port"]
    assert site.head.listening_ports() == set(served) and not site.left.listening_ports()
    site.head.serve(sys.executable, "-Im", "http.server", "8000")
    wait_for(lambda: site.left.reaches("10.88.0.1", 8000))
    for port in served:
        assert site.left.reaches("10.77.0.1", port)
        assert not site.left.reaches("10.88.0.1", port)

    site.right.crash()
    site.await_states(actor_1="away")
    right = site.start_role(site.right, "actor", cluster, "--index=1")
    site.await_states(actor_1="running")
    run.await_progress()

    chief.kill()
    chief.wait()
    chief = site.start_role(site.head, *chiefs_command)
    wait_for(lambda: len(run.json("starts.json")) > 1)
    run.await_progress()
    assert "Resuming from the checkpoint" in site.finish(chief)
    for process in (left, right, tensorboard):
        assert site.volley.finish(process).stdout.endswith("The run has ended.\n")
    assert {row["actor"] for row in run.rows()} == {0, 1}
    assert "started at" in (run.path / "logs/actor-1.log").read_text()
    site.await_no_process()


@pytest.mark.parametrize("agent", ["impala", "dqn"])
def test_a_free_run_goes_on_while_an_actor_is_late_frozen_or_cut_off(site, agent):
    run, cluster = site.run, site.cluster(CLUSTER)
    # IMPALA's actor is given up and reconnects. DQN's connections must bear the partition.
    timeout = sets(launcher__hang_seconds=15) if agent == "impala" else []
    chief = site.start_role(site.head, "learner", cluster, *site.training(agent), *timeout)
    site.start_role(site.left, "actor", cluster)
    site.await_states(actor_0="running", actor_1="away")
    run.await_progress()
    site.start_role(site.right, "actor", cluster, "--index=1")
    site.await_games_of(0, 1)

    if agent == "impala":
        site.right.signal_all(signal.SIGSTOP)
        site.await_states(actor_1="away")
        run.await_progress()
        site.right.signal_all(signal.SIGCONT)
        site.await_states(actor_1="running")
    else:
        with site.right.cut_off():
            run.await_progress()
            site.right.shell("sleep 30")
    site.await_games_of(0, 1)

    site.left.crash()
    site.await_states(actor_0="away")
    os.kill(run.pids["learner 0"], signal.SIGKILL)
    wait_for(lambda: len(run.json("starts.json")) > 1)
    run.await_progress()
    assert "was lost with its host" in site.finish(chief)


def test_two_learners_on_two_hosts_outlive_one_of_them(site):
    run = site.run
    cluster = site.cluster("learner: {hosts: [head, left]}\nactor: {hosts: [right]}")
    chief = site.start_role(site.head, "learner", cluster, *site.training("ppo"), TRUSTED)
    site.start_role(site.left, "learner", cluster, "--index=1")
    site.start_role(site.right, "actor", cluster)
    site.await_learning()
    site.left.crash()
    site.await_states(learner_1="away", learner_0="away")
    second = site.start_role(site.left, "learner", cluster, "--index=1")
    site.await_states(learner_1="running")
    run.await_progress()
    assert "Resuming from the checkpoint" in site.finish(chief)
    site.volley.finish(second)
    site.await_no_process()


def test_roles_give_up_on_one_another_and_refuse_other_settings_and_keys(site):
    cluster = site.cluster(CLUSTER + "wait_seconds: 3")
    lonely = site.volley.finish(site.start_role(site.left, "actor", cluster), 1)
    assert "no answer from the chief learner at head:7400 within 3 s" in lonely.stderr
    chief = site.start_role(site.head, "learner", cluster, *site.training("ppo"))
    assert "without actor 0, actor 1" in site.volley.finish(chief, 1).stderr

    cluster = site.cluster(CLUSTER)
    site.start_role(site.head, "learner", cluster, *site.training("ppo"))
    other = site.start_role(site.left, "actor", cluster, "--seed=7")
    assert "seed: the run has 1, you gave 7" in site.volley.finish(other, 2).stderr
    stranger = site.start_role(site.right, "actor", cluster, "--index=1", key_name="other.key")
    assert "head:7400 has another key than actor 1" in site.volley.finish(stranger, 2).stderr
