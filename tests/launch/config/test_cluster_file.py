import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import respellings, yaml_documents
from volley.common import settings
from volley.common.errors import InputError
from volley.launch.config import cluster_file
from volley.launch.config.cluster import KINDS, Cluster, Group, SlurmSettings, SshSettings
from volley.launch.supervisor.launch_spec import LaunchSpec

EXAMPLES = sorted((Path(__file__).parents[3] / "examples/clusters").glob("*.yaml"))
KEYS = [
    *(
        f.name
        for kind in (Cluster, Group, SlurmSettings, SshSettings)
        for f in dataclasses.fields(kind)
    ),
    *KINDS * 4,
]


def read(folder, content):
    (folder / "c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return cluster_file.read(folder / "c.yaml")


def test_hosts_are_taken_in_turn_and_share_their_cores(tmp_path):
    cluster = read(
        tmp_path,
        """
        env: {A: 1, B: x}
        learner: {hosts: me@a, accelerator: A100, accelerator_count: 2}
        actor: {hosts: [b, c], count: 3, env: {B: " 010 "}}
        evaluator: {accelerator: gpu}
        tensorboard:
        """,
    )
    actors = [("actor", index) for index in range(3)]
    assert cluster.roles == [("learner", 0), *actors, ("evaluator", 0), ("tensorboard", 0)]
    assert [cluster.actor.host_of(index) for index in range(3)] == ["b", "c", "b"]
    assert cluster.actor.cores_of(16) == 8 and cluster.chief_address == "a"
    assert cluster.env_of("actor") == {"A": "1", "B": " 010 "}
    assert cluster.settings()["learner.device"] == cluster.settings()["evaluator.device"] == "gpu"
    assert cluster.settings()["learner.device_count"] == 2
    assert "actors.device" not in cluster.settings()  # a config file may ask for one


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_spelling_and_a_launch_spec_give_the_same(tmp_path, example):
    cluster = cluster_file.read(example)
    assert LaunchSpec.from_text(LaunchSpec(cluster).to_text()).cluster == cluster
    for content in respellings(example.read_text()):
        assert read(tmp_path, content) == cluster


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("actors: {count: 2}", "Did you mean 'actor'"),
        ("actor: {cont: 2}", "Did you mean 'actor.count'"),
        ("actor: {count: 0}", "actor.count must be from 1 to 1,024"),
        ("actor: {count: [1, 2]}", "actor.count takes one value"),
        ("actor: 3", "actor takes `key: value` lines"),
        ("actor: {count: 1, count: 2}", "actor.count is given twice"),
        ("actor: {hosts: [-oProxyCommand=x]}", "actor.hosts must be names"),
        ("actor: {hosts: [a, b], count: 1}", "names 2 hosts for a count of 1"),
        ("actor: {hosts: [{name: a}]}", "actor.hosts takes one value"),
        ("actor: {accelerator: tpu}", "no TPU"),
        ("evaluator: {count: 2}", "at most one evaluator"),
        ("command: ~/venv/bin/volley", "would not be expanded"),
        ("env: {A B: 1}", "env must be named by letters"),
        ('slurm: {account: "a\\nb"}', "slurm.account must be one word"),
        ('slurm: {options: ["-x\\nrm"]}', "slurm.options must be flags"),
        ("slurm: {time: 1h}", "slurm.time must be such as"),
        ("slurm: {time: '2:00'}", "120 s. leaves no time"),
        ('command: "\'"', "command is no command line"),
    ],
)
def test_a_slip_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90", 5400), ("9:30", 570), ("1:02:03", 3723), ("1-2", 93_600), ("1-2:03", 93_780)],
)
def test_times_are_read_as_sbatch_does(time, seconds):
    assert SlurmSettings(time=time).seconds == seconds


@given(st.data())
def test_any_file_is_read_or_refused(tmp_path_factory, data):
    for text in data.draw(st.lists(yaml_documents(KEYS), min_size=5, max_size=5)):
        try:
            cluster = read(tmp_path_factory.getbasetemp(), text)
        except InputError as error:
            assert "c.yaml: " in str(error)
        else:
            assert settings.build_nested(Cluster, settings.flatten(cluster)) == cluster
