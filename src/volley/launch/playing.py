"""The roles that play: the actor and the evaluator."""

import contextlib
import functools
import socket
from collections.abc import Iterator, Sequence

import tensorflow as tf

from volley import extras
from volley.envs import specs
from volley.envs.base import BatchedEnv
from volley.envs.factory import make_envs
from volley.errors import InputError, RunError
from volley.launch.job import Job, build_agent
from volley.launch.link import Link
from volley.rl.actor import Actor, Seat, SeatPlayer, playing
from volley.rl.agent import Agent, Compute
from volley.rl.devices import DeviceChoice, acting_precision, choose_device
from volley.rl.evaluator import run_evaluator
from volley.rl.player import Player
from volley.rl.replay.control import Stamp


def act(job: Job, index: int, restarts: int, link: Link) -> None:
    config = job.config
    slots = job.placement.slots_of(index, config.agent.experience.slots)
    envs = functools.partial(_make_envs, job, threads=job.placement.actor_threads)
    seat = Seat(index, slots, config.seed, restarts)
    with _blank_agent(job, config.actors.device, link) as agent:
        if config.dataset.path:
            seat_player = _recorded(job, agent, seat, link)
        else:
            seat_player = functools.partial(playing, agent, envs, seat, link)
        Actor(agent, seat_player, seat, job.replays, job.control, link).run()


def evaluate(job: Job, link: Link) -> None:
    config = job.config
    assert config.evaluator.every_frames
    with _blank_agent(job, config.evaluator.device, link) as agent:
        run_evaluator(
            agent,
            functools.partial(_make_envs, job),
            job.control,
            link,
            run_seed=config.seed,
            every_frames=config.evaluator.every_frames,
            episodes=config.evaluator.episodes,
        )


def _recorded(job: Job, agent: Agent, seat: Seat, link: Link) -> SeatPlayer:
    extras.require("data", "--dataset")
    from volley.launch import offline
    from volley.rl.data import playback

    with link.patience():
        recording = offline.open_recording(job.config, job.spec)
    if recording.is_stream and seat.restarts:
        raise RunError("a stream cannot be read again. The same command goes on with a new one")

    def seat_player(stamp: Stamp) -> contextlib.AbstractContextManager[Player]:
        done_steps = stamp.frames // job.spec.frames_per_step
        episodes = playback.share_of(
            recording, job.config.dataset.epochs, done_steps, seat.index, job.placement.actors
        )
        return playback.following(agent, episodes, seat, stamp.generation, link)

    return seat_player


@contextlib.contextmanager
def _blank_agent(job: Job, choice: DeviceChoice, link: Link) -> Iterator[Agent]:
    device = choose_device(choice, acting_precision(job.config.learner.precision))
    with tf.device(device.name):
        agent = build_agent(job.config, job.spec, Compute(device.precision), is_blank=True)
        link.send(needs_patience=False)
        yield agent


def _make_envs(job: Job, seeds: Sequence[int], threads: int = 1) -> BatchedEnv:
    """Another host may hold another version of an environment."""
    envs = make_envs(job.config.env, seeds, threads)
    try:
        specs.check_paths(
            specs.by_path({"observation": job.spec.observation, "action": job.spec.action}),
            specs.by_path({"observation": envs.spec.observation, "action": envs.spec.action}),
            f"{job.config.env.name} on {socket.gethostname()} is not the learner's",
        )
    except specs.SpecMismatchError as error:
        envs.close()
        raise InputError(str(error)) from error
    return envs
