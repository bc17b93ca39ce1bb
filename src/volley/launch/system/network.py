"""Which of this host's interfaces a run listens on."""

import ipaddress
import socket
from typing import NamedTuple

import psutil

from volley.common.errors import InputError

_ANY_PORT = 9


class Interface(NamedTuple):
    name: str
    address: str


def named(name: str) -> Interface:
    for interface in _interfaces():
        if interface.name == name:
            return interface
    names = ", ".join(sorted({interface.name for interface in _interfaces()}))
    raise InputError(f"{socket.gethostname()} has no IPv4 interface {name}. It has {names}")


def holding(address: str) -> Interface | None:
    if ipaddress.ip_address(address).is_loopback:
        return Interface("lo", address)
    return next((each for each in _interfaces() if each.address == address), None)


def toward(host: str) -> Interface | None:
    """Gives the interface by which packets for `host` would leave. None are sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.connect((host, _ANY_PORT))
        except (OSError, UnicodeError):
            return None
        return holding(probe.getsockname()[0])


def of_chief(host: str, interface_name: str | None) -> Interface:
    """Gives the interface to listen on, having made sure that connections to `host` reach it."""
    try:
        found = holding(socket.gethostbyname(host))
    except (OSError, UnicodeError):
        found = None
    # Debian gives a machine's own name a loopback address, which says nothing about its network.
    if found and found.name == "lo" and host not in ("localhost", found.address):
        found = None
    if interface_name is None:
        if found is None:
            raise InputError(
                f"cannot tell which interface of {socket.gethostname()} is {host}, the chief "
                "learner's address. If this is the right host, name its `interface` in the "
                "cluster file"
            )
        return found
    if found and found.name != interface_name:
        raise InputError(
            f"the other roles would connect to {host}, which is on {found.name}, but the cluster "
            f"file names {interface_name}. Add `address: {named(interface_name).address}` to it"
        )
    return found or named(interface_name)


def _interfaces() -> list[Interface]:
    return [
        Interface(name, each.address)
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET
    ]
