"""Central inference as a role, or as threads of the chief learner.

Each group of slots runs an actor's usual loop in a thread, on environments that are elsewhere.
"""

import contextlib
import functools
import math
import threading
import time
from collections.abc import Iterator

import tensorflow as tf

from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job, build_agent
from volley.launch.roles.role import Role
from volley.launch.roles.threads import WatchedThreads
from volley.rl.acting.actor import Actor, ActorPlacement
from volley.rl.acting.central.remote_envs import RemoteEnvs
from volley.rl.acting.rollout_worker import RolloutWorker
from volley.rl.core.agent import Compute
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import devices
from volley.rl.tables.control import ControlServer, WeightsVersion

_HEARTBEAT_SECONDS = 0.1
_BUILDING = threading.Lock()  # two threads must not make the first use of `tf.keras` at once


def infer(job: Job, index: int, restarts: int, channel: Channel) -> None:
    config = job.config
    is_on_gpu = Role("inference").uses_gpu(config) and devices.has_usable_gpu(config.learner.device)
    with groups(job, index, restarts, "gpu" if is_on_gpu else config.actors.device, channel):
        channel.send(in_grace_period=False)
        while True:
            channel.heartbeat()
            time.sleep(_HEARTBEAT_SECONDS)


@contextlib.contextmanager
def groups(
    job: Job,
    worker: int,
    restarts: int,
    choice: devices.DeviceChoice,
    channel: Channel,
    control: ControlServer | None = None,
) -> Iterator[None]:
    """Runs a worker's groups meanwhile. Their failures surface in the channel's heartbeats."""
    config = job.config
    device = devices.choose_device(choice, devices.acting_precision(config.learner.precision))
    if device.kind == "GPU" and not control:
        devices.take_one_gpu(worker)
    if not worker:
        channel.say(f"Inference runs on {device.description}.")
    grace_seconds = Role("inference").grace_seconds(config, device.is_accelerator)
    limits = (math.inf,) * 2 if _is_debugged() else (config.launcher.hang_seconds, grace_seconds)
    with WatchedThreads(channel, *limits) as threads:
        for index, group in enumerate(job.inference_groups):
            if group.worker == worker:
                work = functools.partial(_play, job, index, restarts, device, control)
                threads.start(f"inference group {index}", work)
        yield


def _is_debugged() -> bool:
    return tf.config.functions_run_eagerly()


def _play(
    job: Job,
    index: int,
    restarts: int,
    device: devices.Device,
    control: ControlServer | None,
    monitor: Monitor,
) -> None:
    config, group = job.config, job.inference_groups[index]
    experience = config.agent.experience
    placement = ActorPlacement(index, group.slots, config.seed, restarts, group.actors)
    must_wait = experience.schedule == "lockstep" or _is_debugged()

    def make_envs(version: WeightsVersion) -> RemoteEnvs:
        return RemoteEnvs(
            job.spec,
            job.inference[index],
            group.rows_by_actor,
            functools.partial(placement.env_seeds, version.generation),
            monitor,
            round_steps=experience.length_steps,
            patience_seconds=math.inf if must_wait else config.launcher.hang_seconds,
        )

    with tf.device(device.name):
        with monitor.grace_period(), _BUILDING:
            agent = build_agent(config, job.spec, Compute(device.precision), is_blank=True)
            worker = functools.partial(RolloutWorker, xla=device.is_accelerator)
            actor = Actor(
                agent, make_envs, placement, job.replays, job.control, monitor, worker, control
            )
        actor.run()
