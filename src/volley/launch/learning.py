"""A learner's role: opens its tables and records, trains, and closes them in order."""

import contextlib
import os
import socket
from pathlib import Path

import numpy as np

from volley import seeds
from volley.errors import RunError
from volley.launch import init_from, runtime
from volley.launch.job import Job, build_agent
from volley.launch.link import Link
from volley.launch.run_directory import RunDirectory
from volley.rl import devices, variables
from volley.rl.agent import Agent, Compute
from volley.rl.finite import NotFiniteError
from volley.rl.learner import Learner
from volley.rl.ledger import Ledger
from volley.rl.memory import Memory
from volley.rl.replay.batches import BatchSource
from volley.rl.replay.control import ControlServer
from volley.rl.replay.layout import Tables
from volley.rl.replay.server import TableServer
from volley.rl.shard import Shard
from volley.rl.strategies import Spread
from volley.rl.team import Team
from volley.rl.trainers import make_trainer
from volley.rl.trainers.base import Lesson


def learn(job: Job, index: int, link: Link) -> None:
    config = job.config
    device = _take_devices(job, index)
    name = f"Learner {index}" if config.learner.count > 1 else "The learner"
    link.say(f"{name} runs on {device.description}.")
    spread = Spread.over(device, job.collectives, index)
    team = Team(link, config.learner.count, index, job.control.contact_seconds)
    devices.check_gpus_unshared(device, team)
    pieces = 1 if device.is_accelerator else runtime.batch_pieces(job.placement.learner_threads)
    with spread.strategy.scope():
        agent = build_agent(config, job.spec, Compute(device.precision, pieces))
    (_follow if index else _lead)(job, agent, spread, team, link)


def _take_devices(job: Job, index: int) -> devices.Device:
    config = job.config.learner
    device = devices.choose_device(config.device, config.precision, config.device_count)
    if device.kind == "GPU":
        hosts = [socket.gethostbyname(shard.host) for shard in job.replays]
        sharers = [other for other, host in enumerate(hosts) if host == hosts[index]]
        devices.share_gpus(device.count, sharers.index(index), len(sharers))
    return device


def _lead(job: Job, agent: Agent, spread: Spread, team: Team, link: Link) -> None:
    config = job.config
    with contextlib.ExitStack() as servers:
        try:
            ledger = _open_ledger(job, agent, link)
            shard = _open_shard(job, agent, spread, team, link, servers, ledger.tally.frames)
            control = ControlServer(
                job.control, agent.published_variables, config.agent.experience.lag_rounds
            )
            servers.callback(control.stop)
            learner = Learner(
                shard,
                control,
                ledger,
                link,
                job.generation,
                budget_frames=config.frames,
                stop_at_score=config.stop_at_score,
                log_seconds=config.learner.log_seconds,
                evaluate_every_frames=config.evaluator.every_frames,
            )
            link.send(needs_patience=False)
            learner.run()
            link.send(is_closing=True)  # first, so that the others' leaving surprises nobody
            link.send(summary=learner.close(), is_finished=learner.is_finished)
        except OSError as error:
            if error.filename is None:
                raise
            reason = os.strerror(error.errno or 0)
            raise RunError(f"{error.filename}: {reason}; the last checkpoint stays") from error
        finally:
            link.send(is_closing=True)  # the servers stop only when their clients have left


def _follow(job: Job, agent: Agent, spread: Spread, team: Team, link: Link) -> None:
    with contextlib.ExitStack() as servers:
        shard = _open_shard(job, agent, spread, team, link, servers)
        link.send(needs_patience=False)
        try:
            shard.follow()
        except NotFiniteError as error:
            raise RunError(f"{error}. The last good checkpoint stays") from error


def _open_ledger(job: Job, agent: Agent, link: Link) -> Ledger:
    config = job.config
    ledger = Ledger(
        job.directory,
        agent,
        config.checkpoint,
        job.generation,
        job.started_at,
        link,
        bool(config.dataset.path),
    )
    if ledger.is_resumed:
        link.say(f"Resuming from the checkpoint at {ledger.tally.frames:,} frames.")
    elif config.init_from:
        link.say(init_from.load(agent, config))
    link.show(ledger.progress())
    return ledger


def _open_shard(
    job: Job,
    agent: Agent,
    spread: Spread,
    team: Team,
    link: Link,
    servers: contextlib.ExitStack,
    frames: int = 0,
) -> Shard:
    """Every learner starts from the chief's generation, frames, weights and state."""
    config, experience = job.config, agent.config.experience
    generation, frames = team.from_chief(np.array([job.generation, frames])).tolist()
    for kept in (agent.published_variables, agent.state) if team.size > 1 else ():
        variables.write(kept, team.from_chief(variables.read(kept)))

    tables, endpoint = Tables.of(agent, team.size), job.replays[team.index]
    seed = seeds.derive(config.seed, seeds.Stream.MINIBATCHES, generation)
    trainer = make_trainer(agent, tables, spread, seed, link)
    memory, stage = None, trainer.stage
    if tables.replay:
        memory = Memory(
            experience,
            tables,
            endpoint,
            team,
            link,
            run_directory=_replay_directory(job, team.index, link),
            every_seconds=config.checkpoint.replay_seconds,
            is_resumed=frames > 0,
            stages_ahead=not spread.is_on_host,
        )
        servers.callback(memory.stop)
        server, stage = memory.server, lambda data: Lesson(data, [])  # only for the records
    else:
        server = TableServer(endpoint, tables.served)
        servers.callback(server.stop)
    batches = BatchSource(server, tables.queue, experience, generation, team.size, stage)
    servers.callback(batches.stop)
    return Shard(trainer, batches, memory, team)


def _replay_directory(job: Job, index: int, link: Link) -> Path | None:
    """Another host may have nothing at the run directory's path, or another run."""
    if index == 0 or RunDirectory(job.directory).run_id == job.control.run_id:
        return job.directory
    if job.config.checkpoint.replay_seconds is not None:
        link.say(
            f"Warning: learner {index} cannot see {job.directory}, so its shard of the replay is "
            "not saved. After a restart it will refill."
        )
    return None
