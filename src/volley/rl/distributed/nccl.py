"""Settings of NCCL, through which GPUs exchange gradients."""

import os
from pathlib import Path

_INTERFACE_VARIABLE = "NCCL_SOCKET_IFNAME"
_SETTINGS_FILES = ("~/.nccl.conf", "/etc/nccl.conf")  # which the environment would override


def use_interface(name: str) -> None:
    """By itself, NCCL takes ib0 or any other card, which the peers may not reach.

    It must be told before its first exchange. What the user or the site has chosen stays.
    """
    if not any(map(_names_interface, _SETTINGS_FILES)):
        os.environ.setdefault(_INTERFACE_VARIABLE, f"={name}")  # a bare eth1 matches eth10 too


def _names_interface(file: str) -> bool:
    try:
        lines = Path(file).expanduser().read_text(errors="replace").splitlines()
    except (OSError, RuntimeError):  # the latter for a user who has no home
        return False
    return any(line.startswith(f"{_INTERFACE_VARIABLE}=") for line in lines)
