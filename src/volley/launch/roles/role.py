"""The roles of a run, and what each may use."""

import dataclasses
from typing import TYPE_CHECKING

from volley.common.linux import has_nvidia_driver
from volley.launch.system.cores import Placement

if TYPE_CHECKING:  # a node agent may run without TensorFlow
    from volley.launch.config.run_config import RunConfig

# A GPU that TensorFlow was not built for compiles its kernels for up to half an hour.
_GPU_GRACE_FACTOR = 6
_MANY = ("actor", "inference")


@dataclasses.dataclass(frozen=True)
class Role:
    kind: str
    index: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {self.index}" if self.index or self.kind in _MANY else self.kind

    @property
    def is_learner(self) -> bool:
        return self.kind == "learner"

    @property
    def is_essential(self) -> bool:
        return self.kind != "tensorboard"

    def uses_gpu(self, config: "RunConfig") -> bool:
        devices = {
            "learner": config.learner.device,
            "actor": config.actors.device,
            "inference": "gpu" if config.actors.device == "gpu" else config.learner.device,
            "evaluator": config.evaluator.device,
        }
        return devices.get(self.kind, "cpu") in ("auto", "gpu")

    def uses_tpu(self, config: "RunConfig") -> bool:
        return self.is_learner and config.learner.device == "tpu"

    def grace_seconds(self, config: "RunConfig", host_has_gpu: bool) -> float:
        """Gives the time that this role may take to start, compile or save."""
        is_on_gpu = host_has_gpu and self.uses_gpu(config)
        return config.launcher.compile_seconds * (_GPU_GRACE_FACTOR if is_on_gpu else 1)


CHIEF = Role("learner")


def contact_seconds(config: "RunConfig", is_one_host: bool) -> float:
    """Gives how long roles wait for a silent learner: as long as the supervisor may.

    Runs on the chief's host, before those of other learners are known.
    """
    has_others = not is_one_host and config.learner.count > 1
    return CHIEF.grace_seconds(config, has_others or has_nvidia_driver())


def roles_of(config: "RunConfig", placement: Placement) -> list[Role]:
    learners = [Role("learner", index) for index in range(config.learner.count)]
    actors = [Role("actor", index) for index in range(placement.actors)]
    evaluators = [Role("evaluator")] if config.evaluator.every_frames else []
    inference = [Role("inference", index) for index in range(placement.inference_workers or 0)]
    return [*learners, *inference, *actors, *evaluators]
