"""Keeps a server's port to one run and one network interface.

Reverb listens on every interface with no authentication, and lets two servers share a port.
"""

import os
import socket
import tempfile
from collections.abc import Iterable

import psutil

from volley.common import linux

_MAX_TEMPORARY_PATH_BYTES = 75  # a Unix socket's whole path may have 103


def reserve() -> socket.socket:
    """Holds a free port, which a server may take but the system gives to nobody else."""
    holder = socket.socket()
    holder.bind(("", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def socket_folder() -> tempfile.TemporaryDirectory[str]:
    """Makes a folder for Unix sockets that only this user can enter."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TEMPORARY_PATH_BYTES
    parent = None if is_short else "/tmp"
    return tempfile.TemporaryDirectory(prefix="volley-", dir=parent, ignore_cleanup_errors=True)


def bypass_proxy(hosts: Iterable[str]) -> None:
    """Has gRPC reach these hosts directly. It would send even loopback traffic to an http_proxy."""
    known = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy", "")  # noqa: SIM112
    unproxied = dict.fromkeys(filter(None, [*known.split(","), *hosts]))
    os.environ["no_grpc_proxy"] = ",".join(unproxied)  # noqa: SIM112


def check_unserved(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError as error:
            raise ConnectionError(f"port {port} is taken by another server") from error


def confine(port: int, interface: str = "lo") -> None:
    """Makes this process's listeners on `port` accept only `interface` and the loopback."""
    listeners = [
        each
        for each in psutil.Process().net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port
    ]
    if not listeners:
        raise ConnectionError(f"found no listener on port {port} to confine")
    for each in listeners:
        with socket.fromfd(each.fd, each.family, each.type) as listener:
            linux.confine(listener, interface)
