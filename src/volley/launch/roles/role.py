"""The roles of a run, each a function of the job and its place in it."""

import dataclasses

from volley.launch.config.run_config import RunConfig
from volley.launch.roles import actor, learner, tensorboard
from volley.launch.roles.channel import Channel
from volley.launch.roles.job import Job
from volley.launch.system import runtime
from volley.launch.system.cores import Placement
from volley.rl.distributed.devices import has_nvidia_driver

# A GPU that TensorFlow was not built for compiles its kernels for up to half an hour.
_GPU_GRACE_FACTOR = 6


@dataclasses.dataclass(frozen=True)
class Role:
    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {self.index}" if self.kind == "actor" or self.index else self.kind

    @property
    def is_learner(self) -> bool:
        return self.kind == "learner"

    @property
    def is_essential(self) -> bool:
        return self.kind != "tensorboard"

    def uses_gpu(self, config: RunConfig) -> bool:
        devices = {
            "learner": config.learner.device,
            "actor": config.actors.device,
            "evaluator": config.evaluator.device,
        }
        return devices.get(self.kind, "cpu") in ("auto", "gpu")

    def uses_tpu(self, config: RunConfig) -> bool:
        return self.is_learner and config.learner.device == "tpu"

    def grace_seconds(self, config: RunConfig, host_has_gpu: bool) -> float:
        """Gives the time that this role may take to start, compile or save."""
        is_on_gpu = host_has_gpu and self.uses_gpu(config)
        return config.launcher.compile_seconds * (_GPU_GRACE_FACTOR if is_on_gpu else 1)

    def start_tensorflow(self, job: Job) -> None:
        """Sets up a process that runs this role alone."""
        threads = job.placement.learner_threads if self.is_learner else 1
        runtime.start_tensorflow(threads, self.uses_gpu(job.config))

    def run(self, job: Job, restarts: int, channel: Channel) -> None:
        # The supervisor may be on another host.
        channel.send(grace_seconds=self.grace_seconds(job.config, has_nvidia_driver()))
        if self.is_learner:
            learner.learn(job, self.index, channel)
        elif self.kind == "actor":
            actor.act(job, self.index, restarts, channel)
        elif self.kind == "evaluator":
            actor.evaluate(job, channel)
        else:
            tensorboard.serve(job, channel)


CHIEF = Role("learner")


def contact_seconds(config: RunConfig, is_one_host: bool) -> float:
    """Gives how long roles wait for a silent learner: as long as the supervisor may.

    Runs on the chief's host, before those of other learners are known.
    """
    has_others = not is_one_host and config.learner.count > 1
    return CHIEF.grace_seconds(config, has_others or has_nvidia_driver())


def roles_of(config: RunConfig, placement: Placement) -> list[Role]:
    learners = [Role("learner", index) for index in range(config.learner.count)]
    actors = [Role("actor", index) for index in range(placement.actors)]
    evaluators = [Role("evaluator")] if config.evaluator.every_frames else []
    return [*learners, *actors, *evaluators]
