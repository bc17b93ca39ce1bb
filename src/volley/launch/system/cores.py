"""How many cores this process may use, and how the roles share them."""

import dataclasses
import math
import os
from pathlib import Path

from volley.common import linux

CORES_VARIABLE = "VOLLEY_CORES"  # how a sweep gives a run its share

_MAX_LEARNER_THREADS = 16  # convolutions this small gain nothing from more
# An actor's emulators run in parallel, and one large inference call is cheaper than two small.
_CORES_PER_ACTOR = 2
_MIN_SLOTS = 4  # for each actor


@dataclasses.dataclass(frozen=True)
class Placement:
    actors: int
    actor_threads: int
    learner_threads: int

    def slots_of(self, actor: int, slots: int) -> range:
        return range(slots * actor // self.actors, slots * (actor + 1) // self.actors)


def place(
    cores: int,
    slots: int,
    *,
    learner_has_gpu: bool,
    actors: int | None = None,
    actor_threads: int | None = None,
    learner_threads: int | None = None,
) -> Placement:
    """Fills in what the user left open.

    The budgets overlap on purpose: whichever side is the heavier takes the cores that the other
    leaves while it waits.
    """
    actor_cores = max(cores - 1, 1) if learner_has_gpu else cores
    actors = actors or max(min(actor_cores // _CORES_PER_ACTOR, slots // _MIN_SLOTS), 1)
    return Placement(
        actors=actors,
        actor_threads=actor_threads or max(min(actor_cores, slots) // actors, 1),
        learner_threads=learner_threads
        or min(cores, 2 if learner_has_gpu else _MAX_LEARNER_THREADS),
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
