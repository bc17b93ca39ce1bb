"""Makes the right kind of batched environment for a config."""

import contextlib
import socket
from collections.abc import Sequence

from volley.common.errors import InputError, trying
from volley.envs import making, specs
from volley.envs.atari import AtariEnvs
from volley.envs.atari_variants import AtariVariantEnvs
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.config import AtariConfig, EnvConfig
from volley.envs.gym import GymEnvs
from volley.envs.vector import make_vector_envs


def make_envs(
    config: EnvConfig, seeds: Sequence[int], threads: int = 1, renders: bool = False
) -> BatchedEnv:
    """Makes one slot for each seed."""
    if isinstance(config, AtariConfig) and (config.kwargs or config.wrappers):
        return AtariVariantEnvs(config, seeds, renders)
    if isinstance(config, AtariConfig):
        return AtariEnvs(config, seeds, threads, renders)
    if making.is_vector(config):
        return make_vector_envs(config, seeds, renders)
    return GymEnvs(config, seeds, renders)


def make_envs_like(
    spec: EnvSpec, config: EnvConfig, seeds: Sequence[int], threads: int = 1
) -> BatchedEnv:
    """Checks them against the learner's spec, since another host may hold another version."""
    envs = make_envs(config, seeds, threads)
    try:
        specs.check_paths(
            specs.by_path({"observation": spec.observation, "action": spec.action}),
            specs.by_path({"observation": envs.spec.observation, "action": envs.spec.action}),
            f"{config.name} on {socket.gethostname()} is not the learner's",
        )
    except specs.SpecMismatchError as error:
        envs.close()
        raise InputError(str(error)) from error
    envs.learners_spec = spec
    return envs


def probe_spec(config: EnvConfig) -> EnvSpec:
    """Makes one environment for its spec. One that cannot be made is bad input."""
    with trying(f"making {config.name}"), contextlib.closing(make_envs(config, [0])) as envs:
        envs.probe()
        return envs.spec
