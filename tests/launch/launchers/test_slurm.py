import os
import re
import shlex
import signal
import sys
import time

import pytest

from tests.launch.launchers.test_dry_runs import shown
from tests.support import slurm
from tests.support.runs import sets, wait_for
from tests.support.trackers import LOCAL, MlflowRun, assert_wandb_follows
from volley.launch.launchers import slurm as launcher

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# Stands in for `volley`. The chief's ends once the actor's has stored its environment.
ROLE = """
case $2 in
    actor) env > part && mv part actor.env ;;
    *) until [ -e actor.env ]; do sleep 0.1; done ;;
esac
"""
SUBMIT = """
import pathlib, sys
from volley.launch.launchers import sbatch
sbatch.submit(sys.stdin.read(), pathlib.Path.cwd())
"""


def submit(site, cluster, *flags, status=0):
    command = "train", "--launcher=slurm", site.cluster(cluster), *site.training("ppo"), *flags
    env = LOCAL | {"HOME": str(site.folder)}
    return site.volley.finish(site.start(site.head, *command, env=env), status)


def finish(site, starts):
    wait_for(lambda: len(site.run.json("starts.json")) == starts, seconds=300)
    site.run.await_progress()
    (site.folder / "done").touch()
    wait_for(lambda: slurm.is_queue_empty(site), seconds=300)
    site.run.assert_whole_records()
    (log,) = site.run.path.glob("logs/slurm-*.log")
    output = log.read_text()
    assert output.count("Stopped and saved") == output.count("Resuming from") == starts - 1
    assert "Reached the stop score" in output
    site.await_no_process()


def test_a_run_learns_on_three_nodes_and_requeues_ahead_of_the_time_limit(site):
    slurm.start(site)
    cluster = """
        interface: eth0
        slurm: {nodes: 3, partition: learning, actor_partition: acting, time: "1:00:00"}
        actor: {count: 2, memory_gib: 1}
    """
    flags = *site.own_code(), "--tracker=mlflow", *sets(actors__inference="central")
    job = re.search(r"Submitted job (\d+)", submit(site, cluster, *flags).stdout)[1]
    submitted_at = time.monotonic()
    wait_for(lambda: slurm.nudge(site) or "RUNNING" in site.head.shell("squeue -h -o %T"))
    site.await_learning()
    places = [role["host"] for role in site.run.json("roles.json")]
    assert places == ["head", "head", "left", "right"]
    assert "has a job in the queue" in submit(site, cluster, status=2).stderr
    minutes = int((time.monotonic() - submitted_at) / 60) + 2  # within the warning's reach
    site.head.shell(f"scontrol update JobId={job} TimeLimit={minutes}")
    wait_for(lambda: "Restarts=1" in site.head.shell(f"scontrol show job {job}"), seconds=300)
    lengthen = f"scontrol update JobId={job} TimeLimit=60 && squeue -h -o %T"
    wait_for(lambda: slurm.nudge(site) or "RUNNING" in site.head.shell(lengthen, check=False), 300)
    wait_for(lambda: len(site.run.json("starts.json")) == 2, seconds=300)
    (tracker,) = site.head.processes("sender.main")
    os.kill(tracker, signal.SIGTERM)  # which scancel sends to every process
    finish(site, starts=2)
    site.assert_own_code_ran()
    MlflowRun(site.folder / "mlruns").assert_follows(site.run)


@pytest.mark.parametrize(
    ("settings", "submitter", "actors_memory"),
    [
        ("actor: {memory_gib: 1}", "sh -c", ("NODE", "1024")),
        ("learner: {memory_gib: 6}", "sh -c", ("NODE", "2048")),
        ("", "SBATCH_EXPORT=NONE sh -c", ("CPU", "500")),
        ("", "sbatch --wait --array=7 --mem=100 --wrap", ("CPU", "500")),
    ],
    ids=["actors' memory", "learner's memory", "no exports", "from another job"],
)
def test_an_actors_step_inherits_the_set_up_and_nothing_of_other_nodes_or_jobs(
    site, settings, submitter, actors_memory, capsys, monkeypatch
):
    slurm.start(site)
    folder = site.folder
    monkeypatch.chdir(folder)
    (folder / "role.sh").write_text(ROLE)
    cluster = f"""
        command: sh role.sh
        slurm:
          nodes: 2
          actor_partition: acting
          setup: [export GREETING=hello SLURM_CONF={folder}/slurm.conf]
        {settings}
    """
    (folder / "job.sbatch").write_text(shown(launcher, cluster, folder, capsys))
    line = shlex.join([sys.executable, "-c", SUBMIT]) + " < job.sbatch"
    site.head.shell(f"{submitter} {shlex.quote(line)}")

    def errors():
        log = "".join(path.read_text() for path in folder.glob("logs/slurm-*.log"))
        return re.findall("srun: (?:fatal|error).*", log)

    wait_for(lambda: (folder / "actor.env").exists() or errors() or slurm.nudge(site))
    assert (folder / "actor.env").exists(), errors()
    variables = (folder / "actor.env").read_text()
    assert "GREETING=hello" in variables and "SLURM_ARRAY" not in variables
    assert re.findall(r"SLURM_MEM_PER_(\w+)_HET_GROUP_1=(\d+)", variables) == [actors_memory]


def test_a_run_on_one_node_comes_back_from_pre_emption_with_the_plug_in_as_submitted(site):
    slurm.start(site)
    refusal = submit(site, "slurm: {partition: nowhere}", status=2).stderr
    assert "invalid partition" in refusal.lower()
    assert not site.run.path.exists()
    flags = "--tracker=wandb", *sets(actors__inference_workers=0)
    submit(site, "slurm: {setup: [export GREETING=hello], wrapper: nice -n 1}", *flags)
    (site.home / "tasks.py").write_text("broken")
    wait_for(lambda: site.run.saved_frames, seconds=300)
    assert "GREETING=hello" in site.head.shell(f"cat /proc/{site.run.pids['actor 0']}/environ")
    site.head.shell("sbatch --partition=urgent --cpus-per-task=4 --wrap=true")
    finish(site, starts=2)
    assert_wandb_follows(site.run)
