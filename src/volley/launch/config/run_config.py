"""Every setting of a run."""

import dataclasses
from typing import Any, Literal

from volley.common.errors import InputError
from volley.common.settings import setting
from volley.envs.config import EnvConfig
from volley.launch.rundir.run_directory import flatten
from volley.rl.core.agent import AgentConfig
from volley.rl.core.experience import Windows
from volley.rl.distributed.devices import DeviceChoice, PrecisionChoice
from volley.rl.distributed.endpoint import Engine
from volley.rl.storage.checkpoints import CheckpointConfig


@dataclasses.dataclass(frozen=True)
class LearnerConfig:
    count: int = setting(1, 1, 256)
    device: DeviceChoice = "auto"
    device_count: int = setting(1, 1, 64)  # of each learner
    precision: PrecisionChoice = "auto"
    threads: int | None = setting(None, 1, 1024)
    log_seconds: float = setting(5.0, 0, 1e9)

    def __post_init__(self) -> None:
        if self.device == "tpu" and self.count > 1:
            raise InputError(
                f"learner.device=tpu is the TPU of one host, so learner.count must be 1, not "
                f"{self.count}. learner.device_count sets how many of its cores learn"
            )


@dataclasses.dataclass(frozen=True)
class ActorsConfig:
    count: int | None = setting(None, 1, 1024)
    threads: int | None = setting(None, 1, 1024)
    device: Literal["cpu", "gpu"] = "cpu"
    inference: Literal["auto", "local", "central"] = "auto"
    inference_workers: int | None = setting(None, 0, 256)  # with 0, the chief learner does it


@dataclasses.dataclass(frozen=True)
class EvaluatorConfig:
    every_frames: int | None = setting(None, 1)
    episodes: int = setting(8, 1, 100_000)
    device: Literal["cpu", "gpu"] = "cpu"


@dataclasses.dataclass(frozen=True)
class LauncherConfig:
    name: Literal["local", "inline", "ray", "slurm", "ssh", "vertex"] = "local"
    hang_seconds: float = setting(60.0, 1, 1e9)
    compile_seconds: float = setting(600.0, 1, 1e9)
    max_restarts: int = setting(3, 0)
    trusted_network: bool = False  # allows servers that cannot authenticate


@dataclasses.dataclass(frozen=True)
class TablesConfig:
    engine: Engine = "native"


@dataclasses.dataclass(frozen=True)
class TrackerConfig:
    name: Literal["wandb", "mlflow"] | None = None
    project: str | None = None
    group: str | None = None
    video_every_frames: int | None = setting(None, 1)
    wait_seconds: float = setting(30.0, 0, 1e6)


@dataclasses.dataclass(frozen=True)
class DatasetConfig:
    path: str | None = None
    epochs: int | None = setting(None, 1, 10**6)

    def __post_init__(self) -> None:
        if self.epochs and not self.path:
            raise InputError("dataset.epochs needs --dataset. For PPO's passes, see agent.epochs")


@dataclasses.dataclass(frozen=True)
class RunConfig:
    agent: AgentConfig
    env: EnvConfig
    learner: LearnerConfig
    actors: ActorsConfig
    evaluator: EvaluatorConfig
    checkpoint: CheckpointConfig
    launcher: LauncherConfig
    tables: TablesConfig
    dataset: DatasetConfig
    tracker: TrackerConfig
    preset: str = "fast"
    seed: int = setting(1, 0)
    frames: int = setting(2_000_000, 1, 10**13 - 1)
    stop_at_score: float | None = None
    init_from: str | None = None
    init_parts: Literal["all", "torso"] = "all"
    hooks: tuple[str, ...] = ()
    # By the name of an agent's setting, which `agent` has at its first value.
    schedules: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.init_parts != "all" and not self.init_from:
            raise InputError(f"--init_parts={self.init_parts} needs --init_from")
        if len(set(self.hooks)) < len(self.hooks):
            raise InputError(f"hooks gives {max(self.hooks, key=self.hooks.count)} twice")
        slots = self.agent.experience.slots
        if self.actors.count and self.actors.count > slots:
            raise InputError(
                f"{self.actors.count} actors cannot share {slots} environments; "
                "lower --actors or raise agent.envs"
            )
        if (self.actors.inference_workers or 0) > slots:
            raise InputError(
                f"{self.actors.inference_workers} inference workers cannot share {slots} "
                "environments; lower actors.inference_workers or raise agent.envs"
            )
        if self.dataset.path and self.actors.inference == "central":
            raise InputError(
                "--dataset plays no environments, so actors.inference cannot be central"
            )
        self.agent.experience.check_split(self.learner.count, self.learner.device_count)
        if self.dataset.path and not isinstance(self.agent.experience, Windows):
            raise InputError(
                f"{self.agent.name} learns only from its own play. --dataset is for agents with a "
                "replay buffer, such as bc, dqn and sac"
            )
        if self.dataset.path and self.stop_at_score is not None:
            raise InputError("--stop_at_score counts training games, and --dataset plays none")

    @property
    def plays_on_gpu(self) -> bool:
        return "gpu" in (self.actors.device, self.evaluator.device)

    def flat(self) -> dict[str, Any]:
        """Gives every setting by the key that `--set` takes."""
        values = flatten(dataclasses.asdict(self) | {"schedules": {}})
        return values | {f"agent.{name}": text for name, text in self.schedules.items()}
