"""What a cluster file says: the roles, where they run, and each launcher's own settings."""

import dataclasses
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from volley.common import buckets
from volley.common.errors import InputError
from volley.common.settings import setting

KINDS = ("learner", "actor", "evaluator", "tensorboard")
DEFAULT_PORT = 7400

_HOST = r"[A-Za-z0-9_][\w.-]{0,252}"
_WORD = r"\w[\w.,:+-]*"
_MAX_LABELS = 62  # of a job's 64


def check_form(key: str, values: Iterable[str | None], pattern: str, form: str) -> None:
    for value in values:
        if value is not None and not re.fullmatch(pattern, value, re.ASCII):
            raise InputError(f"{key} must be {form}, not {value!r}")


def _check_command(key: str, text: str | None) -> None:
    try:
        words = shlex.split(text or "")
    except ValueError as error:
        raise InputError(f"{key} is no command line: {error}") from error
    for word in words:
        if word.startswith(("~", "$")):
            raise InputError(
                f"{key} is not read by a shell, so {word} would not be expanded. Write the path "
                "out, or put its folder on PATH in a `setup` line"
            )


def _check_environment(env: Mapping[str, str]) -> None:
    check_form("env", env, r"[A-Za-z_]\w*", "named by letters, digits and underscores")


@dataclasses.dataclass(frozen=True)
class Group:
    """The roles of one kind."""

    count: int | None = setting(None, 1, 1024)
    hosts: tuple[str, ...] = ()
    per_host: int | None = setting(None, 1, 1024)
    cpus: int | None = setting(None, 1, 4096)
    memory_gib: float | None = setting(None, 0.1, 1e5)
    accelerator: str | None = None
    accelerator_count: int = setting(1, 1, 64)
    machine_type: str | None = None
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_form("hosts", self.hosts, rf"(\w[\w.-]*@)?{_HOST}", "names or IPv4 addresses")
        check_form("accelerator", [self.accelerator], _WORD, "gpu, tpu or the name of a type")
        check_form("machine_type", [self.machine_type], _WORD, "one word")
        _check_environment(self.env)
        if self.accelerator_count > 1 and not self.accelerator:
            raise InputError("accelerator_count needs an accelerator")

    @property
    def size(self) -> int:
        return self.count or (len(self.hosts) or 1) * (self.per_host or 1)

    @property
    def device(self) -> str | None:
        if not self.accelerator:
            return None
        return "tpu" if self.accelerator.lower().startswith("tpu") else "gpu"

    def host_of(self, index: int) -> str:
        return self.hosts[index % len(self.hosts)]

    def cores_of(self, host_cores: int) -> int:
        """Gives one role's share of a host."""
        sharing = math.ceil(self.size / len(self.hosts)) if self.hosts else self.per_host or 1
        return min(self.cpus or max(host_cores // sharing, 1), host_cores)


@dataclasses.dataclass(frozen=True)
class SshSettings:
    user: str | None = None
    port: int | None = setting(None, 1, 65_535)
    identity_file: str | None = None
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_form("user", [self.user], r"\w[\w.@-]*", "a user's name")
        check_form("options", self.options, r"\w+[= ].+", "such as ProxyJump=gateway")


@dataclasses.dataclass(frozen=True)
class RaySettings:
    address: str | None = None


@dataclasses.dataclass(frozen=True)
class SlurmSettings:
    nodes: int = setting(1, 1, 1024)
    account: str | None = None
    partition: str | None = None
    actor_partition: str | None = None
    qos: str | None = None
    time: str | None = None
    warning_seconds: int = setting(120, 15, 65_535)
    options: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    wrapper: str | None = None

    def __post_init__(self) -> None:
        for name in ("account", "partition", "actor_partition", "qos"):
            check_form(name, [getattr(self, name)], _WORD, "one word")
        check_form("options", self.options, r"--?\w.*", "flags of sbatch, such as --constraint=ib")
        _check_command("wrapper", self.wrapper)
        times = r"(\d{1,4}-)?\d{1,7}(:\d{1,2}){0,2}"
        check_form("time", [self.time], times, "such as 90, 12:00:00 or 2-00:00:00")
        # Slurm may warn up to a minute early.
        if self.time and self.seconds < self.warning_seconds + 120:
            raise InputError(
                f"time ({self.time}, which is {self.seconds} s) leaves no time to train before "
                f"warning_seconds ({self.warning_seconds})"
            )

    @property
    def seconds(self) -> int:
        days, _, clock = (self.time or "0").rpartition("-")
        parts = [int(part) for part in clock.split(":")]
        units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        return int(days or 0) * 86_400 + sum(p * u for p, u in zip(parts, units, strict=False))


@dataclasses.dataclass(frozen=True)
class VertexSettings:
    project: str | None = None
    region: str | None = None
    job_dir: str | None = None
    image: str | None = None
    service_account: str | None = None
    network: str | None = None
    spot: bool = False
    timeout_hours: float = setting(168.0, 0.01, 1e5)
    arrival_seconds: float = setting(1800.0, 1, 1e9)  # machines come, and come back, one by one
    boot_disk_gb: int = setting(100, 100, 64_000)
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        project = r"([a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]|\d+"
        check_form("project", [self.project], project, "a project's id or number")
        check_form("region", [self.region], r"[a-z]+-[a-z]+\d+", "such as us-central1")
        check_form("job_dir", [self.job_dir], r"gs://.+", "gs://BUCKET/FOLDER")
        try:
            buckets.mount_path(self.job_dir or "")
        except InputError as error:
            raise InputError(f"job_dir: {error}") from error
        check_form("image", [self.image], r"[a-z0-9][\w./:@-]*", "the address of a container image")
        check_form("service_account", [self.service_account], r"[\w.-]+@[\w.-]+", "an address")
        network = r"projects/\d+/global/networks/[a-z][a-z0-9-]*"
        check_form("network", [self.network], network, "projects/NUMBER/global/networks/NAME")
        form = "up to 63 lower-case letters, digits, _ and -"
        check_form("labels", self.labels, r"[a-z][a-z0-9_-]{0,62}", f"{form}, a letter first")
        check_form("labels", self.labels.values(), r"[a-z0-9_-]{0,63}", form)
        if len(self.labels) > _MAX_LABELS:
            raise InputError(f"labels may hold {_MAX_LABELS} entries, not {len(self.labels)}")


@dataclasses.dataclass(frozen=True)
class Cluster:
    learner: Group = dataclasses.field(default_factory=Group)
    actor: Group = dataclasses.field(default_factory=Group)
    evaluator: Group | None = None
    tensorboard: Group | None = None
    address: str | None = None  # by which the others reach the chief
    port: int | None = setting(None, 1, 65_535)
    interface: str | None = None
    tensorboard_port: int = setting(6006, 1, 65_535)
    wait_seconds: float = setting(600.0, 1, 1e9)
    command: str | None = None
    env: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ssh: SshSettings = dataclasses.field(default_factory=SshSettings)
    ray: RaySettings = dataclasses.field(default_factory=RaySettings)
    slurm: SlurmSettings = dataclasses.field(default_factory=SlurmSettings)
    vertex: VertexSettings = dataclasses.field(default_factory=VertexSettings)

    def __post_init__(self) -> None:
        check_form("address", [self.address], _HOST, "a name or an IPv4 address")
        check_form("interface", [self.interface], r"\w[\w.-]{0,14}", "a name such as eth0")
        _check_command("command", self.command)
        _check_environment(self.env)
        for kind, group in self.groups.items():
            if kind in ("evaluator", "tensorboard") and group.size > 1:
                raise InputError(f"a run has at most one {kind}, not {group.size}")
            if len(group.hosts) > group.size:
                raise InputError(
                    f"{kind}.hosts names {len(group.hosts)} hosts for a count of {group.size}"
                )
            if kind != "learner" and (group.device == "tpu" or group.accelerator_count > 1):
                raise InputError(f"each {kind} can use one GPU at most, and no TPU")

    @property
    def groups(self) -> dict[str, Group]:
        return {kind: group for kind in KINDS if (group := getattr(self, kind))}

    @property
    def roles(self) -> list[tuple[str, int]]:
        """Gives each role's kind and index, the chief first."""
        return [(kind, i) for kind, group in self.groups.items() for i in range(group.size)]

    @property
    def chief_address(self) -> str:
        if not (self.address or self.learner.hosts):
            raise InputError("the cluster file must give learner.hosts, or the chief's `address`")
        return self.address or self.learner.hosts[0].rpartition("@")[2]

    def env_of(self, kind: str) -> dict[str, str]:
        return {**self.env, **self.groups[kind].env}

    def with_group(self, kind: str, **changes: Any) -> "Cluster":
        changed: Any = dataclasses.replace(self.groups[kind], **changes)
        return dataclasses.replace(self, **{kind: changed})

    def with_count(self, kind: str, count: int) -> "Cluster":
        return self.with_group(kind, count=count, hosts=self.groups[kind].hosts[:count])

    def settings(self) -> dict[str, Any]:
        """Gives the run's settings that follow from the cluster."""
        implied: dict[str, Any] = {
            "learner.count": self.learner.size,
            "actors.count": self.actor.size,
        }
        if self.learner.device:
            implied["learner.device"] = self.learner.device
            implied["learner.device_count"] = self.learner.accelerator_count
        if self.actor.device:
            implied["actors.device"] = self.actor.device
        if self.evaluator and self.evaluator.device:
            implied["evaluator.device"] = self.evaluator.device
        return implied
