"""Makes the right kind of batched environment for a config."""

import contextlib
from collections.abc import Sequence

from volley.common.errors import trying
from volley.envs.atari import AtariEnvs
from volley.envs.base import BatchedEnv, EnvSpec
from volley.envs.config import AtariConfig, EnvConfig
from volley.envs.gym import GymEnvs


def make_envs(
    config: EnvConfig, seeds: Sequence[int], threads: int = 1, renders: bool = False
) -> BatchedEnv:
    """Makes one slot for each seed."""
    if isinstance(config, AtariConfig):
        return AtariEnvs(config, seeds, threads, renders)
    return GymEnvs(config, seeds, renders)


def probe_spec(config: EnvConfig) -> EnvSpec:
    """Makes one environment for its spec. One that cannot be made is bad input."""
    with trying(f"making {config.name}"), contextlib.closing(make_envs(config, [0])) as envs:
        return envs.spec
