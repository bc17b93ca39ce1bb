"""The command line that starts a role."""

import shlex
import sys
from pathlib import Path

from volley.launch.config.cluster import Cluster
from volley.launch.launchers.command import Command, PipedCommand
from volley.launch.system import subcommand


def start_role(cluster: Cluster, kind: str, index: int, launch_spec_text: str) -> Command:
    """Starts it on this host."""
    return PipedCommand(role_command(cluster, kind, index), launch_spec_text)


def role_command(
    cluster: Cluster, kind: str, index: int, launch_spec: str | None = "-"
) -> list[str]:
    command = [*volley_command(cluster, kind), "role", kind, f"--index={index}"]
    return [*command, f"--launch_spec={launch_spec}"] if launch_spec else command


def volley_command(cluster: Cluster, kind: str) -> list[str]:
    """Unless the cluster file gives a command, Volley is where this process found it."""
    script = Path(sys.executable).with_name("volley")
    own = [str(script)] if script.exists() else list(subcommand.COMMAND)
    # A role sets these itself too, but too late for such as LD_LIBRARY_PATH.
    assignments = [f"{name}={value}" for name, value in cluster.env_of(kind).items()]
    prefix = ["env", *assignments] if assignments else []
    return prefix + (shlex.split(cluster.command) if cluster.command else own)
