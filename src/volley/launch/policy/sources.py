"""Opens a `RUN|POLICY|random` operand: as an environment with its agent, or as a policy."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from volley.common import settings
from volley.common.errors import InputError, unknown
from volley.envs import specs
from volley.envs.config import EnvConfig
from volley.envs.factory import probe_spec
from volley.envs.statistics import check_alike
from volley.launch.config.resolve import Layer, check_env_only, resolve
from volley.launch.config.run_config import LauncherConfig, RunConfig
from volley.launch.preflight import run_checks
from volley.launch.rundir import plugin_copies, run_directory
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import runtime
from volley.launch.system.watchdog import Watchdog
from volley.rl.core import scheduled
from volley.rl.core.agent import Agent
from volley.rl.core.variables import Arrays
from volley.rl.export import manifest, saved_model, tracing
from volley.rl.export.policy import ExportedAgent, Policy
from volley.rl.storage import checkpoints

_TIMEOUTS = ("launcher.hang_seconds", "launcher.compile_seconds")
_EPSILON = "agent.evaluation_epsilon"


class Source(NamedTuple):
    env: EnvConfig
    agent: Agent | None  # None plays at random
    frames: int | None  # how many the agent was trained on


def open_source(
    operand: str, layers: Sequence[Layer] = (), checkpoint_name: str | None = None
) -> Source:
    """TensorFlow must have been started. The layers may change `env.*` settings, and `_EPSILON`."""
    playing = {key: value for layer in layers for key, value in layer.items() if key == _EPSILON}
    layers = [{key: value for key, value in each.items() if key != _EPSILON} for each in layers]
    check_env_only(*layers)
    if playing and (operand == "random" or _is_export(RunDirectory(operand))):
        raise InputError(f"{_EPSILON} can change only for a run, and {operand} is none")
    if operand == "random":
        env = resolve(*layers).env
        probe_spec(env)
        return Source(env, None, None)
    directory = RunDirectory(operand)
    if _is_export(directory):
        policy = _load_export(directory, checkpoint_name)
        return Source(_env_of(policy, layers), ExportedAgent(policy), policy.manifest.frames)
    stored = directory.require_config()
    plugin_copies.use(directory.path)
    runtime.silence_first_xla_log()
    env = resolve(stored, *layers).env
    checkpoint = checkpoints.read_named(directory.path, checkpoint_name or "newest")
    message = f"this agent cannot play {env.name}"
    config, weights = resolve(stored), checkpoint.policy
    if playing:
        config, weights = _with_epsilon(config, weights, playing[_EPSILON])
    agent = run_checks.try_agent(config, probe_spec(env), weights, message)
    return Source(env, agent, checkpoint.counters.frames)


def _with_epsilon(config: RunConfig, weights: Arrays, value: object) -> tuple[RunConfig, Arrays]:
    name = _EPSILON.removeprefix("agent.")
    if not hasattr(config.agent, name):
        raise InputError(
            f"{_EPSILON} is for Q-learning agents, such as dqn, pqn and r2d2, and not for "
            f"{config.agent.name}"
        )
    epsilon = settings.parse(type(config.agent), name, value, "agent.")
    if name in config.schedules:  # whose value is among the weights
        return config, weights | {scheduled.PREFIX + name: np.array(epsilon, np.float32)}
    agent = dataclasses.replace(config.agent, **{name: epsilon})
    return dataclasses.replace(config, agent=agent), weights


def open_policy(
    operand: str, checkpoint_name: str | None = None, layers: Sequence[Layer] = ()
) -> Policy:
    """Loads an export, which runs none of the user's code, or traces a run's agent.

    The layers may set only the timeouts.
    """
    directory = RunDirectory(operand)
    watchdog, layers = make_watchdog(str(directory.path), layers)
    if keys := [key for layer in layers for key in layer]:
        raise unknown("setting", keys[0], _TIMEOUTS)
    with watchdog.grace_period():
        if _is_export(directory):
            return _load_export(directory, checkpoint_name)
        env, agent, frames = open_source(str(directory.path), (), checkpoint_name)
        assert agent is not None and frames is not None
        return tracing.trace(agent, env, frames, warn=lambda line: print(line, file=sys.stderr))


def make_watchdog(operand: str, layers: Sequence[Layer]) -> tuple[Watchdog, list[Layer]]:
    """Gives a watchdog with the layers' timeouts, or else the run's, and the other settings."""
    stored = None if operand == "random" else RunDirectory(operand).stored_config()
    values = {
        key.removeprefix("launcher."): layer[key]
        for layer in [stored or {}, *layers]
        for key in _TIMEOUTS
        if key in layer
    }
    config = settings.build(LauncherConfig, values, "launcher.")
    rest: list[Layer] = [{k: v for k, v in each.items() if k not in _TIMEOUTS} for each in layers]
    return Watchdog(config.hang_seconds, config.compile_seconds), rest


def _is_export(directory: RunDirectory) -> bool:
    if directory.stored_config() is not None:
        return False
    if not manifest.is_export(directory.path):
        raise InputError(
            f"{directory.path} is not a run directory or an export: "
            f"it has no config.json and no {manifest.FILE}"
        )
    return True


def _load_export(directory: RunDirectory, checkpoint_name: str | None) -> Policy:
    if checkpoint_name:
        raise InputError(f"--checkpoint is for a run, and {directory.path} is an export")
    return saved_model.load(directory.path)


def _env_of(policy: Policy, layers: Sequence[Layer]) -> EnvConfig:
    """Gives the export's environment as the layers change it, if the policy can play that."""
    stored = run_directory.flatten({"env": policy.manifest.env})
    env = resolve({"format": run_directory.FORMAT, **stored}, *layers).env
    spec, message = probe_spec(env), f"this policy cannot play {env.name}"
    try:
        specs.check(
            policy.observation_spec, spec.observation, f"{message}, whose observation differs"
        )
    except specs.SpecMismatchError as error:
        raise InputError(str(error)) from error
    check_alike(policy.manifest.spec.statistics, spec.statistics, message)
    ours, theirs = specs.to_json(policy.action_spec), specs.to_json(spec.action)
    if ours != theirs:
        raise InputError(f"{message}: its action is {ours}, and the environment's {theirs}")
    return env
