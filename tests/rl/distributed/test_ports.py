"""Another host is a second network namespace, joined to the server's own by a virtual cable."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.tables import NEEDS_REVERB

ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]

SERVER = """
import socket, subprocess, sys
from volley.common import linux
from volley.envs.specs import ArraySpec
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables import engines
from volley.rl.tables.table_spec import TableSpec

if sys.argv[1] == "old kernel":
    linux._bind_to_loopback = lambda listener: False

def run(command):
    return subprocess.run(command, shell=True, check=True)

idle = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
other = subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
other.stdout.readline()
there = f"nsenter --net --target {other.pid}"
run(f"ip link set lo up && ip link add here type veth peer name there netns {other.pid}")
run("ip address add 10.99.0.1/24 dev here && ip link set here up")
run(f"{there} ip address add 10.99.0.2/24 dev there && {there} ip link set there up")

open_to_all = socket.create_server(("", 7000))
table = TableSpec("t", ArraySpec((), int), 1, "newest")
run("ip link add cluster type veth peer name unused")
ours = engines.serve(Endpoint("run", 7001, engine=sys.argv[2], interface=sys.argv[3]), [table])
socket.create_connection(("127.0.0.1", 7001), 3)
for port in (7000, 7001):
    knock = f"import socket; socket.create_connection(('10.99.0.1', {port}), 3)"
    answer = subprocess.run([*there.split(), sys.executable, "-c", knock], capture_output=True)
    print(port, "shut" if answer.returncode else "open", flush=True)
ours.stop()
"""


@pytest.mark.parametrize(
    ("kernel", "engine", "interface"),
    [
        ("new kernel", "native", "lo"),
        ("new kernel", "native", "cluster"),
        pytest.param("new kernel", "reverb", "lo", marks=NEEDS_REVERB),
        pytest.param("old kernel", "reverb", "lo", marks=[NEEDS_REVERB, pytest.mark.slow]),
    ],
)
def test_another_host_cannot_reach_the_tables(kernel, engine, interface):
    can_isolate = shutil.which("ip") and not subprocess.run([*ISOLATED, "true"]).returncode
    if not can_isolate and not os.environ.get("CI"):
        pytest.skip("needs iproute2 and user namespaces")
    command = [*ISOLATED, sys.executable, "-c", SERVER, kernel, engine, interface]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.stdout.splitlines() == ["7000 open", "7001 shut"], result.stderr
