"""What a `RUN|POLICY|random` operand stands for: an environment, and something that plays it."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from volley.common import files, run_files
from volley.common.errors import InputError
from volley.envs import specs
from volley.envs.config import EnvConfig
from volley.envs.factory import probe_spec
from volley.envs.statistics import check_alike
from volley.launch.config.resolve import Layer, check_env_only, resolve
from volley.launch.preflight import run_checks
from volley.launch.rundir import plugin_copies, run_directory
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import runtime
from volley.rl.core.agent import Agent
from volley.rl.export import manifest, saved_model, tracing
from volley.rl.export.policy import ExportedAgent, Policy
from volley.rl.storage import checkpoints
from volley.rl.storage.checkpoints import Checkpoint


class Source(NamedTuple):
    env: EnvConfig
    agent: Agent | None  # None plays at random
    frames: int | None  # that the agent had trained on


def open_source(
    operand: str, layers: Sequence[Layer] = (), checkpoint_name: str | None = None
) -> Source:
    """TensorFlow must have been started. The layers may change `env.*` settings alone."""
    check_env_only(*layers)
    if operand == "random":
        env = resolve(*layers).env
        probe_spec(env)
        return Source(env, None, None)
    directory = RunDirectory(operand)
    if _is_export(directory):
        policy = open_policy(operand, checkpoint_name)
        return Source(_env_of(policy, layers), ExportedAgent(policy), policy.manifest.frames)
    stored = directory.require_config()
    plugin_copies.use(directory.path)
    runtime.hush_xla()
    env = resolve(stored, *layers).env
    checkpoint = _read_checkpoint(directory.path, checkpoint_name or "newest")
    complaint = f"this agent cannot play {env.name}"
    agent = run_checks.try_agent(resolve(stored), probe_spec(env), checkpoint.policy, complaint)
    return Source(env, agent, checkpoint.counters.frames)


def open_policy(operand: str, checkpoint_name: str | None = None) -> Policy:
    """Loads an export, which runs none of the user's code, or traces a run's agent."""
    directory = RunDirectory(operand)
    if _is_export(directory):
        if checkpoint_name:
            raise InputError(f"--checkpoint is for a run, and {directory.path} is an export")
        return saved_model.load(directory.path)
    env, agent, frames = open_source(str(directory.path), (), checkpoint_name)
    assert agent is not None and frames is not None
    return tracing.trace(agent, env, frames, warn=lambda line: print(line, file=sys.stderr))


def _is_export(directory: RunDirectory) -> bool:
    if directory.stored_config() is not None:
        return False
    if not manifest.is_export(directory.path):
        raise InputError(
            f"{directory.path} is not a run directory or an export: "
            f"it has no config.json and no {manifest.FILE}"
        )
    return True


def _env_of(policy: Policy, layers: Sequence[Layer]) -> EnvConfig:
    stored = {f"env.{key}": value for key, value in policy.manifest.env.items()}
    env = resolve({"format": run_directory.FORMAT, **stored}, *layers).env
    spec, complaint = probe_spec(env), f"this policy cannot play {env.name}"
    try:
        specs.check(
            policy.observation_spec, spec.observation, f"{complaint}, whose observation differs"
        )
    except specs.SpecMismatchError as error:
        raise InputError(str(error)) from error
    check_alike(policy.manifest.spec.statistics, spec.statistics, complaint)
    ours, theirs = specs.to_json(policy.action_spec), specs.to_json(spec.action)
    if ours != theirs:
        raise InputError(f"{complaint}: its action is {ours}, and the environment's {theirs}")
    return env


def _read_checkpoint(run: Path, name: str) -> Checkpoint:
    if name == "newest":
        checkpoint = checkpoints.read_newest(run, warn=print)
        if checkpoint is None:
            raise InputError(f"{run} has no checkpoint yet")
        return checkpoint
    folder = run / run_files.CHECKPOINTS
    for path in (folder / f"{name}.npz", folder / name, files.typed_path(name)):
        if path.is_file():
            return checkpoints.read(path)
    names = ["newest", *sorted(path.stem for path in folder.glob("*.npz"))]
    raise InputError(f"{run} has no checkpoint {name!r}. Choices: {', '.join(names)}")
