"""Refuses a run that would outgrow the memory it is allowed."""

import contextlib
import math

import tree

from volley.common.errors import InputError, trying
from volley.envs.base import EnvSpec
from volley.envs.factory import make_envs
from volley.launch.config.run_config import RunConfig
from volley.launch.system.control_groups import allowed_bytes
from volley.rl.core.agent import Agent
from volley.rl.core.experience import Experience, Windows
from volley.rl.replay.footprint import bytes_per_step

_ROLES_BYTES = 1.5e9  # TensorFlow, the emulators and the networks


def check_rounds(config: RunConfig, spec: EnvSpec) -> None:
    experience = config.agent.experience
    if (rounds_bytes := _rounds_bytes(experience, spec)) > allowed_bytes():
        raise InputError(
            f"agent.envs ({experience.slots}) x agent.unroll_steps ({experience.length_steps}) "
            f"needs {rounds_bytes / 1e9:.1f} GB for observations, and this run may use "
            f"{allowed_bytes() / 1e9:.1f} GB"
        )


def check_replay(config: RunConfig, agent: Agent, hosts: int = 1) -> None:
    """Checks this host's part of a replay buffer that `hosts` share equally."""
    free_bytes = allowed_bytes() - needed_bytes(config, agent.spec, 0)
    steps, own_bytes = _replay_steps(config, agent), replay_bytes(config, agent) / hosts
    if steps and own_bytes > free_bytes:
        fitting_steps = int(steps * max(free_bytes, 0) / own_bytes) // 1000 * 1000
        raise InputError(
            f"a replay buffer of {steps:,} steps needs about {own_bytes / 1e9:.1f} GB, and "
            f"this run may use {allowed_bytes() / 1e9:.1f} GB in all. "
            f"agent.replay_steps={fitting_steps} would fit"
        )


def needed_bytes(config: RunConfig, spec: EnvSpec, replay_bytes: float) -> float:
    return _ROLES_BYTES + _rounds_bytes(config.agent.experience, spec) + replay_bytes


def replay_bytes(config: RunConfig, agent: Agent) -> float:
    if not isinstance(agent.config.experience, Windows):
        return 0
    with (
        trying(f"playing {config.env.name}"),
        contextlib.closing(make_envs(config.env, [0])) as envs,
    ):
        return _replay_steps(config, agent) * bytes_per_step(agent, envs, config.tables.engine)


def _replay_steps(config: RunConfig, agent: Agent) -> int:
    return min(agent.config.experience.capacity_steps, config.frames // agent.spec.frames_per_step)


def _rounds_bytes(experience: Experience, spec: EnvSpec) -> int:
    """The actors hold one round while the learner holds a batch."""
    leaves = tree.flatten(spec.observation)
    step_bytes = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
    unrolls = experience.slots + experience.batch_unrolls
    return unrolls * (experience.length_steps + 1) * step_bytes
