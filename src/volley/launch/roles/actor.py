"""The roles that play: the actor and the evaluator."""

import contextlib
import functools
import socket
from collections.abc import Iterator, Sequence

import tensorflow as tf

from volley.common import extras
from volley.common.errors import InputError, RunError
from volley.envs import specs
from volley.envs.base import BatchedEnv
from volley.envs.factory import make_envs
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job, build_agent
from volley.rl.acting.actor import Actor, ActorPlacement, MakeWorker, playing
from volley.rl.acting.evaluator import run_evaluator
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Agent, Compute
from volley.rl.distributed.devices import DeviceChoice, acting_precision, choose_device
from volley.rl.tables.control import WeightsVersion


def act(job: Job, index: int, restarts: int, channel: Channel) -> None:
    config = job.config
    slots = job.placement.slots_of(index, config.agent.experience.slots)
    envs = functools.partial(_make_envs, job, threads=job.placement.actor_threads)
    placement = ActorPlacement(index, slots, config.seed, restarts)
    with _blank_agent(job, config.actors.device, channel) as agent:
        if config.dataset.path:
            make_worker = _recorded(job, agent, placement, channel)
        else:
            make_worker = functools.partial(playing, agent, envs, placement, channel)
        Actor(agent, make_worker, placement, job.replays, job.control, channel).run()


def evaluate(job: Job, channel: Channel) -> None:
    config = job.config
    assert config.evaluator.every_frames
    with _blank_agent(job, config.evaluator.device, channel) as agent:
        run_evaluator(
            agent,
            functools.partial(_make_envs, job),
            job.control,
            channel,
            run_seed=config.seed,
            every_frames=config.evaluator.every_frames,
            episodes=config.evaluator.episodes,
        )


def _recorded(job: Job, agent: Agent, placement: ActorPlacement, channel: Channel) -> MakeWorker:
    extras.require("data", "--dataset")
    from volley.launch.config import offline
    from volley.rl.data import playback

    with channel.patience():
        recording = offline.open_recording(job.config, job.spec)
    if recording.is_stream and placement.restarts:
        raise RunError("a stream cannot be read again. The same command goes on with a new one")

    def make_worker(version: WeightsVersion) -> contextlib.AbstractContextManager[RolloutWorker]:
        done_steps = version.frames // job.spec.frames_per_step
        episodes = playback.share_of(
            recording, job.config.dataset.epochs, done_steps, placement.index, job.placement.actors
        )
        return playback.following(agent, episodes, placement, version.generation, channel)

    return make_worker


@contextlib.contextmanager
def _blank_agent(job: Job, choice: DeviceChoice, channel: Channel) -> Iterator[Agent]:
    device = choose_device(choice, acting_precision(job.config.learner.precision))
    with tf.device(device.name):
        agent = build_agent(job.config, job.spec, Compute(device.precision), is_blank=True)
        channel.send(needs_patience=False)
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
