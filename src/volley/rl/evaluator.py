"""Whole games on fixed weights: once, or again and again beside a training run."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from volley import seeds
from volley.envs.base import BatchedEnv, TimeStep
from volley.envs.games import slot_seeds, whole_games
from volley.rl import variables
from volley.rl.agent import Agent
from volley.rl.player import Player
from volley.rl.replay.client import Endpoint
from volley.rl.replay.control import ControlClient, Evaluation, Stamp
from volley.rl.tally import passes_mark
from volley.rl.watch import Watcher


def agent_play(
    agent: Agent, envs: BatchedEnv, seed: int, frames: int, watcher: Watcher
) -> Iterator[TimeStep]:
    """Yields what the environments show while the agent plays them, without end."""
    player = Player(agent, envs, range(envs.size), seed, watcher, is_evaluation=True, frames=frames)
    while True:
        yield player.shown
        player.move()


def run_evaluator(
    agent: Agent,
    make_envs: Callable[[Sequence[int]], BatchedEnv],
    control: Endpoint,
    watcher: Watcher,
    *,
    run_seed: int,
    every_frames: int,
    episodes: int,
) -> None:
    """Plays the newest weights whenever the run has passed a multiple of `every_frames`."""
    client = ControlClient(
        control, agent.published_variables, agent.config.experience.lag_rounds, watcher
    )
    with contextlib.closing(client):
        played_frames = 0

        def is_due(newest: Stamp) -> bool:
            return newest.version > 0 and passes_mark(played_frames, newest.frames, every_frames)

        while True:
            stamp = client.await_newest(is_due)
            stamp = client.load(stamp.generation, stamp.version)
            played_frames, weights = stamp.frames, variables.read(agent.published_variables)
            seed = seeds.derive(run_seed, seeds.Stream.EVALUATION, stamp.generation, stamp.frames)
            with watcher.patience():
                envs = make_envs(slot_seeds(seed, episodes))
            with contextlib.closing(envs):
                play = agent_play(agent, envs, seed, stamp.frames, watcher)
                games = whole_games(play, envs.spec, episodes)
                client.report_evaluation(Evaluation(stamp, weights, list(games)))
