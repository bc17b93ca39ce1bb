"""`volley job`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from volley.common import extras
from volley.common.errors import InputError, unknown
from volley.launch.cli import flags

COMMAND = flags.Command(
    "job",
    "Show or cancel a job on Vertex AI, by the name that its launch printed.",
    {"json": "print the job as the service gives it, on one line"},
    operand="show|cancel NAME...",
)

_ACTIONS = ("show", "cancel")
_NAME = re.compile(r"projects/([\w.:-]+)/locations/([a-z0-9-]+)/customJobs/(\d+)", re.ASCII)


def run(parsed: flags.Parsed) -> None:
    action, *names = parsed["operand"]
    if action not in _ACTIONS:
        raise unknown("action", action, _ACTIONS)
    matches = list(map(_parse_name, names or [""]))
    extras.require("vertex", "volley job")
    from volley.launch.launchers.vertex.service import JobService, state_of

    for match in matches:
        project, region, number = match.groups()
        service = JobService(region)
        job = service.get(match[0]) if action == "show" else service.cancel(match[0])
        logs = f"gcloud ai custom-jobs stream-logs {number} --project={project} --region={region}"
        lines = [f"{job['displayName']}: {state_of(job).lower().replace('_', ' ')}"]
        lines += [f"  {label:<9} {value}" for label, value in [*_facts(job), ("logs", logs)]]
        print(json.dumps(job) if parsed["json"] else "\n".join(lines))


def _parse_name(name: str) -> re.Match:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(
            f"a job's name is projects/PROJECT/locations/REGION/customJobs/NUMBER, not {name!r}"
        )
    return match


def _facts(job: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    spec = job.get("jobSpec", {})
    facts = {
        "error": job.get("error", {}).get("message"),
        "run": spec.get("baseOutputDirectory", {}).get("outputUriPrefix"),
        "created": job.get("createTime"),
        "started": job.get("startTime"),
        "ended": job.get("endTime"),
    }
    yield from ((label, value) for label, value in facts.items() if value)
    for number, pool in enumerate(spec.get("workerPoolSpecs", [])):
        if machine := pool.get("machineSpec"):
            text = f"{pool.get('replicaCount', 0)} x {machine.get('machineType')}"
            if "acceleratorType" in machine:
                text += f" with {machine.get('acceleratorCount', 0)} {machine['acceleratorType']}"
            yield f"pool {number}", text
