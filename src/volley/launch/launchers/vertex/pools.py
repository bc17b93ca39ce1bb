"""Which roles each of a job's machines runs. The launcher and the containers both use this."""

import dataclasses
from typing import NamedTuple

from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster

Roles = list[tuple[str, int]]


class Pool(NamedTuple):
    kind: str  # whose machine type it has
    replicas: list[Roles]


def pools(cluster: Cluster) -> list[Pool]:
    """Gives at most four: the chief, the other learners, the actors and the evaluator.

    Roles that name no machine type run beside the chief.
    """
    primary = Pool("learner", [[("learner", 0)]])
    found = [primary]
    for kind, group in cluster.groups.items():
        roles = [role for role in cluster.roles[1:] if role[0] == kind]
        if not group.machine_type:
            primary.replicas[0] += roles
        elif roles:
            each = group.per_host or 1
            found.append(Pool(kind, [roles[i : i + each] for i in range(0, len(roles), each)]))
    return found


def checked(cluster: Cluster) -> Cluster:
    """Refuses what the service cannot place, and fills in what follows from it."""
    learner, actor = cluster.learner, cluster.actor
    if not learner.machine_type:
        raise InputError("--launcher=vertex needs learner.machine_type, such as n1-standard-8")
    if (learner.per_host or 1) > 1:
        raise InputError("each learner takes a machine, so leave learner.per_host out")
    if cluster.tensorboard and cluster.tensorboard.machine_type:
        raise InputError("TensorBoard runs beside the chief, so leave tensorboard.machine_type out")
    for kind, group in cluster.groups.items():
        if group.hosts:
            raise InputError(f"Vertex AI chooses the machines, so leave {kind}.hosts out")
        if group.accelerator and not group.machine_type and learner.device != "gpu":
            raise InputError(f"{kind}.accelerator needs {kind}.machine_type, or a learner's GPU")
    if learner.device == "tpu" and len(pools(cluster)) > 1:
        raise InputError(
            "Vertex AI gives a job with a TPU one machine. Use one learner, and leave the other "
            "roles' machine_type out, so that they run beside it"
        )
    if not actor.machine_type:
        cluster = cluster.with_group("actor", count=actor.size, per_host=actor.size)
    wait_seconds = max(cluster.wait_seconds, cluster.vertex.arrival_seconds)
    return dataclasses.replace(cluster, wait_seconds=wait_seconds)
