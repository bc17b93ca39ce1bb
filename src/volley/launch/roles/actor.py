"""The roles that play: the actor and the evaluator."""

import contextlib
import functools
from collections.abc import Iterator

import tensorflow as tf

from volley.common import extras
from volley.common.errors import RunError
from volley.envs.base import BatchedEnv
from volley.envs.factory import make_envs_like
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job, build_agent
from volley.rl.acting.actor import Actor, ActorPlacement, MakeEnvs
from volley.rl.acting.evaluator import run_evaluator
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent, Compute
from volley.rl.distributed.devices import DeviceChoice, acting_precision, choose_device
from volley.rl.tables.control import WeightsVersion


def act(job: Job, index: int, restarts: int, channel: Channel) -> None:
    config = job.config
    slots = job.placement.slots_of(index, config.agent.experience.slots)
    placement = ActorPlacement(index, slots, config.seed, restarts)

    def live_envs(version: WeightsVersion) -> BatchedEnv:
        seeds = placement.env_seeds(version.generation)
        return make_envs_like(job.spec, config.env, seeds, job.placement.actor_threads)

    with _blank_agent(job, config.actors.device, channel) as agent:
        envs, worker = (
            _offline(job, placement, channel) if config.dataset.path else (live_envs, RolloutWorker)
        )
        Actor(agent, envs, placement, job.replays, job.control, channel, worker).run()


def evaluate(job: Job, channel: Channel) -> None:
    config, threads = job.config, job.placement.actor_threads
    assert config.evaluator.every_frames
    with _blank_agent(job, config.evaluator.device, channel) as agent:
        run_evaluator(
            agent,
            functools.partial(make_envs_like, job.spec, config.env, threads=threads),
            job.control,
            channel,
            run_seed=config.seed,
            every_frames=config.evaluator.every_frames,
            episodes=config.evaluator.episodes,
        )


def _offline(
    job: Job, placement: ActorPlacement, channel: Channel
) -> tuple[MakeEnvs, type[RolloutWorker]]:
    extras.require("data", "--dataset")
    from volley.launch.config import offline
    from volley.rl.data import playback

    with channel.grace_period():
        recording = offline.open_recording(job.config, job.spec)
    if recording.is_stream and placement.restarts:
        raise RunError("a stream cannot be read again. The same command goes on with a new one")

    def recorded_envs(version: WeightsVersion) -> BatchedEnv:
        done_steps = version.frames // job.spec.frames_per_step
        episodes = playback.share_of(
            recording, job.config.dataset.epochs, done_steps, placement.index, job.placement.actors
        )
        return playback.Playback(episodes, job.spec, len(placement.slots), channel)

    return recorded_envs, playback.PlaybackWorker


@contextlib.contextmanager
def _blank_agent(job: Job, choice: DeviceChoice, channel: Channel) -> Iterator[Agent]:
    device = choose_device(choice, acting_precision(job.config.learner.precision))
    with tf.device(device.name):
        agent = build_agent(job.config, job.spec, Compute(device.precision), is_blank=True)
        channel.send(in_grace_period=False)
        yield agent
