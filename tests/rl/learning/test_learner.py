"""Shards that run dry, and clients that fall silent."""

import concurrent.futures
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.support.agents import configure, make_agent
from tests.support.tables import ENGINES, serving
from volley.envs import specs
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.collective import Collective
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning import learner
from volley.rl.learning.trainers import make_trainer
from volley.rl.tables import engines
from volley.rl.tables.unroll_queue import UnrollQueue
from volley.rl.tables.unrolls import unroll_table

ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]


def test_a_full_shard_makes_room_for_an_actor_that_must_feed_another(monkeypatch):
    monkeypatch.setattr(learner, "_STARVED_SECONDS", 0)
    shape = {"agent__envs": 1, "agent__unroll_steps": 2, "agent__minibatch_size": 2}
    agent = make_agent(configure("CartPole-v1", agent="impala", agent__optimizer="adam", **shape))
    queue = unroll_table(agent)
    with serving("native", queue) as (server, endpoint):
        stream = engines.connect(endpoint, [queue], Monitor())
        for _ in range(3):  # a batch, a full queue, and one that waits
            stream.write(queue, specs.zeros(queue.signature))
        flushed = concurrent.futures.ThreadPoolExecutor(1).submit(stream.flush)

        class BesideADryShard(Collective):
            def poll(self, is_ready):
                return np.array([[is_ready], [flushed.done()]])

        trainer = make_trainer(
            agent, Strategy(tf.distribute.OneDeviceStrategy("CPU")), 0, Monitor()
        )
        unrolls = UnrollQueue(server, queue, agent.config.experience, generation=0)
        ours = learner.Learner(trainer, unrolls, None, BesideADryShard(Monitor()))
        ours.await_unrolls()
        flushed.result()
        ours.stop()
        stream.close()


# The client writes 0, 1, 2 ... and reads the newest back each time, as an actor does.
CUT_OFF = """
import itertools, os, signal, subprocess, sys, time
import numpy as np
from tests.support.runs import wait_for
from volley.envs.specs import ArraySpec
from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.distributed.strategy import Strategy
from volley.rl.learning.trainers import make_trainer
from volley.rl.tables import engines, table_spec

table = table_spec.TableSpec("t", ArraySpec((), np.int64), 10**6, "newest")
endpoint = Endpoint("run", 7001, "10.99.0.1", 300, "here", os.environ["ENGINE"], key="shared")
if sys.argv[1] == "client":
    print(flush=True)
    connection = engines.connect(endpoint, [table], Monitor())
    for number in itertools.count():
        connection.write(table, np.int64(number))
        connection.flush()
        assert connection.newest(table) == number
        time.sleep(0.02)

def run(command):
    subprocess.run(command, shell=True, check=True)

def await_writes():
    goal = ours.size(table) + 10
    wait_for(lambda: ours.size(table) > goal or actor.poll() is not None, 200)
    assert actor.poll() is None, f"the client ended with status {actor.returncode}"

command = ["unshare", "--net", sys.executable, "-c", os.environ["SCRIPT"], "client"]
actor = subprocess.Popen(command, stdout=subprocess.PIPE)
try:
    actor.stdout.readline()
    there = f"nsenter --net --target {actor.pid}"
    run(f"ip link set lo up && ip link add here type veth peer name there netns {actor.pid}")
    run("ip address add 10.99.0.1/24 dev here && ip link set here up")
    run(f"{there} ip address add 10.99.0.2/24 dev there && {there} ip link set there up")
    ours = engines.serve(endpoint, [table])
    await_writes()
    run("ip route add blackhole 10.99.0.2")
    time.sleep(30)
    run("ip route del blackhole 10.99.0.2")
    await_writes()
    actor.send_signal(signal.SIGSTOP)
    time.sleep(30)
    actor.send_signal(signal.SIGCONT)
    await_writes()
    actor.send_signal(signal.SIGSTOP)
    ours.write(table, np.int64(0))
    ours.stop()
    print("closed", flush=True)
finally:
    actor.kill()
"""


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_a_client_outlasts_a_partition_and_a_freeze_and_cannot_hold_up_the_close(engine):
    can_isolate = shutil.which("ip") and not subprocess.run([*ISOLATED, "true"]).returncode
    if not can_isolate and not os.environ.get("CI"):
        pytest.skip("needs iproute2 and user namespaces")
    command = [*ISOLATED, sys.executable, "-c", CUT_OFF, "server"]
    variables = {"SCRIPT": CUT_OFF, "ENGINE": engine, "no_grpc_proxy": "127.0.0.1,10.99.0.1"}
    environment = os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, timeout=500, env=environment)
    assert result.stdout == "closed\n", result.stderr
