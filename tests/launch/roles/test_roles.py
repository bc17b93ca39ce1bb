"""What a role may take and how it computes follow its own host."""

import multiprocessing
import types

import pytest

from tests.support.agents import configure
from tests.support.runs import wait_for
from volley.common import linux
from volley.envs.factory import probe_spec
from volley.launch.roles import actor, learner, role
from volley.launch.roles.channel import Channel
from volley.launch.roles.role import Role
from volley.launch.supervisor import starting
from volley.launch.supervisor.supervised_worker import SupervisedWorker
from volley.launch.system.cores import Placement


@pytest.mark.parametrize(
    ("kind", "device", "has_gpu", "expected"),
    [
        ("actor", "gpu", True, 60),
        ("actor", "cpu", True, 10),
        ("learner", "auto", True, 60),
        ("learner", "auto", False, 10),
    ],
)
def test_a_role_gets_the_time_to_compile_that_its_own_host_needs(
    monkeypatch, tmp_path, kind, device, has_gpu, expected
):
    key = "actors__device" if kind == "actor" else "learner__device"
    config = configure("CartPole-v1", launcher__compile_seconds=10, **{key: device})
    monkeypatch.setattr(actor, "act", lambda *_: None)
    monkeypatch.setattr(learner, "learn", lambda *_: None)
    supervised = SupervisedWorker(
        Role(kind, 1), starting.start_inline, tmp_path / "log", max_restarts=0
    )

    monkeypatch.setattr(starting, "has_nvidia_driver", lambda: has_gpu)
    supervised.start(types.SimpleNamespace(config=config, placement=Placement(2, 1, 1)))
    wait_for(lambda: supervised.worker.exit_code is not None)
    monkeypatch.setattr(starting, "has_nvidia_driver", lambda: not has_gpu)  # the supervisor's host
    assert list(supervised.messages())
    assert supervised.grace_seconds == expected


@pytest.mark.parametrize(
    ("device", "learners", "is_one_host", "expected"),
    [("auto", 2, False, 60), ("auto", 2, True, 10), ("auto", 1, False, 10), ("cpu", 2, False, 10)],
)
def test_roles_wait_for_a_learner_whose_host_may_have_a_gpu(
    monkeypatch, device, learners, is_one_host, expected
):
    monkeypatch.setattr(role, "has_nvidia_driver", lambda: False)
    config = configure(
        "CartPole-v1", launcher__compile_seconds=10, learner__device=device, learner__count=learners
    )
    assert role.contact_seconds(config, is_one_host) == expected


@pytest.mark.parametrize(
    ("asked", "flags", "expected"),
    [
        ("bfloat16", ["avx2"], "float32"),
        ("bfloat16", ["amx_bf16"], "bfloat16"),
        ("float32", ["amx_bf16"], "float32"),
    ],
)
def test_an_actor_uses_bfloat16_only_where_it_pays(monkeypatch, asked, flags, expected):
    monkeypatch.setattr(linux, "processor_flags", lambda: flags)
    config = configure("CartPole-v1", learner__precision=asked)
    job = types.SimpleNamespace(config=config, spec=probe_spec(config.env))
    _, sender = multiprocessing.Pipe(duplex=False)
    with actor._blank_agent(job, "cpu", Channel(sender)) as agent:
        assert agent.compute.precision == expected
