"""How many cores this process may use, and how the roles share them."""

import bisect
import dataclasses
import math
import os
from pathlib import Path

from volley.common import linux

CORES_VARIABLE = "VOLLEY_CORES"  # how a sweep gives a run its share
GROUPS_PER_WORKER = 2  # the environments of one step while the network runs for the other

_MAX_LEARNER_THREADS = 16  # convolutions this small gain nothing from more
# An actor's emulators run in parallel, and one large inference call is cheaper than two small.
_CORES_PER_ACTOR = 2
_MIN_SLOTS = 4  # for each actor


@dataclasses.dataclass(frozen=True)
class Placement:
    actors: int
    actor_threads: int
    learner_threads: int
    # None if each actor runs the network itself. With 0, the chief learner's process does.
    inference_workers: int | None = None

    @property
    def is_central(self) -> bool:
        return self.inference_workers is not None

    def slots_of(self, actor: int, slots: int) -> range:
        return _part(actor, self.actors, slots)

    def inference_groups(self, slots: int) -> list["InferenceGroup"]:
        """A worker's groups take its slots in turn, so that most actors have some in each."""
        workers = max(self.inference_workers or 0, self.is_central)
        actors = [actor for actor in range(self.actors) for _ in self.slots_of(actor, slots)]
        return [
            InferenceGroup(worker, own, [actors[slot] for slot in own])
            for worker in range(workers)
            for first in range(GROUPS_PER_WORKER)
            if (own := _part(worker, workers, slots)[first::GROUPS_PER_WORKER])
        ]


@dataclasses.dataclass(frozen=True)
class InferenceGroup:
    """Slots whose actions are chosen in one batch."""

    worker: int
    slots: range
    actors: list[int]  # who plays each slot

    @property
    def rows_by_actor(self) -> dict[int, slice]:
        return {
            actor: slice(bisect.bisect_left(self.actors, actor), bisect.bisect(self.actors, actor))
            for actor in dict.fromkeys(self.actors)
        }


def _part(index: int, parts: int, slots: int) -> range:
    return range(slots * index // parts, slots * (index + 1) // parts)


def place(
    cores: int,
    slots: int,
    *,
    learner_has_gpu: bool,
    actors: int | None = None,
    actor_threads: int | None = None,
    learner_threads: int | None = None,
    inference_workers: int | None = None,
) -> Placement:
    """Fills in what the user left open.

    The budgets overlap on purpose: whichever side is the heavier takes the cores that the other
    leaves while it waits.
    """
    actor_cores = max(cores - 1, 1) if learner_has_gpu else cores
    if inference_workers is None:
        actors = actors or max(min(actor_cores // _CORES_PER_ACTOR, slots // _MIN_SLOTS), 1)
    else:
        actors = actors or min(actor_cores, slots)
    return Placement(
        actors=actors,
        actor_threads=actor_threads or max(min(actor_cores, slots) // actors, 1),
        learner_threads=learner_threads
        or min(cores, 2 if learner_has_gpu else _MAX_LEARNER_THREADS),
        inference_workers=inference_workers,
    )


def allowed_cores(root: Path = Path("/")) -> int:
    """Follows `taskset`, a container's quota and Slurm's grant, not the host's count."""
    quotas = linux.cgroup_limits(
        root, "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]
    )
    limits = [len(linux.cpu_affinity()), *(math.ceil(pair[0] / pair[-1]) for pair in quotas)]
    for name in ("SLURM_CPUS_PER_TASK", CORES_VARIABLE):
        if os.environ.get(name, "").isdecimal():
            limits.append(int(os.environ[name]))
    return max(min(limits), 1)


def keep_to_one() -> None:
    """Keeps this process, and the threads that it starts from now on, to a single core."""
    linux.set_cpu_affinity(linux.cpu_affinity()[-1:])
