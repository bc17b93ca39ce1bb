"""Plays the games of `volley eval` and `volley record`, which are the same for the same flags."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import rich.console
import rich.progress

from volley.common import seeds
from volley.envs.base import BatchedEnv
from volley.envs.factory import make_envs
from volley.envs.games import Game, random_play, slot_seeds
from volley.envs.step import TimeStep
from volley.launch.config.resolve import Layer
from volley.launch.policy.sources import Source, make_watchdog, open_source
from volley.launch.system import runtime
from volley.launch.system.watchdog import Watchdog
from volley.rl.acting.evaluator import agent_play


class Rollout(NamedTuple):
    source: Source
    envs: BatchedEnv
    timesteps: Iterator[TimeStep]  # without end
    watchdog: Watchdog


@contextlib.contextmanager
def playing(
    operand: str,
    layers: Sequence[Layer],
    checkpoint_name: str | None,
    episodes: int,
    seed: int,
    threads: int,
    renders: bool = False,
) -> Iterator[Rollout]:
    """Makes environments for that many episodes. What they print goes to standard error."""
    watchdog, layers = make_watchdog(operand, layers)
    seed = seeds.derive(seed, seeds.Stream.EVALUATION)
    with runtime.output_to_stderr():
        with watchdog.grace_period():
            source = open_source(operand, layers, checkpoint_name)
            envs = make_envs(source.env, slot_seeds(seed, episodes), threads, renders=renders)
        with watchdog.closing(envs):
            if source.agent:
                timesteps = agent_play(source.agent, envs, seed, source.frames or 0, watchdog)
            else:
                timesteps = random_play(envs, seed)
            yield Rollout(source, envs, watchdog.watched(timesteps), watchdog)


def collect(games: Iterable[Game], episodes: int) -> list[Game]:
    """Waits for the games, with a progress bar on a terminal."""
    console, is_hidden = rich.console.Console(stderr=True), not sys.stderr.isatty()
    with_bar = rich.progress.track(
        games, "games", episodes, console=console, transient=True, disable=is_hidden
    )
    return list(with_bar)
