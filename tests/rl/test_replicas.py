"""However a batch is split, and whether or not XLA compiles the step, the update is the same."""

import contextlib
import functools
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests import replica_tasks, replica_worker
from tests.agents_for_tests import configure
from volley.agents import AGENTS
from volley.rl.replay import ports
from volley.rl.strategies import Spread

pytestmark = pytest.mark.slow


def case(agent):
    """One update takes the whole batch. Adam's first mean is then a tenth of the gradient."""
    task = f"{replica_tasks.__file__}:{'Continuous' * (agent == 'sac')}Numbers"
    settings = {"agent": agent, "env": "Nested" if agent == "ppo" else task}  # one has an image
    known = configure(**settings).flat()
    wanted = {
        "envs": 8,
        "unroll_steps": 4,
        "minibatch_size": 8 if "agent.replay_steps" in known else 32,
        "epochs": 1,
        "updates_per_call": 1,
        "schedule": "lockstep",
        "optimizer": "adam",
        "max_gradient_norm": 1e9,
        "hidden_units": 16,
        "lstm_units": 4 if agent in ("impala", "r2d2") else 0,
    }
    return settings | {f"agent__{k}": v for k, v in wanted.items() if f"agent.{k}" in known}


CASES = {agent: case(agent) for agent in AGENTS}
CASES["with a motion loss and averaging"] = case("ppo") | {"env": "breakout"}
CASES["as on GPUs"] = case("dqn")


@functools.cache
def batch_of(name):
    return replica_worker.global_batch(CASES[name])


def on_one_device(settings, batch, xla=False):
    spread = Spread(tf.distribute.OneDeviceStrategy("/CPU:0"), xla)
    return replica_worker.train(settings, batch, spread)


@functools.cache
def expected(name):
    return on_one_device(CASES[name], batch_of(name))


def on_learners(folder, cases, learners, devices):
    (folder / "cases").write_bytes(pickle.dumps(cases))
    # Neither of these is to be heeded.
    environment = os.environ | {"TF_CONFIG": "not JSON", "CLUSTER_SPEC": "not JSON"}
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(ports.reserve()).getsockname()[1] for _ in range(learners)]
        processes = []
        for index in range(learners):
            arguments = map(str, [folder, devices, index, *peers])
            command = [sys.executable, "-m", "tests.replica_worker", *arguments]
            processes.append(subprocess.Popen(command, env=environment))
            stack.callback(processes[-1].kill)
        assert [process.wait(500) for process in processes] == [0] * learners
    return [pickle.loads((folder / f"results-{index}").read_bytes()) for index in range(learners)]


@pytest.fixture(scope="module", params=[(1, 2), (2, 1)], ids=["2 devices", "2 learners"])
def split_results(request, tmp_path_factory):
    cases = {name: (settings, batch_of(name)) for name, settings in CASES.items()}
    return on_learners(tmp_path_factory.mktemp("split"), cases, *request.param)


def assert_alike(results, reference, tolerance):
    """`results` has one for each learner."""

    def assert_near(names):
        actual, wanted = (
            np.concatenate([each["variables"][name].ravel() for name in names])
            for each in (results[-1], reference)
        )
        assert np.linalg.norm(actual - wanted) < tolerance * np.linalg.norm(wanted), names

    names = list(reference["variables"])
    assert_near([n for n in names if n.startswith("optimizer/") and n.endswith("/mean")])
    for name in names:
        if name.endswith(("mean_screen", "screens_seen", "value_scale/moments", "priority")):
            assert_near([name])
        np.testing.assert_array_equal(results[0]["variables"][name], results[-1]["variables"][name])
    assert results[-1]["metrics"] == pytest.approx(reference["metrics"], rel=1e-3, abs=1e-5)
    priorities = [priority for each in results for priority in each["priorities"]]
    assert priorities == pytest.approx(reference["priorities"], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_two_replicas_give_the_gradients_of_one(split_results, name):
    assert_alike([learner[name] for learner in split_results], expected(name), 1e-5)


@pytest.mark.parametrize("agent", AGENTS)
def test_xla_compiles_the_step(agent):
    compiled = on_one_device(CASES[agent], batch_of(agent), xla=True)
    if agent == "sac" or configure(**CASES[agent]).flat().get("agent.noise_scale"):
        # XLA draws other noise from the same seed.
        assert 0 < compiled["metrics"]["gradient_norm"] < np.inf
    else:
        assert_alike([compiled], expected(agent), 1e-4)
