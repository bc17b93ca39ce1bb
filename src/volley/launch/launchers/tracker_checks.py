"""What a launch can tell about a tracker that will run on the chief learner's host."""

import os
import sys

from volley.common import extras
from volley.launch.config.cluster import Cluster


def check(tracker: str | None, launcher: str, cluster: Cluster) -> None:
    if not tracker:
        return
    is_elsewhere = {"ray": cluster.ray.address, "ssh": cluster.learner.hosts, "vertex": True}
    if is_elsewhere.get(launcher):
        _warn_of_variables(f"{tracker.upper()}_", cluster)
    elif not (cluster.command or cluster.slurm.wrapper):  # so it runs in this very Python
        extras.require(tracker, f"--tracker={tracker}")


def _warn_of_variables(prefix: str, cluster: Cluster) -> None:
    """They are not sent, since they may be secrets, or name what only this machine has."""
    passed = cluster.env_of("learner")
    if names := [
        n for n, v in os.environ.items() if v and n.startswith(prefix) and n not in passed
    ]:
        print(
            f"Warning: the tracker runs on the chief learner's host, which does not get this "
            f"machine's {', '.join(sorted(names))}. Set what it needs there, or under `env` in the "
            "cluster file if it is no secret.",
            file=sys.stderr,
        )
