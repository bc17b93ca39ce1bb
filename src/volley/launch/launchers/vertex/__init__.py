"""`--launcher=vertex`. Each container imports this package too, and needs no TensorFlow for it."""

import json
import shlex
from typing import TYPE_CHECKING

from volley.common import buckets
from volley.launch.launchers.vertex import custom_job
from volley.launch.system.display import say

if TYPE_CHECKING:
    from volley.launch.launchers.plan import Plan


def launch(plan: "Plan") -> None:
    config = plan.config
    job = custom_job.build(
        plan.launch_spec, init_from=config.init_from, dataset=config.dataset.path
    )
    if plan.is_dry_run:
        say(json.dumps(job, indent=2))
        return
    from volley.launch.launchers.vertex.service import JobService

    settings = plan.cluster.vertex
    assert settings.region
    name = JobService(settings.region).submit(job, settings.project)
    run = buckets.url(plan.directory)
    say(
        f"Submitted a job that will write to {run}\n"
        f"Follow it: volley job show {name}\n"
        f"Stop it:   volley job cancel {name}\n"
        f"Resume it: the same command, with {shlex.quote(f'--run_dir={run}')}"
    )
