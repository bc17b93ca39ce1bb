"""A run as a CustomJob, in the JSON form of Vertex AI's API."""

import dataclasses
import hashlib
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from volley.common import buckets, run_files
from volley.common.errors import InputError
from volley.launch.launchers.vertex import machines, pools
from volley.launch.supervisor.launch_spec import LaunchSpec

RUN_LABEL, LAUNCH_LABEL = "volley_run", "volley_launch"

_MAX_NAME_CHARACTERS = 128
# The service repeats the spec in CLUSTER_SPEC, beside each replica's name, and Linux starts no
# program with a variable of more than 128 KiB.
_MAX_SPEC_BYTES = 120_000
_REPLICA_NAME_BYTES = 50


def build(launch_spec: LaunchSpec, **sources: str | None) -> dict[str, Any]:
    settings, directory = launch_spec.cluster.vertex, Path(launch_spec.run_dir or "")
    for name in ("region", "image"):
        if not getattr(settings, name):
            raise InputError(f"--launcher=vertex needs vertex.{name} in the cluster file")
    if not buckets.holds(directory.parent):
        raise InputError(
            "a job's disks vanish with it, so --launcher=vertex needs "
            "--run_dir=gs://BUCKET/FOLDER, or vertex.job_dir in the cluster file"
        )
    for flag, source in sources.items():
        if source and not buckets.holds(Path(source)):
            raise InputError(f"a job cannot see {source}. Give --{flag}=gs://BUCKET/FOLDER")
    # An address's hash fits a label, and lets the launcher find the run's other jobs.
    run = "r" + hashlib.sha256(buckets.url(directory).encode()).hexdigest()[:32]
    return {
        "displayName": f"volley-{directory.name}"[:_MAX_NAME_CHARACTERS],
        "labels": {**settings.labels, RUN_LABEL: run, LAUNCH_LABEL: launch_spec.launch_id},
        "jobSpec": _job_spec(launch_spec),
    }


def _job_spec(launch_spec: LaunchSpec) -> dict[str, Any]:
    # A CustomJob has no field for secrets, and whoever may view it reads its arguments and `env`.
    key_file = Path(launch_spec.run_dir or "") / run_files.key(launch_spec.launch_id)
    cluster = pools.checked(launch_spec.cluster)
    launch_spec = dataclasses.replace(launch_spec, cluster=cluster, key_file=str(key_file))
    settings = launch_spec.cluster.vertex
    primary, *others = pools.pools(launch_spec.cluster)
    pool_specs = [_pool_spec(primary, launch_spec)]
    pool_specs += [_pool_spec(pool, launch_spec.for_others()) for pool in others]
    spec = {
        "workerPoolSpecs": pool_specs,
        "baseOutputDirectory": {"outputUriPrefix": buckets.url(Path(launch_spec.run_dir or ""))},
        "scheduling": {
            "timeout": f"{round(settings.timeout_hours * 3600)}s",
            "strategy": "SPOT" if settings.spot else "STANDARD",
        },
        **({"serviceAccount": settings.service_account} if settings.service_account else {}),
        **({"network": settings.network} if settings.network else {}),
    }
    size_bytes = len(json.dumps(spec)) + _REPLICA_NAME_BYTES * sum(len(p.replicas) for p in others)
    if size_bytes > _MAX_SPEC_BYTES:
        raise InputError(
            f"the job's description takes {size_bytes:,} bytes, and {_MAX_SPEC_BYTES:,} fit. "
            "Install large plug-ins in the image, and here"
        )
    return spec


def _pool_spec(pool: pools.Pool, launch_spec: LaunchSpec) -> dict[str, Any]:
    cluster, group = launch_spec.cluster, launch_spec.cluster.groups[pool.kind]
    machine = machines.machine_spec(pool.kind, group)
    # No refusal, since the image may hold another build.
    if machines.BLACKWELL.fullmatch(machine.get("acceleratorType", "")):
        print(
            f"Warning: {group.machine_type} has Blackwell GPUs, on which the TensorFlow of "
            "Volley's Dockerfile is expected to fail. The image needs a build for CUDA 12.8.",
            file=sys.stderr,
        )
    return {
        "machineSpec": machine,
        "replicaCount": str(len(pool.replicas)),
        "diskSpec": machines.disk_spec(group, cluster.vertex.boot_disk_gb),
        "containerSpec": {
            "imageUri": cluster.vertex.image,
            "command": shlex.split(cluster.command or "volley"),
            "args": ["role", "replica", f"--launch_spec={launch_spec.to_text()}"],
        },
    }
