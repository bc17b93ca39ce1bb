"""Runs a command where it can reach no other host."""

import os
import shutil
import subprocess

import pytest

_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
# The second address stands for a network card's, so that a server can choose it over the loopback.
_SET_UP = """
ip link set lo up && ip link add here type veth peer name there &&
ip address add 10.99.0.1/24 dev here && ip link set here up && ip link set there up &&
ip route add default dev here && exec "$@"
"""


def isolated():
    """Gives the words to put before a command. It keeps its process id."""
    can_isolate = shutil.which("ip") and not subprocess.run([*_UNSHARE, "true"]).returncode
    if not can_isolate and not os.environ.get("CI"):
        pytest.skip("needs iproute2 and user namespaces")
    return [*_UNSHARE, "sh", "-c", _SET_UP, "sh"]
