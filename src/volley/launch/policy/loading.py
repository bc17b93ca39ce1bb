"""Opens a run's agent in the user's own process."""

import warnings
from pathlib import Path

from volley.envs.config import EnvConfig
from volley.envs.factory import probe_spec
from volley.launch.config.resolve import resolve
from volley.launch.preflight import run_checks
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.export import tracing
from volley.rl.export.policy import Policy
from volley.rl.storage import checkpoints


def load_agent(run_dir: str | Path, checkpoint: str = "newest") -> Agent:
    """Builds a run's agent with all that a checkpoint holds. This executes the run's plug-ins."""
    agent, _, saved = _open(run_dir, checkpoint)
    if saved.state:
        variables.write(agent.state, saved.state)
    else:
        message = f"{checkpoint} holds only the policy, so any critic, target or extension is blank"
        warnings.warn(message, stacklevel=2)
    return agent


def load_run(run_dir: str | Path, checkpoint: str = "newest") -> Policy:
    """Gives the policy that an export of the run would hold. This executes the run's plug-ins."""
    agent, env, saved = _open(run_dir, checkpoint)
    return tracing.trace(agent, env, saved.counters.frames, warnings.warn)


def _open(run_dir: str | Path, checkpoint: str) -> tuple[Agent, EnvConfig, checkpoints.Checkpoint]:
    directory = RunDirectory(run_dir)
    stored = directory.require_config()
    for original in plugin_copies.imported_otherwise(directory.path):
        message = f"this process has imported another version of {original} than the run's"
        warnings.warn(message, stacklevel=3)
    plugin_copies.use(directory.path)
    config, saved = resolve(stored), checkpoints.read_named(directory.path, str(checkpoint))
    agent = run_checks.try_agent(config, probe_spec(config.env), saved.policy, str(directory.path))
    return agent, config.env, saved
