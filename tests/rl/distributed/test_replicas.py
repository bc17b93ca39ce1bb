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

from tests.support import replica_tasks, replica_worker
from tests.support.agents import assert_same, configure
from volley.agents import AGENTS
from volley.rl.distributed import ports
from volley.rl.distributed.strategy import Strategy

pytestmark = pytest.mark.slow


def case(agent):
    """One update takes the whole batch. The optimiser's mean is then a share of the gradient."""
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
        "max_gradient_norm": 1e9,
        "hidden_units": 16,
        "lstm_units": 4 if agent in ("impala", "r2d2") else 0,
    }
    return settings | {f"agent__{k}": v for k, v in wanted.items() if f"agent.{k}" in known}


ADAM = {"agent__optimizer": "adam"}  # quicker to trace, and SOAP is the same for every agent
CASES = {agent: case(agent) | ADAM for agent in AGENTS}
CASES["with a motion loss and averaging"] = case("ppo") | ADAM | {"env": "breakout"}
CASES["with self-prediction and augmentation"] = CASES["bbf"] | {
    "env": "Nested",
    "agent__spr_weight": 5,
    "agent__spr_steps": 2,
    "agent__shift_pixels": 2,
    "agent__intensity_noise": 0.05,
}
CASES["with a reset inside a call"] = case("bbf") | {
    "agent__minibatch_size": 2,
    "agent__updates_per_call": 4,
    "agent__reset_updates": 3,
    **ADAM,
}
CASES["with soap"] = case("impala")
CASES["with a refresh inside a call"] = case("dqn") | {
    "agent__minibatch_size": 2,
    "agent__updates_per_call": 4,
}
CASES["as on GPUs"] = case("dqn")


@functools.cache
def batch_of(name):
    return replica_worker.global_batch(CASES[name])


class KeepingStrategy(Strategy):
    """One device, which keeps the graphs that it makes of a learner's step."""

    def __init__(self, xla=False):
        super().__init__(tf.distribute.OneDeviceStrategy("/CPU:0"), xla)
        self._steps = []

    def traced(self, function, monitor):
        self._steps.append(super().traced(function, monitor))
        return self._steps[-1]

    @property
    def operations(self):
        graphs = [step._graph.graph.as_graph_def() for step in self._steps]
        inner = [function.node_def for graph in graphs for function in graph.library.function]
        return {node.op for nodes in (*(graph.node for graph in graphs), *inner) for node in nodes}


@functools.cache
def expected(name):
    return replica_worker.train(CASES[name], batch_of(name), KeepingStrategy())


def on_learners(folder, cases, learners, devices):
    (folder / "cases").write_bytes(pickle.dumps(cases))
    # Neither of these is to be heeded.
    environment = os.environ | {"TF_CONFIG": "not JSON", "CLUSTER_SPEC": "not JSON"}
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(ports.reserve()).getsockname()[1] for _ in range(learners)]
        processes = []
        for index in range(learners):
            arguments = map(str, [folder, devices, index, *peers])
            command = [sys.executable, "-m", "tests.support.replica_worker", *arguments]
            processes.append(subprocess.Popen(command, env=environment))
            stack.callback(processes[-1].kill)
        assert [process.wait(500) for process in processes] == [0] * learners
    return [pickle.loads((folder / f"results-{index}").read_bytes()) for index in range(learners)]


@pytest.fixture(scope="module", params=[(1, 2), (2, 1)], ids=["2 devices", "2 learners"])
def split_results(request, tmp_path_factory):
    cases = {name: (settings, batch_of(name)) for name, settings in CASES.items()}
    return on_learners(tmp_path_factory.mktemp("split"), cases, *request.param)


def assert_refreshed(result):
    bases = [array for name, array in result["variables"].items() if name.endswith("/basis")]
    assert any((basis != np.eye(basis.shape[-1])).any() for basis in bases)


def assert_alike(results, reference, tolerance):
    """`results` has one for each learner."""

    def assert_near(actual, wanted, name):
        assert np.linalg.norm(actual - wanted) < tolerance * np.linalg.norm(wanted), name

    assert_near(results[-1]["gradient"], reference["gradient"], "gradient")
    for name, wanted in reference["variables"].items():
        if name.endswith(("mean_screen", "screens_seen", "value_scale/moments", "priority")):
            assert_near(results[-1]["variables"][name], wanted, name)
    assert results[-1]["metrics"] == pytest.approx(reference["metrics"], rel=1e-3, abs=1e-5)
    priorities = [priority for each in results for priority in each["priorities"]]
    assert priorities == pytest.approx(reference["priorities"], rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_two_replicas_give_the_gradients_of_one(split_results, name):
    results = [learner[name] for learner in split_results]
    assert_same(results[-1]["variables"], results[0]["variables"])
    if "agent__optimizer" not in CASES[name]:
        assert_refreshed(results[-1])
    if "inside a call" not in name:  # there, the split decides which windows share a minibatch
        assert_alike(results, expected(name), 1e-5)


@pytest.mark.parametrize("agent", AGENTS)
def test_xla_compiles_the_default_step_which_finds_no_eigenvectors(agent):
    """Only the sizes are not the defaults, and the rate, so that rounding does not grow."""
    defaults = configure(CASES[agent]["env"], agent=agent).flat()
    sizes = ("envs", "unroll_steps", "minibatch_size", "epochs", "hidden_units", "lstm_units")
    kept = {"agent", "env", *(f"agent__{size}" for size in sizes)}
    settings = {key: value for key, value in CASES[agent].items() if key in kept}
    settings["agent__learning_rate"] = 1e-12
    if (calls := defaults.get("agent.updates_per_call", 1)) > 1:
        settings["agent__envs"] *= calls
    batch, strategy = replica_worker.global_batch(settings), KeepingStrategy(xla=True)

    compiled = replica_worker.train(settings, batch, strategy)
    assert "MatMul" in strategy.operations
    assert not [op for op in strategy.operations if op.startswith("SelfAdjointEig")]
    assert_refreshed(compiled)
    if agent == "sac" or defaults.get("agent.noise_scale"):
        # XLA draws other noise from the same seed.
        assert 0 < compiled["metrics"]["gradient_norm"] < np.inf
    else:
        assert_alike([compiled], replica_worker.train(settings, batch, KeepingStrategy()), 1e-4)
