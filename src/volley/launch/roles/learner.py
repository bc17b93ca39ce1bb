"""A learner's role: opens its tables and records, trains, and closes them in order."""

import contextlib
import errno
import os
import socket
from pathlib import Path

import numpy as np

from volley.common import run_files, seeds
from volley.common.errors import RunError
from volley.launch.config import init_from
from volley.launch.roles import inference
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job, build_agent
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import runtime
from volley.rl.core import variables
from volley.rl.core.agent import Agent, Compute
from volley.rl.core.experience import Windows
from volley.rl.core.finite import NotFiniteError
from volley.rl.distributed import devices
from volley.rl.distributed.collective import Collective
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.chief import Chief
from volley.rl.learning.hooks import Hooks
from volley.rl.learning.learner import Learner
from volley.rl.learning.trainers import make_trainer
from volley.rl.replay.buffer import ReplayBuffer
from volley.rl.storage.run_storage import RunStorage
from volley.rl.tables import engines
from volley.rl.tables.control import ControlServer
from volley.rl.tables.unroll_queue import UnrollQueue
from volley.rl.tables.unrolls import unroll_table


def learn(job: Job, index: int, channel: Channel) -> None:
    config = job.config
    device = _take_devices(job, index)
    name = f"Learner {index}" if config.learner.count > 1 else "The learner"
    channel.say(f"{name} runs on {device.description}.")
    strategy = Strategy.over(device, job.collectives, index)
    collective = Collective(channel, config.learner.count, index, job.control.contact_seconds)
    devices.check_gpus_unshared(device, collective)
    pieces = 1 if device.is_accelerator else runtime.batch_pieces(job.placement.learner_threads)
    with strategy.tf_strategy.scope():
        agent = build_agent(config, job.spec, Compute(device.precision, pieces))
    if index:
        _follow(job, agent, strategy, collective, channel)
    else:
        _lead(job, agent, device, strategy, collective, channel)


def _take_devices(job: Job, index: int) -> devices.Device:
    config = job.config.learner
    device = devices.choose_device(config.device, config.precision, config.device_count)
    if device.kind == "GPU":
        hosts = [socket.gethostbyname(shard.host) for shard in job.replays]
        sharers = [other for other, host in enumerate(hosts) if host == hosts[index]]
        devices.share_gpus(device.count, sharers.index(index), len(sharers))
    return device


def _lead(
    job: Job,
    agent: Agent,
    device: devices.Device,
    strategy: Strategy,
    collective: Collective,
    channel: Channel,
) -> None:
    config = job.config
    with contextlib.ExitStack() as servers:
        try:
            storage = _open_storage(job, agent, channel)
            learner = _open_learner(
                job, agent, strategy, collective, channel, servers, storage.counters.frames
            )
            hosts_inference = job.placement.inference_workers == 0
            has_other_readers = not hosts_inference or bool(config.evaluator.every_frames)
            control = ControlServer(job.control, agent, has_other_readers, not strategy.is_on_host)
            servers.callback(control.stop)
            # First, since a hook's file may import Keras, which fails in two threads at once.
            hooks = Hooks(config.hooks, storage, agent)
            if hosts_inference:
                choice = "gpu" if device.kind == "GPU" else config.actors.device
                servers.enter_context(inference.groups(job, 0, 0, choice, channel, control))
            chief = Chief(
                learner,
                control,
                storage,
                hooks,
                channel,
                job.generation,
                budget_frames=config.frames,
                stop_at_score=config.stop_at_score,
                log_seconds=config.learner.log_seconds,
                evaluate_every_frames=config.evaluator.every_frames,
            )
            channel.send(in_grace_period=False)
            chief.run()
            channel.send(is_closing=True)  # first, so that the other roles' exits are expected
            channel.send(summary=chief.close(), is_finished=chief.is_finished)
        except OSError as error:
            if error.filename is None:
                raise
            reason = os.strerror(error.errno or 0)
            message, replay = (
                f"{error.filename}: {reason}; the last checkpoint stays",
                job.directory / run_files.REPLAY,
            )
            if error.errno in (errno.ENOSPC, errno.EDQUOT) and replay.is_dir():
                message += f". Deleting {replay} would make room, and cost only a refill"
            raise RunError(message) from error
        finally:
            channel.send(is_closing=True)  # the servers stop only when their clients have left


def _follow(
    job: Job, agent: Agent, strategy: Strategy, collective: Collective, channel: Channel
) -> None:
    with contextlib.ExitStack() as servers:
        learner = _open_learner(job, agent, strategy, collective, channel, servers)
        channel.send(in_grace_period=False)
        try:
            learner.follow()
        except NotFiniteError as error:
            raise RunError(f"{error}. The last good checkpoint stays") from error


def _open_storage(job: Job, agent: Agent, channel: Channel) -> RunStorage:
    config = job.config
    storage = RunStorage(
        job.directory,
        agent,
        config.checkpoint,
        job.generation,
        job.started_at,
        channel,
        bool(config.dataset.path),
    )
    if storage.is_resumed:
        channel.say(f"Resuming from the checkpoint at {storage.counters.frames:,} frames.")
    elif config.init_from:
        channel.say(init_from.load(agent, config))
    channel.show(storage.progress())
    return storage


def _open_learner(
    job: Job,
    agent: Agent,
    strategy: Strategy,
    collective: Collective,
    channel: Channel,
    servers: contextlib.ExitStack,
    frames: int = 0,
) -> Learner:
    """Every learner starts from the chief's generation, frames, weights and state."""
    config, experience = job.config, agent.config.experience
    generation, frames = collective.from_chief(np.array([job.generation, frames])).tolist()
    for kept in (agent.published_variables, agent.state) if collective.size > 1 else ():
        variables.write(kept, collective.from_chief(variables.read(kept)))

    shard, shards = collective.index, collective.size
    table, buffer = unroll_table(agent, shards), None
    if isinstance(experience, Windows):
        buffer = ReplayBuffer(
            agent,
            table,
            job.replays[shard],
            channel,
            shard=shard,
            shards=shards,
            run_directory=_replay_directory(job, shard, channel),
            every_seconds=config.checkpoint.replay_seconds,
            generation=generation,
            seed=seeds.derive(config.seed, seeds.Stream.REPLAY, generation, shard),
            is_resumed=frames > 0,
        )
    server = buffer.server if buffer else engines.serve(job.replays[shard], [table])
    servers.callback((buffer or server).stop)
    seed = seeds.derive(config.seed, seeds.Stream.MINIBATCHES, generation)
    set_priorities = buffer.set_priorities if buffer and experience.is_prioritized else None
    trainer = make_trainer(agent, strategy, seed, channel, set_priorities)
    queue = UnrollQueue(server, table, experience, generation, shards)
    learner = Learner(trainer, queue, buffer, collective)
    servers.callback(learner.stop)
    return learner


def _replay_directory(job: Job, index: int, channel: Channel) -> Path | None:
    """Another host may have nothing at the run directory's path, or another run."""
    if index == 0 or RunDirectory(job.directory).run_id == job.control.run_id:
        return job.directory
    if job.config.checkpoint.replay_seconds is not None:
        channel.say(
            f"Warning: learner {index} cannot see {job.directory}, so its shard of the replay "
            "buffer is not saved. After a restart it will refill."
        )
    return None
