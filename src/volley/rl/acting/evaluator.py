"""Whole games on fixed weights: once, or again and again beside a training run."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from volley.common import seeds
from volley.envs.base import BatchedEnv
from volley.envs.games import slot_seeds, whole_games
from volley.envs.step import TimeStep
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core import variables
from volley.rl.core.agent import Agent
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.storage.counters import passes_mark
from volley.rl.tables.control import ControlClient, Evaluation, WeightsVersion


def agent_play(
    agent: Agent, envs: BatchedEnv, seed: int, frames: int, monitor: Monitor
) -> Iterator[TimeStep]:
    """Yields each time step with the agent's action, and then plays that action."""
    worker = RolloutWorker(
        agent, envs, range(envs.size), seed, monitor, is_evaluation=True, frames=frames
    )
    yield from worker.play()


def run_evaluator(
    agent: Agent,
    make_envs: Callable[[Sequence[int]], BatchedEnv],
    control: Endpoint,
    monitor: Monitor,
    *,
    run_seed: int,
    every_frames: int,
    episodes: int,
) -> None:
    """Plays the newest weights whenever the run has passed a multiple of `every_frames`."""
    with contextlib.closing(ControlClient(control, agent, monitor)) as client:
        played_frames = 0

        def is_due(newest: WeightsVersion) -> bool:
            return newest.version > 0 and passes_mark(played_frames, newest.frames, every_frames)

        while True:
            version = client.await_newest(is_due)
            version = client.load(version.generation, version.version)
            played_frames, weights = version.frames, variables.read(agent.published_variables)
            seed = seeds.derive(
                run_seed, seeds.Stream.EVALUATION, version.generation, version.frames
            )
            with monitor.grace_period():
                envs = make_envs(slot_seeds(seed, episodes))
            with contextlib.closing(envs):
                play = agent_play(agent, envs, seed, version.frames, monitor)
                games = whole_games(play, envs.spec, episodes)
                client.report_evaluation(Evaluation(version, weights, list(games)))
