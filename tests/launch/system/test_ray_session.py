"""Ray probes outside addresses by itself, so it runs in a network namespace of its own."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support.isolation import isolated
from tests.support.runs import is_gone, wait_for

HOLDER = """
import json, os, signal, sys, psutil, ray
from volley.launch.system import ray_session

with ray_session.connect(None):
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    worker = ray.get(ray.remote(lambda: os.getpid()).remote())
    hosts = [c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN"]
    print(json.dumps({"worker": worker, "hosts": hosts}), flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_a_private_instance_keeps_to_the_loopback_and_ends_with_its_owner():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*isolated(), sys.executable, "-c", HOLDER], **pipes) as holder:
        try:
            seen = json.loads(holder.stdout.readline())
            started = [each.pid for each in psutil.Process(holder.pid).children(recursive=True)]
        finally:
            holder.kill()
    assert {host.removeprefix("::ffff:") for host in seen["hosts"]} == {"127.0.0.1"}
    assert seen["worker"] in started
    wait_for(lambda: all(map(is_gone, started)), seconds=45)  # unguarded, one lasts 60 s
