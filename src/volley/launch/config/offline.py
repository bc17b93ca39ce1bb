"""What `--dataset` means for a run's settings. It needs the extra `data`."""

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from volley.common import plugins
from volley.common.errors import InputError
from volley.envs.base import EnvSpec
from volley.envs.config import PROTOCOLS
from volley.launch.config.older_configs import ADDED_SETTINGS
from volley.launch.config.run_config import RunConfig
from volley.launch.rundir.run_directory import flatten
from volley.rl.data import checks
from volley.rl.data.inputs import Part, open_parts
from volley.rl.data.recording import Recording, episode_steps
from volley.rl.data.schema import read_header


@functools.cache
def parts_of(location: str) -> list[Part]:
    """A stream opens only once, so the launcher opens it and its forks inherit it."""
    parts = open_parts(location)
    if location == "-":
        sys.stdin.detach()  # type: ignore[union-attr]
        sys.stdin = None  # or a fork would close it
    return parts


def recorded_env(parts: Sequence[Part], given: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the recorded `env.*` settings. Data alone never makes Volley import anybody's code."""
    header, named = read_header(parts[0].schema, parts[0].name), given.get("env.name")
    name = str(header.env.get("name", ":")) if header else ":"
    if named is None and ":" in name:
        played = f"was played in {name}" if header else "has no header"
        raise InputError(f"{parts[0].name} {played}. Name the environment, with `env`")
    if header is None or (named and plugins.short_name(named) != plugins.short_name(name)):
        return {}
    if (wrappers := header.env.get("wrappers")) and "env.wrappers" not in given:
        raise InputError(f"{parts[0].name} was played in {wrappers}. Name them, as `env.wrappers`")
    # Without what the protocol implies, so that another protocol can be chosen.
    implied = PROTOCOLS.get(str(header.env.get("protocol")), {}).items()
    env = {key: value for key, value in header.env.items() if (key, value) not in implied}
    added = {key: value for key, value in ADDED_SETTINGS.items() if key.startswith("env.")}
    return added | flatten({"env": env | {"name": named or name, "wrappers": ()}})


def fit(config: RunConfig, is_one_host: bool) -> RunConfig:
    """Turns epochs into frames, and gives a stream its one reader."""
    assert config.dataset.path
    parts, epochs = parts_of(config.dataset.path), config.dataset.epochs
    lengths = episode_steps(parts)
    if lengths is None:
        if not is_one_host or epochs or (config.actors.count or 1) > 1:
            raise InputError(
                f"{parts[0].name} is a stream, which is read once, by one actor on this machine. "
                "For epochs, more actors or a cluster, save it to a file"
            )
        return dataclasses.replace(config, actors=dataclasses.replace(config.actors, count=1))
    if not lengths.sum():
        raise InputError(f"{config.dataset.path} holds no step")
    if epochs is None:
        return config
    frames = epochs * int(lengths.sum()) * getattr(config.env, "action_repeat", 1)
    return dataclasses.replace(config, frames=frames)


def open_recording(config: RunConfig, spec: EnvSpec, parts: Sequence[Part] = ()) -> Recording:
    """Refuses data of another game, or that does not fit the spec. The default is the dataset."""
    parts = parts or parts_of(config.dataset.path)
    recording = Recording(parts, spec)
    if recording.env:
        checks.check_same_game(dataclasses.asdict(config.env), recording.env, parts[0].name)
    return recording
