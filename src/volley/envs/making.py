"""Calls an environment's constructor with `env.kwargs`, and puts `env.wrappers` around it."""

import contextlib
import copy
import functools
import inspect
import random
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from volley.common import plugins
from volley.common.errors import InputError, unknown
from volley.envs.config import EnvConfig
from volley.envs.text import with_encoded_text

Env = TypeVar("Env")

_UNKNOWN_KEYWORD = re.compile(r"unexpected keyword argument '(.*?)'|takes no arguments")


def make_env(config: EnvConfig, renders: bool) -> gymnasium.Env:
    if plugins.is_plugin(config.name):
        env = construct(config, plugins.load(config.name))
        if isinstance(env, gymnasium.vector.VectorEnv):
            env.close()
            raise InputError(
                f"{config.name} returned a vector environment. Give it a parameter `num_envs`, "
                "by which Volley sets its size"
            )
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{config.name} returned {type(env).__name__}, not a gymnasium.Env")
    else:
        options = {"render_mode": "rgb_array"} if renders else {}
        env = construct(config, gymnasium.make, config.name, disable_env_checker=True, **options)
    env = with_encoded_text(wrap(env, config, gymnasium.Env))
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_frames)


def is_vector(config: EnvConfig) -> bool:
    takes_size = plugins.is_plugin(config.name) and "num_envs" in _keywords(config)
    return config.vectorize or (takes_size and not _gives_plain_env(config))


@contextlib.contextmanager
def keeping_global_generators() -> Iterator[None]:
    """Leaves them as they were: a user's own process may only want a spec."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def takes_seed(config: EnvConfig) -> bool:
    return plugins.is_plugin(config.name) and "seed" in _keywords(config)


def make_vector_env(config: EnvConfig, size: int, seed: int, renders: bool) -> Any:
    """Gives a `VectorEnv`, or what behaves as one."""
    options: dict[str, Any] = {"num_envs": size} | ({"seed": seed} if takes_seed(config) else {})
    if fixed := sorted(options.keys() & config.kwargs.keys()):
        raise InputError(f"Volley gives {config.name} its {fixed[0]}, so env.kwargs cannot")
    if plugins.is_plugin(config.name):
        env = construct(config, plugins.load(config.name), **options)
    else:
        options |= {"render_mode": "rgb_array"} if renders else {}
        env = construct(config, gymnasium.make_vec, config.name, **options)
    if (count := getattr(env, "num_envs", None)) != size:
        raise InputError(
            f"{config.name} got num_envs={size}, and must return a vector environment of that "
            f"size, not a {type(env).__name__} with num_envs={count}"
        )
    return wrap(env, config, gymnasium.vector.VectorEnv)


def construct(config: EnvConfig, make: Callable[..., Env], *arguments: Any, **options: Any) -> Env:
    """Each call gets its own copy of `env.kwargs`, since an environment may change a list."""
    try:
        return make(*arguments, **copy.deepcopy(dict(config.kwargs)) | options)
    except (gymnasium.error.Error, ImportError) as error:
        raise InputError(f"cannot make {config.name}: {error}{_advice(config, error)}") from error
    except TypeError as error:
        match = _UNKNOWN_KEYWORD.search(str(error))
        keyword = match and (match[1] or min(config.kwargs, default=None))
        if keyword not in config.kwargs:
            raise
        raise unknown_keyword(config, str(keyword), _keywords(config)) from error


def _advice(config: EnvConfig, error: Exception) -> str:
    """Gymnasium names the packages of its own environments, but not that of a `module:Id-v0`."""
    module = config.name.partition(":")[0]
    is_missing = f"No module named {module!r}" in str(error)
    return f" Install the package that has it, as with `pip install {module}`" if is_missing else ""


def unknown_keyword(config: EnvConfig, keyword: str, known: Mapping[str, Any]) -> InputError:
    return InputError(f"env.kwargs of {config.name}: {unknown('keyword', keyword, known)}")


def wrap(env: Any, config: EnvConfig, kind: type[Env]) -> Env:
    """The first of the list is the innermost."""
    for reference in config.wrappers:
        env = plugins.load(reference)(env)
        if not isinstance(env, kind):
            raise InputError(
                f"env.wrappers: {reference} returned {type(env).__name__}, "
                f"not a Gymnasium {kind.__name__}"
            )
    return env


@functools.cache
def _gives_plain_env(config: EnvConfig) -> bool:
    """Calls it as for a plain environment, to which `num_envs` may mean something else."""
    try:
        with keeping_global_generators():
            env: Any = construct(config, plugins.load(config.name))
    except (TypeError, ValueError, AssertionError):  # it needs a size or a seed
        return False
    inner = getattr(env, "unwrapped", env)
    # EnvPool's batches, and others too, are subclasses of the plain one.
    is_batch = hasattr(inner, "single_action_space") or hasattr(inner, "all_env_ids")
    if hasattr(env, "close"):
        env.close()
    return isinstance(env, gymnasium.Env) and not is_batch


def _keywords(config: EnvConfig) -> dict[str, inspect.Parameter]:
    name = config.name
    make: Any
    if plugins.is_plugin(name):
        make = plugins.load(name)
    else:
        spec = gymnasium.registry.get(name.rpartition(":")[2])
        make = spec.entry_point if spec else gymnasium.make
        make = load_env_creator(make) if isinstance(make, str) else make
    try:
        parameters = inspect.signature(make).parameters.items()
    except ValueError:  # native code need not declare one
        return {}
    return {key: p for key, p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
