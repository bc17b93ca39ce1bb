"""What `--launcher=vertex` does without Google's client."""

import json
import re
import secrets
from pathlib import Path

import pytest

from volley.common import buckets, keys
from volley.common.errors import InputError
from volley.launch.cli.commands import job as job_command
from volley.launch.config import cluster_file
from volley.launch.config.configure import configure
from volley.launch.launchers.vertex import custom_job, replica
from volley.launch.supervisor.launch_spec import LaunchSpec

EXAMPLES = Path(__file__).parents[3] / "examples/clusters"
VERTEX = "vertex: {region: us-central1, image: volley, job_dir: gs://bucket/runs}\n"
N1 = "machine_type: n1-standard-8"
LEARNER = f"learner: {{{N1}}}\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return cluster_file.read(tmp_path / "cluster.yaml")

    return read


def pools_of(cluster, run_dir="/gcs/bucket/run", dataset=None, **launch_spec):
    job = custom_job.build(
        LaunchSpec(cluster, "id", run_dir=run_dir, **launch_spec), dataset=dataset
    )
    return job["jobSpec"]["workerPoolSpecs"]


def launch_spec_of(pool):
    return LaunchSpec.from_text(pool["containerSpec"]["args"][-1].removeprefix("--launch_spec="))


def places(pools):
    """Gives what each replica makes of its arguments and its CLUSTER_SPEC."""
    for number, pool in enumerate(pools):
        for index in range(int(pool["replicaCount"])):
            task = {"type": f"workerpool{number}", "index": index}
            spec = {"cluster": {"workerpool0": ["primary-0:2222"]}, "task": task}
            yield replica.place(launch_spec_of(pool).cluster, json.dumps(spec))


