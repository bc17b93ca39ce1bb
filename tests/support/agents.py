"""Builds agents and batches inside the test's own process."""

import contextlib

import numpy as np
import tensorflow as tf
import tree

from tests.support import tasks
from tests.support.runs import TASKS
from volley.envs.factory import make_envs, probe_spec
from volley.launch.config.resolve import resolve
from volley.launch.roles.job import build_agent
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core import variables
from volley.rl.core.agent import Compute, UpdateContext
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor
from volley.rl.storage import checkpoints
from volley.rl.tables.unrolls import Origin, pack, time_major, unpack

# With these, `prepare` leaves the encoder as it is.
NO_INPUT_STATISTICS = {"agent__centre_images": False, "agent__normalize_observations": False}


def configure(env, **settings):
    env = f"{TASKS}:{env}" if hasattr(tasks, env) else env
    return resolve({"env": env} | {k.replace("__", "."): v for k, v in settings.items()})


def make_agent(config, precision="float32", pieces=1):
    return build_agent(config, probe_spec(config.env), Compute(precision, pieces))


def load_agent(run):
    config = resolve(RunDirectory(run.path).require_config())
    agent = make_agent(config)
    variables.write(agent.published_variables, checkpoints.read(run.checkpoints[-1]).policy)
    return agent


def play_unrolls(config, agent, length=None):
    """Gives one round as the learner gets it, after a round that fills the recurrent state."""
    slots = range(config.agent.envs)
    with contextlib.closing(make_envs(config.env, slots)) as envs:
        worker = RolloutWorker(agent, envs, slots, 7, Monitor())
        for _ in range(2):
            timesteps = [worker.step() for _ in range(length or config.agent.unroll_steps)]
        timesteps.append(worker.peek())
    return time_major(pack(timesteps, [Origin(0, 0, slot, 0, 0) for slot in slots], agent.spec))


def play_batch(config, agent):
    """Gives unrolls or windows, whichever the agent learns from, with frame stacks rebuilt."""
    rows = getattr(config.agent.experience, "rows", None)
    unrolls = play_unrolls(config, agent, rows and rows - 1)
    batch = unpack(tensors(Batch(unrolls.steps, unrolls.state)), agent.spec)
    return batch._replace(importance=tf.ones(config.agent.envs) if rows else ())


def update_context(progress=0.0):
    return UpdateContext(tf.constant(progress), tf.constant([1, 2], tf.int64))


def tensors(nest):
    return tree.map_structure(tf.constant, nest)


def assert_same(actual, expected):
    """Bit for bit, with the same structure and dtypes."""
    tree.assert_same_structure(actual, expected)
    for (path, a), e in zip(tree.flatten_with_path(actual), tree.flatten(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(e), str(path), strict=True)
