"""Finds what would make a run fail, before anything is written."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from volley.common import extras, plugins
from volley.common.errors import InputError, trying
from volley.envs import specs
from volley.envs.base import EnvSpec
from volley.envs.factory import probe_spec
from volley.launch.config import init_from
from volley.launch.config.run_config import RunConfig
from volley.launch.preflight import memory_budget
from volley.launch.roles.job import build_agent
from volley.launch.system import forking, runtime
from volley.launch.system.watchdog import Watchdog
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.core.experience import Windows
from volley.rl.distributed.devices import check_gpus_suffice, choose_device
from volley.rl.learning import dry_run, hooks
from volley.rl.storage import checkpoints

_PLUGIN_SETTINGS = ("agent.name", "agent.network")


class Findings(NamedTuple):
    spec: EnvSpec
    user_modules: dict[str, str]


def check(
    config: RunConfig, resumed: Path | None, in_this_process: bool, is_one_host: bool = True
) -> Findings:
    """Runs on the chief learner's host. Roles on other hosts check their own devices.

    A launcher that will fork must not run TensorFlow, so it has a child process do the work.
    """
    if in_this_process:
        if config.learner.count > 1:
            raise InputError(
                f"learner.count is {config.learner.count}, but --launcher=inline and --debug run "
                "in one process, which holds one learner"
            )
        is_debug = tf.config.functions_run_eagerly()
        seconds = math.inf if is_debug else config.launcher.compile_seconds
        with Watchdog(compile_seconds=seconds).grace_period():
            _check_devices(config, is_one_host)
            return check_env_and_agent(config, resumed, is_one_host)
    if runtime.has_tensorflow_started():
        raise InputError(
            f"loading {config.agent.name} runs TensorFlow, after which no role can be forked. "
            "Make its tensors and layers inside methods, or pass --launcher=inline"
        )

    def work() -> list[dict[str, Any]]:
        runtime.start_tensorflow(threads=1, uses_gpu=True)
        _check_devices(config, is_one_host)
        spec, modules = check_env_and_agent(config, resumed, is_one_host)
        return [spec.to_json(), modules]

    spec, modules = forking.call_in_child(work, config.launcher.compile_seconds)
    return Findings(EnvSpec.from_json(spec), modules)


def check_private(config: RunConfig) -> None:
    """Refuses servers that cannot authenticate. Even on the loopback, other users reach them."""
    if config.launcher.trusted_network:
        return
    if config.learner.count > 1:
        risk = (
            f"learner.count={config.learner.count} opens TensorFlow's server, which runs code for "
            "whoever connects"
        )
    elif config.tables.engine == "reverb":
        risk = "tables.engine=reverb opens tables that whoever connects can read and write"
    else:
        return
    raise InputError(
        f"{risk}. If you trust every user of the run's machines and of the network between them, "
        "pass --set=launcher.trusted_network=true"
    )


def check_hooks(config: RunConfig) -> None:
    """This also imports their files, by which a launcher knows to copy them."""
    for reference in config.hooks:
        hooks.hook_class(reference)


def try_agent(
    config: RunConfig, spec: EnvSpec, weights: variables.Arrays | None, source: str
) -> Agent:
    """Builds an agent with these weights, if any. One that cannot be built is bad input."""
    config.agent.check(spec)
    with trying(f"building {config.agent.name}"):
        agent = build_agent(config, spec, is_blank=True)
    try:
        if weights is not None:
            variables.write(agent.published_variables, weights)
    except specs.SpecMismatchError as error:
        raise InputError(f"{source}: {error}") from error
    return agent


def check_inputs(config: RunConfig, spec: EnvSpec) -> Agent:
    """Checks what does not depend on the host that a new run will get."""
    _check_dataset(config, spec)
    return _try_new_agent(config, spec)


def _try_new_agent(config: RunConfig, spec: EnvSpec) -> Agent:
    agent = try_agent(config, spec, None, config.agent.name)
    if config.init_from:
        init_from.load(agent, config)
    return agent


def _check_dataset(config: RunConfig, spec: EnvSpec) -> EnvSpec:
    """Gives the spec with the statistics that a dataset was recorded under."""
    if not config.dataset.path:
        return spec
    from volley.launch.config import offline

    return offline.open_recording(config, spec).spec


def _check_devices(config: RunConfig, is_one_host: bool) -> None:
    learner = config.learner
    choose_device(learner.device, "float32", learner.device_count)
    if is_one_host:
        check_gpus_suffice(learner.device, learner.device_count, learner.count)
    if is_one_host and config.plays_on_gpu:
        choose_device("gpu", "float32")


def check_env_and_agent(config: RunConfig, resumed: Path | None, is_one_host: bool) -> Findings:
    if tracker := config.tracker.name:
        extras.require(tracker, f"--tracker={tracker}")
    check_hooks(config)
    spec = probe_spec(config.env)
    config.agent.check(spec)
    memory_budget.check_rounds(config, spec)
    spec = _check_dataset(config, spec)
    # The learner gives the warnings.
    checkpoint = resumed and checkpoints.read_newest(resumed, warn=lambda _: None)
    has_plugin = any(plugins.is_plugin(str(config.flat().get(key))) for key in _PLUGIN_SETTINGS)
    has_replay = isinstance(config.agent.experience, Windows)
    needs_trace = has_plugin or config.schedules
    if checkpoint or config.init_from or needs_trace or has_replay:  # or it would slow the start
        with tf.device("CPU"):  # a GPU might first compile its kernels
            if checkpoint:
                agent = try_agent(config, spec, checkpoint.policy, str(resumed))
            else:
                agent = _try_new_agent(config, spec)
            if needs_trace:
                with trying(f"a trial update of {config.agent.name}"):
                    dry_run.trace_agent(agent)
            if has_replay:
                memory_budget.check_replay(
                    config, agent, 1 if is_one_host else config.learner.count
                )
    return Findings(spec, plugins.user_modules())