def test_a_dry_run_prints_the_job_alone_and_imports_no_client(volley):
    flags = "--launcher=vertex", f"--cluster={EXAMPLES / 'ml_engine.yaml'}", "--env=CartPole-v1"
    flags += ("--init_from=gs://my-bucket/old", "--dry_run")
    result = volley("train", *flags, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "parameterServerType has no counterpart" in result.stderr
    assert "vertex.custom_job" in result.stderr and "aiplatform" not in result.stderr
    primary, actors = json.loads(result.stdout)["jobSpec"]["workerPoolSpecs"]
    assert primary["machineSpec"]["acceleratorType"] == "NVIDIA_TESLA_T4"
    assert (actors["machineSpec"], actors["replicaCount"]) == (
        {"machineType": "n1-standard-4"},
        "4",
    )
    launch_spec = launch_spec_of(primary)
    assert launch_spec.run_dir.startswith("/gcs/my-bucket/runs/ppo-CartPole-v1-")
    assert launch_spec.layers[2]["init_from"] == "/gcs/my-bucket/old"
    assert list(volley.folder.iterdir()) == []


def test_every_role_gets_one_place_in_four_pools(read):
    text = f"learner: {{{N1}, count: 3}}\nactor: {{{N1}, count: 3, per_host: 2}}\n"
    found = list(places(pools_of(read(f"{VERTEX}{text}evaluator: {{{N1}}}\ntensorboard: {{}}"))))
    assert [each.roles for each in found] == [
        [("learner", 0), ("tensorboard", 0)],
        [("learner", 1)],
        [("learner", 2)],
        [("actor", 0), ("actor", 1)],
        [("actor", 2)],
        [("evaluator", 0)],
    ]
    seen = {(each.cluster.address, each.cluster.port, each.cluster.wait_seconds) for each in found}
    assert seen == {("primary-0", 2222, 1800)}


def test_the_key_is_made_in_the_bucket_once_for_each_launch(read, tmp_path):
    pools = pools_of(read(f"{VERTEX}{LEARNER}actor: {{{N1}}}"))
    told = [(spec.key, spec.key_file) for spec in map(launch_spec_of, pools)]
    assert told == [(None, "/gcs/bucket/run/.key-id")] * 2

    def provided(name):
        replica.provide_key(tmp_path / "run" / name)
        return keys.read(str(tmp_path / "run" / name))

    assert provided(".key-a") == provided(".key-a") != provided(".key-b")
    assert [path.name for path in (tmp_path / "run").iterdir()] == [".key-b"]


def test_the_example_has_its_evaluator_beside_the_learner():
    primary, *others = places(pools_of(cluster_file.read(EXAMPLES / "vertex.yaml")))
    assert (primary.roles, len(others)) == ([("learner", 0), ("evaluator", 0)], 2)


def test_a_tpu_shares_its_one_machine_with_the_actors(read):
    tpu = "learner: {machine_type: ct5lp-hightpu-4t, accelerator: tpu, accelerator_count: 4}\n"
    (pool,) = pools_of(read(f"{VERTEX}{tpu}actor: {{count: 2}}"))
    assert pool["machineSpec"] == {"machineType": "ct5lp-hightpu-4t", "tpuTopology": "2x2"}
    roles, cluster, _ = replica.place(launch_spec_of(pool).cluster, None)
    assert (len(roles), cluster.address, cluster.actor.cores_of(112)) == (3, "127.0.0.1", 56)


@pytest.mark.parametrize("spec", [None, "[]", '{"task": {"type": "workerpool2", "index": 0}}'])
def test_a_replica_refuses_a_foreign_cluster_spec(read, spec):
    with pytest.raises(InputError, match="CLUSTER_SPEC names no replica"):
        replica.place(read(f"{LEARNER}actor: {{{N1}}}"), spec)


@pytest.mark.parametrize(
    ("learner", "accelerator"),
    [
        (f"{N1}, accelerator: nvidia-tesla-v100, accelerator_count: 8", "NVIDIA_TESLA_V100"),
        ("machine_type: a2-highgpu-1g, accelerator: A100", "NVIDIA_TESLA_A100"),
        ("machine_type: g2-standard-24, accelerator: gpu, accelerator_count: 2", "NVIDIA_L4"),
        ("machine_type: cloud-tpu, accelerator: tpu-v3, accelerator_count: 8", "TPU_V3"),
        ("machine_type: z9-standard-4", None),
        (
            "machine_type: n1-standard-128, accelerator: t4",
            "NVIDIA_TESLA_T4",
        ),  # left to the API
    ],
)
def test_accelerators_get_the_services_names(read, learner, accelerator):
    (pool,) = pools_of(read(f"{VERTEX}learner: {{{learner}}}"))
    assert pool["machineSpec"].get("acceleratorType") == accelerator


@pytest.mark.parametrize(
    ("machine", "needs_hyperdisk", "is_blackwell"),
    [
        ("n4-standard-8", True, False),
        ("c4d-highcpu-16", True, False),
        ("a3-ultragpu-8g, accelerator: gpu, accelerator_count: 8", True, False),
        ("a4-highgpu-8g, accelerator: gpu, accelerator_count: 8", True, True),
        ("g4-standard-48, accelerator: gpu", True, True),
        ("a3-highgpu-1g, accelerator: gpu", False, False),
        ("g2-standard-4, accelerator: gpu", False, False),
        ("n2-standard-4", False, False),
    ],
)
def test_each_pool_gets_a_disk_that_its_machine_takes_and_blackwell_a_warning(
    read, capsys, machine, needs_hyperdisk, is_blackwell
):
    text = f"learner: {{machine_type: {machine}}}\nactor: {{{N1}}}\nvertex.boot_disk_gb: 250"
    learner, actor = (pool["diskSpec"] for pool in pools_of(read(VERTEX + text)))
    kind = {"bootDiskType": "hyperdisk-balanced"} if needs_hyperdisk else {}
    assert (learner, actor) == ({"bootDiskSizeGb": 250, **kind}, {"bootDiskSizeGb": 250})
    assert ("Blackwell" in capsys.readouterr().err) == is_blackwell


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs learner.machine_type"),
        ("learner: {machine_type: standard_gpu}", "learner.machine_type must be such as"),
        (f"learner: {{{N1}, accelerator: gpu}}", "NVIDIA_TESLA_T4 or NVIDIA_TESLA_V100, not 'gpu'"),
        (f"learner: {{{N1}, accelerator: a100}}", "not 'a100'"),
        ("learner: {machine_type: a2-highgpu-2g, accelerator: gpu}", "must be 2, not 1"),
        ("learner: {machine_type: ct5lp-hightpu-4t, accelerator: tpu}", "must be 4, not 1"),
        ("learner: {machine_type: cloud-tpu, accelerator: v2}", "must be TPU_V2 or TPU_V3"),
        ("learner: {machine_type: e2-standard-4, accelerator: t4}", "must be left out"),
        ("learner: {machine_type: a2-highgpu-2g}", "must be NVIDIA_TESLA_A100"),
        (f"learner: {{{N1}, hosts: [a]}}", "leave learner.hosts out"),
        (f"learner: {{{N1}, per_host: 2}}", "leave learner.per_host out"),
        (f"{LEARNER}tensorboard: {{{N1}}}", "beside the chief"),
        (f"{LEARNER}actor: {{accelerator: t4}}", "needs actor.machine_type"),
        (f"learner: {{machine_type: cloud-tpu, accelerator: tpu}}\nactor: {{{N1}}}", "one machine"),
    ],
)
def test_what_the_service_cannot_place_is_refused(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        pools_of(read(VERTEX + text))


@pytest.mark.parametrize(
    ("vertex", "message"),
    [
        ("region: us-central1", "needs vertex.image"),
        ("region: us-central1-a", "vertex.region must be"),
        ("project: My Project", "vertex.project must be"),
        ("job_dir: /data/runs", "vertex.job_dir must be"),
        ("job_dir: gs://Bucket/runs", "vertex.job_dir: gs://Bucket/runs is neither"),
        ("labels: {Team: a}", "vertex.labels must be"),
        (f"labels: {{team: {'a' * 64}}}", "vertex.labels must be"),
        (f"labels: {{{', '.join(f'k{i}: a' for i in range(63))}}}", "may hold 62"),
        ("network: default", "vertex.network must be"),
        ("boot_disk_gb: 99", "from 100 to 64,000"),
    ],
)
def test_names_and_limits_are_checked(read, vertex, message):
    with pytest.raises(InputError, match=message):
        pools_of(read(f"{LEARNER}vertex: {{{vertex}}}"))


def test_a_job_takes_only_what_its_machines_can_reach(read):
    cluster = read(VERTEX + LEARNER)
    for run_dir in ("/home/me/run", "/gcs/bucket"):
        with pytest.raises(InputError, match="--run_dir=gs://BUCKET/FOLDER"):
            pools_of(cluster, run_dir)
    with pytest.raises(InputError, match="cannot see /home/me/old"):
        pools_of(cluster, dataset="/home/me/old")
    with pytest.raises(InputError, match="Install large plug-ins"):
        pools_of(cluster, plugins={"big": {"base64": secrets.token_urlsafe(100_000)}})


def test_a_run_out_of_sight_is_left_to_the_chief_to_check(read, monkeypatch, tmp_path):
    monkeypatch.setattr(buckets, "MOUNT", tmp_path / "gcs")
    cluster, flags = read(VERTEX + LEARNER), {"launcher": "vertex", "actors": 500}
    setup = configure([{}, flags], "gs://bucket/run", cluster)
    assert (setup.directory.path, setup.cluster.actor.size) == (tmp_path / "gcs/bucket/run", 500)
    with pytest.raises(InputError, match=r"500 actors cannot share(?s:.*)repeat the run's flags"):
        configure([{}, flags | {"agent": "ppo"}], "gs://bucket/run", cluster)
    with pytest.raises(InputError, match="500 actors cannot share"):
        configure([{}, flags], None, cluster)


def test_a_training_input_is_mapped_with_notices(read, capsys):
    cluster = read("""
        jobId: old
        labels: {team: rl}
        trainingInput:
          scaleTier: CUSTOM
          masterType: n1-highmem-8
          masterConfig: {imageUri: new, acceleratorConfig: {type: NVIDIA_TESLA_K80, count: 8},
                         diskConfig: {bootDiskSizeGb: 300}}
          workerType: complex_model_m_v100
          workerCount: 9
          workerConfig: {imageUri: other}
          evaluatorType: standard
          evaluatorCount: 2
          parameterServerCount: 3
          hyperparameters: {goal: MAXIMIZE, params: [{parameterName: rate}]}
          scheduling: {maxRunningTime: 7200s}
          region: europe-west4
          jobDir: gs://bucket/jobs
        actor: {per_host: 3}
    """)
    notices = capsys.readouterr().err
    assert cluster == read("""
        vertex: {region: europe-west4, job_dir: gs://bucket/jobs, image: new, timeout_hours: 2,
                 labels: {team: rl}, boot_disk_gb: 300}
        learner: {machine_type: n1-highmem-8, count: 1, accelerator: NVIDIA_TESLA_T4,
                  accelerator_count: 4}
        actor: {machine_type: n1-standard-8, count: 9, per_host: 3, accelerator: NVIDIA_TESLA_V100}
        evaluator: {machine_type: n1-standard-4, count: 1}
    """)
    changed = "jobId masterType workerType evaluatorType evaluatorCount workerConfig.imageUri"
    changed += " parameterServerCount hyperparameters"
    assert [line.split()[1] for line in notices.splitlines()] == changed.split()


def test_every_legacy_machine_becomes_one_that_the_service_has(read):
    # From Google's table: by the GPU's type and their count, the most cores that they serve.
    max_cores = {"T4": {1: 16, 2: 32, 4: 96}, "V100": {1: 8, 2: 16, 4: 32, 8: 96}}
    offered = r"n1-(standard-(4|8|16|32)|highmem-8|highcpu-(16|32))"
    gpus = "standard_gpu complex_model_m_gpu complex_model_l_gpu standard_p100 complex_model_m_p100"
    gpus += " standard_v100 large_model_v100 complex_model_m_v100 complex_model_l_v100"
    plain = "standard large_model complex_model_s complex_model_m complex_model_l"
    for name in f"{plain} {gpus}".split():
        text = f"trainingInput: {{masterType: {name}, workerType: {name}, workerCount: 2}}"
        specs = [pool["machineSpec"] for pool in pools_of(read(VERTEX + text))]
        assert ["acceleratorType" in spec for spec in specs] == [name in gpus.split()] * 2
        for spec in specs:
            assert re.fullmatch(offered, spec["machineType"])
            if gpu := spec.get("acceleratorType", "").removeprefix("NVIDIA_TESLA_"):
                cores = int(spec["machineType"].split("-")[-1])
                assert cores <= max_cores[gpu][spec["acceleratorCount"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scaleTier: PREMIUM_1", "Use CUSTOM"),
        ("scaleTier: CUSTOM", "needs masterType"),
        ("workerCount: 2", "needs workerType"),
        ("workerCont: 2", "Did you mean 'workerCount'"),
        ("workerType: standard, workerCount: many", "workerCount must be a number"),
        ("workerType: cloud_tpu, workerCount: 1", "cloud_tpu has no counterpart"),
        ("encryptionConfig: {kmsKeyName: key}", "not safe to leave out"),
    ],
)
def test_a_training_input_that_cannot_be_mapped_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(f"trainingInput: {{{text}}}")


@pytest.mark.parametrize(
    ("words", "message"),
    [("cancle a", "Did you mean 'cancel'"), ("show", "a job's name is"), ("show 12", "not '12'")],
)
def test_volley_job_refuses_slips(words, message):
    with pytest.raises(InputError, match=message):
        job_command.run(job_command.COMMAND.parse(words.split()))
