"""Google's real client against a fake of the job service, and the submitted job on test hosts."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import hosts, vertex
from tests.support.runs import TRUSTED, Run, sets, wait_for
from tests.support.trackers import MlflowRun
from volley.common import settings
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.vertex import custom_job, machines
from volley.launch.supervisor.launch_spec import LaunchSpec

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[3]
FIRST, SECOND = (f"{vertex.PARENT}/customJobs/{number}" for number in (1, 2))
CLUSTER = {
    "vertex.region": "us-central1",
    "vertex.image": "example/volley",
    "vertex.spot": True,
    "vertex.service_account": "runner@my-project.iam.gserviceaccount.com",
    "vertex.network": "projects/12/global/networks/lab",
    "learner.machine_type": "n1-standard-8",
    "learner.accelerator": "t4",
    "actor.machine_type": "n4-standard-4",
    "actor.count": 3,
}


def job_of(launch_id, run="run", **changes):
    cluster = settings.build_nested(Cluster, CLUSTER | changes)
    return custom_job.build(LaunchSpec(cluster, launch_id, run_dir=f"/gcs/bucket/{run}"))


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    hosts.require("openssl")
    folder = tmp_path_factory.mktemp("laptop")
    host = hosts.Host("laptop", None, folder)
    with contextlib.closing(host), contextlib.closing(vertex.JobService(host, folder)) as fake:
        client = subprocess.Popen(
            [*host.prefix, "env", f"--chdir={ROOT}", sys.executable, "-m", "tests.support.vertex"],
            env=os.environ | fake.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

        def run(line):
            print(line, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline()).strip()

        def submit(job, project="my-project", region="us-central1"):
            return run(f"print(service.JobService({region!r}).submit({job!r}, {project!r}))")

        fake.run, fake.submit = run, submit
        yield fake
        client.communicate()


@pytest.fixture
def fake(laptop):
    laptop.reset()
    return laptop


def test_the_service_gets_the_job_as_a_dry_run_prints_it(fake):
    job = job_of("a")
    assert fake.submit(job) == FIRST
    shown = json.loads(fake.run(f"job('show', {FIRST!r}, '--json')"))
    assert {key: shown[key] for key in job} == job


def test_the_client_knows_every_accelerator_in_the_table(fake):
    known = fake.run("print(*service.aiplatform_v1.AcceleratorType.__members__)").split()
    assert {name for offers in machines.ACCELERATORS.values() for name in offers} <= set(known)
    job = job_of("a", **{"learner.machine_type": "z9-highgpu-1g", "learner.accelerator": "z9000"})
    assert re.match("InputError: Google's client refuses the job.*Z9000", fake.submit(job))


@pytest.mark.parametrize(
    ("faults", "creates"),
    [
        ({"create": [503, 429]}, 3),
        ({"create": ["unanswered"]}, 1),
        ({"create": [500, "unanswered"]}, 2),
        ({"list": [503, "unanswered"]}, 1),
    ],
)
def test_transient_faults_leave_one_job(fake, faults, creates):
    fake.faults = faults
    assert fake.submit(job_of("a")).endswith(f"\n{FIRST}")
    assert (list(fake.jobs), fake.calls.count("create")) == ([FIRST], creates)


def test_a_request_that_comes_through_after_its_retry_is_cancelled(fake):
    fake.faults = {"create": ["late"]}
    assert fake.submit(job_of("a")).endswith(SECOND)
    states = [job["state"] for job in fake.jobs.values()]
    assert states == ["JOB_STATE_CANCELLING", "JOB_STATE_PENDING"]


@pytest.mark.parametrize(
    ("faults", "creates", "message"),
    [
        ({"create": [400]}, 1, "^InputError: Vertex AI refuses.*made-up fault 400"),
        ({"list": [403]}, 0, "^InputError: Vertex AI refuses.*made-up fault 403"),
        ({"token": [400]}, 0, "^InputError: cannot log in.*invalid_grant.*gcloud auth"),
    ],
)
def test_lasting_faults_are_explained(fake, faults, creates, message):
    fake.faults = faults
    assert re.search(message, fake.submit(job_of("a")), re.DOTALL)
    assert (fake.jobs, fake.calls.count("create")) == ({}, creates)


def test_retries_end_at_their_timeout(fake):
    fake.faults = {"create": [503] * 10_000}
    fake.run("usual = service.RETRY; service.RETRY = usual.with_timeout(2)")
    answer = fake.submit(job_of("a"))
    fake.run("service.RETRY = usual")
    assert re.search("may exist all the same.*RunError: giving up.*fault 503", answer, re.DOTALL)
    assert fake.jobs == {}


def test_a_wrong_region_and_a_missing_project_or_login_send_nothing(fake):
    assert "Did you mean 'us-central1'" in fake.submit(job_of("a"), region="us-centrall1")
    assert "give vertex.project" in fake.submit(job_of("a"), project=None)
    variable = "os.environ['GOOGLE_APPLICATION_CREDENTIALS']"
    fake.run(f"login = {variable}; {variable} += '.missing'")
    answer = fake.submit(job_of("a"))
    fake.run(f"{variable} = login")
    assert "gcloud auth application-default login" in answer
    assert fake.calls == []


def test_a_run_has_one_live_job(fake):
    fake.submit(job_of("a"))
    fake.jobs[FIRST]["state"] = "JOB_STATE_FAILED"
    assert fake.submit(job_of("b")) == SECOND
    assert f"in use by {SECOND} (PENDING)" in fake.submit(job_of("c"))
    assert fake.submit(job_of("d", run="another")).endswith("customJobs/3")


def test_a_job_is_shown_and_cancelled(fake):
    fake.submit(job_of("a"))
    shown = fake.run(f"job('show', {FIRST!r})")
    assert shown.startswith("volley-run: pending")
    for fact in ("gs://bucket/run", "1 x n1-standard-8 with 1 NVIDIA_TESLA_T4", "3 x n4-standard"):
        assert fact in shown
    fake.faults = {"cancel": [503, "unanswered"]}
    assert "volley-run: cancelling" in fake.run(f"job('cancel', {FIRST!r})")
    fake.jobs[FIRST] |= {"state": "JOB_STATE_FAILED", "error": {"message": "out of memory"}}
    assert re.search("failed\n +error +out of memory", fake.run(f"job('cancel', {FIRST!r})"))
    assert fake.calls.count("cancel") == 2
    assert "does not exist" in fake.run(f"job('show', {SECOND!r})")


def test_the_submitted_commands_train_through_restarts_and_resume_in_a_second_job(site, request):
    hosts.require("openssl", "chroot")
    fake = vertex.JobService(site.head, site.folder)
    request.addfinalizer(fake.close)
    replicas = vertex.Replicas(site)
    (replicas.buckets / "bucket").mkdir()
    cluster = site.cluster("""
        vertex: {project: my-project, region: us-central1, image: volley, job_dir: gs://bucket/runs}
        learner: {machine_type: n1-standard-4}
        actor: {machine_type: n1-standard-4, count: 2, env: {GREETING: $(HOME) hello}}
        tensorboard: {}
    """)

    def submit(*flags):
        command = site.start(site.head, "train", "--launcher=vertex", cluster, *flags, env=fake.env)
        output = site.volley.finish(command).stdout
        name, run = (re.search(f"{text}(.+)", output)[1] for text in ("job show ", "--run_dir="))
        return fake.jobs[name], run

    def end(container, status):
        container.terminate()
        assert container.wait(120) == status

    flags = *site.own_code(), "--tracker=mlflow", *sets(actors__inference_workers=0)
    job, run = submit(*site.training("impala")[1:], *flags)
    site.run = Run(replicas.buckets / run.removeprefix("gs://"))
    early = replicas.start(job, pool=1, index=1)
    wait_for(lambda: "Waiting for the primary replica" in replicas.log(site.right))
    primary, late = replicas.start(job, pool=0), replicas.start(job, pool=1, index=0)
    wait_for(lambda: primary.poll() is not None or site.run.saved_frames, seconds=300)
    assert primary.poll() is None, replicas.log(site.head)
    site.await_learning()
    site.await_games_of(0, 1)
    (key_file,) = site.run.path.glob(".key-*")
    key = key_file.read_text().strip()
    shown = [json.dumps(job), site.head.shell("ps -eww -o args"), *map(replicas.log, site.hosts)]
    shown += [
        path.read_text() for kind in ("*.json", "logs/*") for path in site.run.path.glob(kind)
    ]
    assert not any(key in text for text in shown)
    site.await_states(tensorboard_0="running")
    places = [role["host"] for role in site.run.json("roles.json")]
    assert places == ["head", "left", "right", "head"]
    wait_for(lambda: site.left.reaches("10.77.0.1", 6006))
    assert site.left.reaches("replica-head", 2222) and not site.left.reaches("replica-head", 6006)
    environment = Path(f"/proc/{site.run.pids['actor 0']}/environ").read_text()
    assert "GREETING=$(HOME) hello" in environment and "TF_CONFIG" not in environment

    # A role's command dies, and the service moves the primary. No other replica may exit.
    for pid in site.left.processes("--index=0"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    end(primary, 128 + signal.SIGTERM)
    assert "Stopped and saved" in replicas.log(site.head)
    replicas.move(site.head, "10.77.0.11")
    primary = replicas.start(job, pool=0)
    site.await_games_of(0, 1)
    assert (early.poll(), late.poll()) == (None, None)

    for container, status in ((early, 0), (late, 0), (primary, 128 + signal.SIGTERM)):
        end(container, status)
    site.await_no_process()
    job["state"] = "JOB_STATE_CANCELLED"
    for path in site.home.glob("*.py"):
        path.unlink()
    (site.folder / "done").touch()
    job, _ = submit(f"--run_dir={run}", "--actors=1", "--set=learner.count=2", TRUSTED)
    primary, learner, actor = (replicas.start(job, pool) for pool in range(3))
    assert primary.wait(400) == 0, replicas.log(site.head)
    end(learner, 0)
    end(actor, 0)
    log = replicas.log(site.head)
    assert (log.count("Training impala"), log.count("Resuming from")) == (3, 2)
    assert "Learner 1 has joined from left" in log and "Reached the stop score" in log
    site.run.assert_whole_records()
    site.assert_own_code_ran()
    MlflowRun(site.run.path / "mlruns").assert_follows(site.run)
    assert {path.name for path in site.home.iterdir()} <= {"__pycache__"}
