"""The examples for researchers. tests/common/test_plugins.py has the others."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent, play_batch, update_context
from tests.support.runs import Run
from volley import extend as vx
from volley.rl.core import variables
from volley.rl.learning.dry_run import trace_agent
from volley.rl.storage import checkpoints

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["rnd", "munchausen", "curriculum", "early_stopping"])
def test_it_uses_nothing_internal(name):
    nodes = list(ast.walk(ast.parse((EXAMPLES / f"{name}.py").read_text())))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.name for node in nodes if isinstance(node, ast.alias)]
    assert [module for module in modules if module.startswith("volley.")] == []
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in attributes if name.startswith("_")} <= {"__init__", "_replace"}


def test_rnd_pays_for_what_is_new_and_keeps_its_random_network():
    small = {"agent__optimizer": "adam", "agent__envs": 8, "agent__unroll_steps": 32}
    config = configure("CartPole-v1", agent=f"{EXAMPLES}/rnd.py:Rnd", **small)
    agent = make_agent(config)
    trace_agent(agent)
    batch = play_batch(config, agent)
    prepared = agent.prepare(batch)
    bonus = prepared.steps.reward * agent.reward_unit - batch.steps.reward[:-1]
    assert np.mean(bonus) == pytest.approx(config.agent.bonus_weight, rel=0.1)

    before, update = variables.read(agent.state), tf.function(agent.update, autograph=False)
    for _ in range(100):
        update(prepared, update_context())
    seen = batch.steps.observation
    assert np.mean(agent.error(seen)) < np.mean(agent.error(seen + 1)) / 5
    kernel = "untrained/random/head/kernel"
    np.testing.assert_array_equal(agent.state[kernel], before[kernel])


def test_munchausen_has_the_target_of_its_paper():
    settings = {"agent__optimizer": "adam", "agent__policy_temperature": 2}
    config = configure("CartPole-v1", agent=f"{EXAMPLES}/munchausen.py:Munchausen", **settings)
    agent = make_agent(config)
    agent.target.update(0)
    agent.target.network.action_head.bias.assign([1.0, -1.0])
    batch = play_batch(config, agent)
    steps, rows = batch.steps, np.arange(config.agent.envs)
    q = agent.network(steps.observation[0], (), ()).q.numpy()
    target_q = agent.target.network(steps.observation, (), ()).q.numpy()
    policy = np.exp(target_q / 2) / np.exp(target_q / 2).sum(-1, keepdims=True)
    action, n_step = steps.action[0].numpy(), vx.leap(steps, config.agent.discount)
    bonus = 0.9 * np.clip(2 * np.log(policy[0, rows, action]), -1, 0)
    assert len(set(bonus.round(1))) == 2  # one action's is clipped
    soft_value = (policy[1] * (target_q[1] - 2 * np.log(policy[1]))).sum(-1)
    error = n_step.r_t + bonus + n_step.discount_t * soft_value - q[rows, action]
    np.testing.assert_allclose(agent.loss(batch, update_context()).priorities, abs(error), 1e-4)
    trace_agent(agent)


@pytest.mark.slow
def test_each_stage_of_the_curriculum_starts_from_the_one_before(tmp_path):
    runpy.run_path(EXAMPLES / "curriculum.py")["train"](tmp_path, [(1.0, 0), (0.5, 0)], 10_000)
    first, second = (Run(tmp_path / f"stage-{number}") for number in (1, 2))
    assert first.summary["frames"] < 10_000
    assert second.json("config.json")["env"]["kwargs"] == {"success_rate": 0.5}
    last, start = checkpoints.read(first.checkpoints[-1]), checkpoints.read(second.checkpoints[0])
    np.testing.assert_equal(start.policy, last.policy)
