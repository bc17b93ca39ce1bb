"""A run's agent in this process."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from tests.support.agents import make_agent
from volley import extend as vx
from volley import policies
from volley.common.errors import InputError
from volley.launch.config.resolve import resolve
from volley.launch.policy.sources import open_source
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.core import variables
from volley.rl.export import tracing
from volley.rl.storage import checkpoints
from volley.rl.storage.counters import Counters

RELEASED = Path(__file__).parents[2] / "data/0.2.0"
DQN, PPO = (RELEASED / f"sweep/{name}/CartPole-v1/seed-1" for name in ("dqn", "ppo"))
OBSERVATIONS = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
TELLING = """
from volley import extend as vx
class Telling(vx.Ppo):
    def act(self, step, state, context):
        action, extras, state = super().act(step, state, context)
        return action, extras | {"twice": 2 * step.observation, "seen": step.reward}, state
"""


def save(folder, settings):
    config = resolve({"env": "CartPole-v1", "agent.optimizer": "adam"}, settings)
    weights = variables.read(make_agent(config).published_variables)
    RunDirectory(folder).write_config(dataclasses.asdict(config))
    manager = checkpoints.CheckpointManager(folder, config.checkpoint, frames=0)
    manager.save(checkpoints.Checkpoint(Counters(), {}, weights, {}))
    return config


def test_the_agent_has_all_its_variables_and_the_policy_its_values():
    agent, saved = vx.load_agent(DQN), checkpoints.read_newest(DQN, pytest.fail)
    np.testing.assert_equal(variables.read(agent.state), saved.state)
    np.testing.assert_equal(variables.read(agent.policy), saved.policy)
    output = agent.network(OBSERVATIONS, (), ())
    np.testing.assert_array_equal(output.features, agent.network.features(OBSERVATIONS, (), ())[0])
    decision = policies.load_run(DQN)(OBSERVATIONS)
    np.testing.assert_allclose(decision.value, np.max(output.q, -1), rtol=1e-5)


def test_a_policy_keeps_the_extras_that_need_no_further_input(tmp_path):
    (file := tmp_path / "telling.py").write_text(TELLING)
    config = save(tmp_path, {"agent": f"{file}:Telling"})
    module = type(make_agent(config)).__module__
    plugin_copies.write(tmp_path, plugin_copies.read({module: str(file)}))
    outputs = policies.load_run(tmp_path)(OBSERVATIONS).outputs
    assert [name for name in outputs if name.startswith("extras")] == ["extras_twice"]
    np.testing.assert_array_equal(outputs["extras_twice"], 2 * OBSERVATIONS)

    file.write_text(TELLING.replace("2 *", "3 *"))
    with pytest.warns(UserWarning) as caught:
        vx.load_agent(tmp_path)
    said = " ".join(str(each.message) for each in caught)
    assert f"another version of {file}" in said and "holds only the policy" in said


def test_evaluation_may_have_another_epsilon(tmp_path):
    layers = [{"agent.evaluation_epsilon": "0.25"}]
    save(tmp_path, {"agent": "pqn", "agent.evaluation_epsilon": "0:1,100%:0"})
    for run in (DQN, tmp_path):
        env, agent, _ = open_source(str(run), layers)
        policy = tracing.trace(agent, env, 0, pytest.fail)
        assert policy(OBSERVATIONS[0]).outputs["epsilon"] == 0.25
    for operand, message in {PPO: "not for ppo", "random": "only for a run"}.items():
        with pytest.raises(InputError, match=message):
            open_source(str(operand), layers)
