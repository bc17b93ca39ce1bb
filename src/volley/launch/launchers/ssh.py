"""`--launcher=ssh`."""

import concurrent.futures
import dataclasses
import shlex
import shutil
import socket
import subprocess

from volley.common.errors import InputError
from volley.launch.config.cluster import Cluster
from volley.launch.launchers.command import PipedCommand
from volley.launch.launchers.plan import Plan
from volley.launch.launchers.role_command import role_command, volley_command
from volley.launch.launchers.role_manager import RoleManager
from volley.launch.roles.role import Role
from volley.launch.system import network
from volley.launch.system.display import say

_CONNECT_SECONDS = 15
_PROBE_SECONDS = 120  # set-up lines may be slow
_MAX_PARALLEL_PROBES = 16


def launch(plan: Plan) -> None:
    plan = plan.on(_with_address(plan.cluster))
    commands = {
        role: _on_its_host(plan, role, role_command(plan.cluster, role.kind, role.index))
        for role in plan.roles
    }
    if plan.is_dry_run:
        say("\n".join(map(shlex.join, commands.values())))
        return
    _probe_hosts(plan)
    RoleManager(plan, lambda role: PipedCommand(commands[role], plan.launch_spec_text(role))).run()


def _with_address(cluster: Cluster) -> Cluster:
    if not cluster.actor.hosts:
        raise InputError("--launcher=ssh needs actor.hosts in the cluster file")
    if cluster.learner.hosts or cluster.address:
        return cluster
    own = network.named(cluster.interface).address if cluster.interface else socket.gethostname()
    return dataclasses.replace(cluster, address=own)


def _host_of(cluster: Cluster, role: Role) -> str | None:
    """A role with no hosts runs beside the chief, and a chief with none on this machine."""
    if (group := cluster.groups[role.kind]).hosts:
        return group.host_of(role.index)
    return cluster.learner.host_of(0) if cluster.learner.hosts else None


def _on_its_host(plan: Plan, role: Role, command: list[str]) -> list[str]:
    cluster, ssh = plan.cluster, plan.cluster.ssh
    if (host := _host_of(cluster, role)) is None:
        return command
    # ssh takes the first value of each option, so the user's come first.
    options = [
        *ssh.options,
        "BatchMode=yes",
        f"ConnectTimeout={_CONNECT_SECONDS}",
        f"ServerAliveInterval={max(round(plan.launch_spec.silence_seconds / 3), 1)}",
        "ServerAliveCountMax=3",
    ]
    flags = [word for option in options for word in ("-o", option)]
    user = None if "@" in host else ssh.user
    for flag, value in {"-l": user, "-p": ssh.port, "-i": ssh.identity_file}.items():
        flags += [flag, str(value)] if value else []
    # The set-up must not read the launch spec. Hosts' login shells differ, so bash takes the line.
    script = [f"{{ {line}\n}} </dev/null || exit" for line in ssh.setup]
    line = shlex.join(["exec", *command])
    if script:
        line = shlex.join(["exec", "bash", "-c", "\n".join([*script, line])])
    return ["ssh", "-T", *flags, "--", host, line]


def _probe_hosts(plan: Plan) -> None:
    if not shutil.which("ssh"):
        raise InputError("--launcher=ssh needs the command ssh")
    by_host = {host: role for role in plan.roles if (host := _host_of(plan.cluster, role))}

    def fault_of(host: str) -> str | None:
        role = by_host[host]
        try:
            result = subprocess.run(
                _on_its_host(plan, role, [*volley_command(plan.cluster, role.kind), "--version"]),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"  {host}: no result within {_PROBE_SECONDS} s"
        cause = " ".join(result.stderr.split()) or f"status {result.returncode}"
        return f"  {host}: {cause}" if result.returncode else None

    with concurrent.futures.ThreadPoolExecutor(_MAX_PARALLEL_PROBES) as pool:
        faults = list(filter(None, pool.map(fault_of, by_host)))
    if faults:
        advice = "Each needs a login without a password, and Volley at the cluster's `command`."
        raise InputError("\n".join(["cannot run Volley on every host:", *faults, advice]))
