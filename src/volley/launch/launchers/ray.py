"""`--launcher=ray`."""

import collections
import dataclasses
import functools
import math
import shlex
import socket
import time
from collections.abc import Collection
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from volley.common.errors import InputError, RunError
from volley.launch.config.cluster import Group
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.ray_command import RayCommand, create_actor
from volley.launch.launchers.role_command import role_command, start_role
from volley.launch.launchers.role_manager import RoleManager
from volley.launch.roles.role import CHIEF, Role
from volley.launch.system import ray_session, signals
from volley.launch.system.display import say

_TYPE_PREFIX = "accelerator_type:"
# Later chips show as one device, even those that have two cores.
_TPU_DEVICES_PER_CHIP = {"TPU-V2": 2, "TPU-V3": 2}
_TPU_CHIP_COUNTS = (1, 2, 4, 8)  # Ray grants no others
_USUAL_TPU_HOST_CHIPS = 4


def launch(plan: Plan) -> None:
    if plan.is_dry_run:
        where = plan.cluster.ray.address or "an instance of its own"
        say(f"# A Ray actor runs each of these, on {where}")
        for role in plan.roles:
            command = shlex.join(role_command(plan.cluster, role.kind, role.index))
            say(f"{command}  # {_resources(plan, role) or 'a share of a CPU'}")
        return
    with ray_session.connect(plan.cluster.ray.address):
        RoleManager(plan, _Placer(plan).start).run()


def _resources(plan: Plan, role: Role, offered: Collection[str] = ()) -> dict[str, float]:
    """Gives what the cluster file asks for, by Ray's names."""
    group = plan.cluster.groups[role.kind]
    resources = {"CPU": group.cpus or 0, "memory": round((group.memory_gib or 0) * 2**30)}
    if group.device == "gpu":
        resources["GPU"] = group.accelerator_count
    elif group.device == "tpu":
        resources["TPU"] = _tpu_chips(group, offered)
    # Ray's way to ask for a node that has something is to ask for a tiny amount of it.
    labels = [f"node:{_address(group.host_of(role.index))}"] if group.hosts else []
    if group.accelerator and group.accelerator.lower() != group.device:
        labels.append(_TYPE_PREFIX + group.accelerator)
    return {name: n for name, n in resources.items() if n} | dict.fromkeys(labels, 0.001)


def _tpu_chips(group: Group, offered: Collection[str]) -> int:
    """The cluster file counts TensorFlow's devices, and Ray counts chips."""
    named = (group.accelerator or "").upper()
    labels = [name for name in offered if name.startswith(f"{_TYPE_PREFIX}TPU")]
    types = [label.removeprefix(_TYPE_PREFIX) for label in labels] if named == "TPU" else [named]
    if types:
        per_chip = min(_TPU_DEVICES_PER_CHIP.get(name, 1) for name in types)
        chips = math.ceil(group.accelerator_count / per_chip)
    else:  # an autoscaler has yet to bring a TPU
        chips = min(group.accelerator_count, _USUAL_TPU_HOST_CHIPS)
    if group.accelerator_count > _TPU_CHIP_COUNTS[-1]:
        raise InputError(
            f"a learner uses the TPU of one host, which has {_TPU_CHIP_COUNTS[-1]} devices at "
            f"most, not {group.accelerator_count}"
        )
    return next(count for count in _TPU_CHIP_COUNTS if count >= chips)


def _address(host: str) -> str:
    try:
        return socket.gethostbyname(host.rpartition("@")[2])
    except (OSError, UnicodeError):
        return host


class _Placer:
    """Starts each role's command in a Ray actor that has the role's resources."""

    def __init__(self, plan: Plan) -> None:
        nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        per_host = plan.cluster.actor.per_host or math.ceil(plan.cluster.actor.size / (nodes or 1))
        cluster = plan.cluster.with_group("actor", per_host=per_host)
        self._plan = plan.on(cluster)
        self._has_address = cluster.address is not None
        self._offered = offered = ray.cluster_resources()
        asked: collections.Counter[str] = collections.Counter()
        for role in plan.roles:
            asked.update(_resources(plan, role, offered))
        # Roles that name no CPUs share what the others leave, so that all of them find room.
        spare = max(offered.get("CPU", 0) - asked["CPU"], 0)
        self._cpu_share = min(math.floor(50 * spare / len(plan.roles)) / 100, 1)
        missing = [
            f"{amount:g} {name} (it has {offered.get(name, 0):g})"
            for name, amount in asked.items()
            if amount > offered.get(name, 0)
        ]
        if missing and cluster.ray.address is None:
            raise InputError(f"the roles ask this machine for {', '.join(missing)}")
        if missing:  # an autoscaler may yet bring them
            say(f"Waiting for the Ray cluster to offer {', '.join(missing)}.")

    def start(self, role: Role) -> RayCommand:
        actor = create_actor(**self._options(role))
        if role == CHIEF:
            address = self._await_chief(actor.address.remote(self._plan.cluster.interface))
            if not self._has_address:
                self._plan = self._plan.on(dataclasses.replace(self._plan.cluster, address=address))
        cluster, text = self._plan.cluster, self._plan.launch_spec_text(role)
        start = functools.partial(start_role, cluster, role.kind, role.index, text)
        return RayCommand(actor, start)

    def _options(self, role: Role) -> dict[str, Any]:
        resources = _resources(self._plan, role, self._offered)
        strategy: Any = "SPREAD"
        if role in (CHIEF, Role("tensorboard")):  # they need the run directory
            here = ray.get_runtime_context().get_node_id()
            strategy = NodeAffinitySchedulingStrategy(here, soft=True)
        return {
            "num_cpus": resources.pop("CPU", self._cpu_share),
            "num_gpus": resources.pop("GPU", 0),
            "memory": resources.pop("memory", None),
            "resources": resources,
            "scheduling_strategy": strategy,
        }

    def _await_chief(self, address: Any) -> str:
        seconds = self._plan.cluster.wait_seconds
        deadline = time.monotonic() + seconds
        while not ray.wait([address], timeout=0.2)[0]:
            if signals.received():
                raise KeyboardInterrupt
            if time.monotonic() > deadline:
                raise RunError(
                    f"Ray found no room for the chief learner within {seconds:g} s (wait_seconds). "
                    f"It asks for {_resources(self._plan, CHIEF, self._offered)}, and free are "
                    f"{ray.available_resources()}"
                )
        try:
            return ray.get(address)
        except ray.exceptions.RayError as error:
            raise RunError(f"Ray could not start the chief learner: {error}") from error
