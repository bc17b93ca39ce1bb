"""What all roles of a run are told, and the agent that each builds from it."""

import dataclasses
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from volley.agents import agent_class
from volley.common import seeds
from volley.common.linux import has_nvidia_driver
from volley.envs.base import EnvSpec
from volley.launch.config.resolve import resolve
from volley.launch.config.run_config import RunConfig
from volley.launch.config.schedules import Schedule
from volley.launch.roles.central_actor import CentralActor
from volley.launch.rundir.run_directory import FORMAT
from volley.launch.system import cores
from volley.launch.system.cores import InferenceGroup, Placement
from volley.rl.acting.central.env_server import Share
from volley.rl.core.agent import DEFAULT_COMPUTE, Agent, Compute
from volley.rl.core.scheduled import ScheduledSettings
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.networks.layers import seeded

_ACTORS_PER_CORE = 2  # with more, one batch costs less than each actor's own call of the network


@dataclasses.dataclass(frozen=True)
class Job:
    config: RunConfig
    spec: EnvSpec
    placement: Placement
    directory: Path  # on the chief learner's host, which others need not share
    control: Endpoint  # the chief learner's
    replays: tuple[Endpoint, ...]  # each learner's shard
    collectives: tuple[Endpoint, ...]  # where each learner meets the others
    started_at: float  # on the monotonic clock: where this start's share of the wall time begins
    generation: int = 0
    tensorboard: tuple[str, int] | None = None  # the address and port that it listens on
    inference: tuple[Endpoint, ...] = ()  # each inference group's, on the chief learner's host

    @property
    def inference_groups(self) -> list[InferenceGroup]:
        return self.placement.inference_groups(self.config.agent.experience.slots)

    def central_actor(self, index: int) -> CentralActor:
        """Gives the little that an actor needs under central inference."""
        shares = [
            Share(endpoint, len(group.slots), rows.start, rows.stop)
            for group, endpoint in zip(self.inference_groups, self.inference, strict=True)
            if (rows := group.rows_by_actor.get(index))
        ]
        return CentralActor(index, self.config.env, self.spec, shares, self.placement.actor_threads)

    def to_json(self) -> dict[str, Any]:
        """Gives what holds on any host."""
        return {
            "config": {
                "format": FORMAT,
                **self.config.flat(),
                "actors.count": self.placement.actors,
            },
            "spec": self.spec.to_json(),
            "directory": str(self.directory),
            "control": vars(self.control),
            "replays": list(map(vars, self.replays)),
            "collectives": list(map(vars, self.collectives)),
            "generation": self.generation,
            "inference": list(map(vars, self.inference)),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], own_cores: int) -> "Job":
        config = resolve(data["config"])
        return cls(
            config,
            EnvSpec.from_json(data["spec"]),
            place_apart(config, own_cores),
            Path(data["directory"]),
            Endpoint(**data["control"]),
            tuple(Endpoint(**endpoint) for endpoint in data["replays"]),
            tuple(Endpoint(**endpoint) for endpoint in data["collectives"]),
            time.monotonic(),
            data["generation"],
            inference=tuple(Endpoint(**endpoint) for endpoint in data["inference"]),
        )


def inference_workers(config: RunConfig, shared_cores: int | None, has_gpu: bool) -> int | None:
    """Gives None for local inference. `shared_cores` is None if actors may have other hosts."""
    actors = config.actors
    if actors.inference == "auto" and actors.inference_workers is None:
        is_crowded = shared_cores and (actors.count or 0) > _ACTORS_PER_CORE * shared_cores
        # Actors that were given GPUs of their own keep them.
        if not (is_crowded or (has_gpu and actors.device == "cpu")):
            return None
    if actors.inference == "local" or config.dataset.path:
        return None
    return int(not has_gpu) if actors.inference_workers is None else actors.inference_workers


def place_here(
    config: RunConfig, shared_cores: int, inference_workers: int | None = None
) -> Placement:
    """Places roles that all share this machine."""
    return cores.place(
        shared_cores,
        config.agent.experience.slots,
        learner_has_gpu=config.learner.device != "cpu" and has_nvidia_driver(),
        actors=config.actors.count,
        actor_threads=config.actors.threads,
        learner_threads=config.learner.threads,
        inference_workers=inference_workers,
    )


def place_apart(
    config: RunConfig, own_cores: int, inference_workers: int | None = None
) -> Placement:
    """Places a role that has these cores to itself."""
    placement = place_here(config, own_cores, inference_workers)
    slots = math.ceil(config.agent.experience.slots / placement.actors)
    threads = config.actors.threads or min(own_cores, slots)
    return dataclasses.replace(placement, actor_threads=threads)


def build_agent(
    config: RunConfig, spec: EnvSpec, compute: Compute = DEFAULT_COMPUTE, is_blank: bool = False
) -> Agent:
    """A blank agent is quicker to build, and of use only once it has been given weights."""
    section, texts = type(config.agent), config.schedules.items()
    scheduled = ScheduledSettings({k: Schedule(section, k, v, config.frames) for k, v in texts})
    seed = None if is_blank else seeds.derive(config.seed, seeds.Stream.WEIGHTS)
    with seeded(seed), scheduled.building(config.agent) as settings:
        agent = agent_class(config.agent.name)(settings, spec, compute)
    agent.scheduled_settings = scheduled
    return agent
