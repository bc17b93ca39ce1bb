"""Starts a role on this host: in a fork, in a new interpreter or in a thread."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from volley.common.linux import has_nvidia_driver
from volley.launch.roles import actor, inference, learner, new_interpreter, tensorboard
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job
from volley.launch.roles.role import CHIEF, Role
from volley.launch.supervisor.workers import ProcessWorker, ThreadWorker, Worker
from volley.launch.system import cores, runtime


def start_process(role: Role, job: Job, restarts: int, log: Path) -> ProcessWorker:
    def work(channel: Channel) -> None:
        if role.uses_tpu(job.config):
            _replace_with_tpu_learner(job, channel)
        elif role.kind == "actor" and job.placement.is_central:
            job.central_actor(role.index).replace_process(restarts, channel)
        else:
            _start_tensorflow(role, job)
            run(role, job, restarts, channel)

    return ProcessWorker(role, work, log)


def start_inline(role: Role, job: Job, restarts: int, log: Path) -> Worker:
    """This process has imported TensorFlow without the TPU, so a learner on one is no thread."""
    if role.uses_tpu(job.config):
        return start_process(role, job, restarts, log)
    return ThreadWorker(functools.partial(run, role, job, restarts), log)


def run(role: Role, job: Job, restarts: int, channel: Channel) -> None:
    # The supervisor may be on another host.
    channel.send(grace_seconds=role.grace_seconds(job.config, has_nvidia_driver()))
    if role.is_learner:
        learner.learn(job, role.index, channel)
    elif role.kind == "inference":
        inference.infer(job, role.index, restarts, channel)
    elif role.kind == "actor" and job.placement.is_central:
        job.central_actor(role.index).run(restarts, channel)
    elif role.kind == "actor":
        actor.act(job, role.index, restarts, channel)
    elif role.kind == "evaluator":
        actor.evaluate(job, channel)
    else:
        tensorboard.serve(job, channel)


def _start_tensorflow(role: Role, job: Job) -> None:
    """Sets up a process that runs this role alone."""
    placement = job.placement
    has_groups = role.kind == "inference" or (role == CHIEF and placement.inference_workers == 0)
    threads = placement.learner_threads if role.is_learner else 1
    further_threads = (cores.GROUPS_PER_WORKER - (not role.is_learner)) * has_groups
    uses_gpu = role.uses_gpu(job.config) or (has_groups and Role("inference").uses_gpu(job.config))
    runtime.start_tensorflow(threads, uses_gpu, further_threads)


def _replace_with_tpu_learner(job: Job, channel: Channel) -> None:
    """TensorFlow loads the TPU's library as it is imported, which locks the TPU for one process.

    The launcher imported it without, and a fork cannot import it again.
    """
    state = {"job": job.to_json(), "placement": vars(job.placement), "started_at": job.started_at}
    # Not 1, which would load the library without asking for its lock.
    os.environ.pop(runtime.TPU_VARIABLE, None)
    new_interpreter.replace_process(str(CHIEF), _learn_on_tpu, state, channel)


def _learn_on_tpu(state: Mapping[str, Any], channel: Channel) -> None:
    job = dataclasses.replace(
        Job.from_json(state["job"], own_cores=1),
        placement=cores.Placement(**state["placement"]),
        started_at=state["started_at"],
    )
    _start_tensorflow(CHIEF, job)
    run(CHIEF, job, 0, channel)
