"""Makes runs without training them, and agents that act in unusual ways."""

import contextlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.agents import configure, make_agent
from volley import extend as vx
from volley.common import run_files
from volley.envs.factory import make_envs
from volley.launch.policy import export as command
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core import variables
from volley.rl.core.monitor import Monitor
from volley.rl.storage import checkpoints
from volley.rl.storage.counters import Counters

EXAMPLES = Path(__file__).parents[2] / "examples"
A2C = f"{EXAMPLES}/a2c.py:A2c"


def make_run(folder, env, **settings):
    """Gives an agent whose weights are far from their first values, and saves it as a run."""
    config = configure(env, **settings)
    agent, random = make_agent(config), np.random.default_rng(0)
    for name, variable in agent.policy.items():
        noise = random.normal(size=variable.shape) / np.sqrt(np.prod(variable.shape[:-1]))
        noise = abs(noise) if "variance" in variable.name else noise
        variable.assign_add(np.float32(100 * abs(noise) if "screen" in name else noise / 2))
    (folder / run_files.CHECKPOINTS).mkdir(parents=True)
    RunDirectory(folder).write_config(config.flat())
    checkpoint = checkpoints.Checkpoint(Counters(frames=1234), {}, variables.read(agent.policy), {})
    checkpoints.write(folder / run_files.CHECKPOINTS / "frames-0000000001234.npz", checkpoint)
    return config, agent


def export(run, out, with_onnx=False, overwrite=False):
    command.export(str(run), out, checkpoint_name=None, with_onnx=with_onnx, overwrite=overwrite)
    return out


def decisions_of(agent, config, slots=5, steps=12):
    with contextlib.closing(make_envs(config.env, range(slots))) as envs:
        worker = RolloutWorker(agent, envs, range(slots), 7, Monitor(), is_evaluation=True)
        return [worker.step() for _ in range(steps)]


class Masked(vx.Ppo):
    """Overrules its sample, but so rarely that no trial would see it."""

    def act(self, step, state, context):
        action, extras, state = super().act(step, state, context)
        return tf.where(step.reward > 1000, 0, action), extras, state


class Ageing(vx.Ppo):
    def act(self, step, state, context):
        action, extras, state = super().act(step, state, context)
        value = 0 * extras["value"] + tf.cast(context.frames, tf.float32)
        return action, extras | {"value": value}, state


class FixedSize(vx.Ppo):
    def act(self, step, state, context):
        observation = tf.reshape(step.observation, list(step.observation.shape))
        observation = tf.cond(context.frames < 0, lambda: 0 * observation, lambda: observation)
        return super().act(step._replace(observation=observation), state, context)


class CallsPython(vx.Ppo):
    def act(self, step, state, context):
        observation = tf.numpy_function(np.tanh, [step.observation], tf.float32)
        observation.set_shape(step.observation.shape)
        return super().act(step._replace(observation=observation), state, context)


def keras_torso(observation):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Dense(8, "tanh"), layers.BatchNormalization()])


def half_torso(observation):
    return tf.keras.layers.Dense(8, dtype="mixed_bfloat16")
