"""Each test fails when a library changes a private interface that Volley uses.

Those that change a process for good, or start servers, run in a process of their own.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support.isolation import isolated
from volley.common import private_apis
from volley.rl.distributed import ports


def output_of(script, prefix=(), **variables):
    command = [*prefix, sys.executable, "-c", script]
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


PRIVATE = re.compile(
    r"tensorflow\.(python|core)\b|keras\.src|reverb\.cc|pybind|unittest"
    # An underscore name of another object, but for those that Python documents.
    r"|(?<!self)(?<!cls)(?<!super\(\))\._(?!(replace|asdict|fields|exit|current_frames)\b)[a-zA-Z]"
)


def test_no_other_module_uses_a_private_interface():
    allowed = Path(private_apis.__file__)
    modules = set(allowed.parents[1].rglob("*.py")) - {allowed}
    lines = [(path.name, line) for path in modules for line in path.read_text().splitlines()]
    assert [(name, line) for name, line in lines if PRIVATE.search(line)] == []


def test_a_flat_call_equals_the_public_one():
    captured = tf.Variable(1.0)
    function = tf.function(lambda x, y: [x - y + captured, y], autograph=False)
    concrete = function.get_concrete_function(tf.constant(0.0), tf.constant(0.0))
    captured.assign(10.0)
    assert private_apis.direct_call(concrete)([tf.constant(5.0), np.float32(2)]) == [13, 2]


def test_a_call_on_copies_reads_the_variables_and_leaves_them_alone():
    total, seen = tf.Variable(3), []

    @tf.function(autograph=False)
    def function(amount):
        tf.numpy_function(seen.append, [total.assign_add(amount)], [])

    private_apis.call_on_copies(function.get_concrete_function(tf.constant(0)), [tf.constant(2)])
    assert seen == [5]
    assert total == 3


def test_a_direct_call_that_fails_names_the_line_at_fault():
    def look_up_a_row(index):
        return [tf.gather([1, 2], index)]

    concrete = tf.function(look_up_a_row, autograph=False).get_concrete_function(tf.constant(0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="in look_up_a_row"):
        private_apis.direct_call(concrete)([np.int32(2)])


def test_a_tensor_lies_over_an_aligned_array():
    memory = np.zeros(256, np.uint8)
    aligned = memory[-memory.ctypes.data % 64 :][:128]
    tensor = private_apis.tensor_over(aligned)
    aligned[0] = 7
    assert tensor[0] == 7


COUNT_LEFTOVERS = """
import sys
from volley.launch.system import runtime
runtime.start_tensorflow(threads=1, uses_gpu=False)
import numpy as np, tensorflow as tf

def live_blocks():
    sys._clear_type_cache()  # how many names it keeps alive depends on their addresses
    return sys.getallocatedblocks()

def leftovers():
    before = live_blocks()
    for _ in range(1000):
        (tf.constant(np.ones(3)) + 1).numpy()
    return live_blocks() - before

leftovers()
tensor = tf.constant(0)
tensor.note = "kept"  # as Keras does with masks
print(leftovers(), tensor.note)
"""


def test_eager_tensors_leave_nothing_behind():
    blocks, note = output_of(COUNT_LEFTOVERS).split()
    assert int(blocks) < 10
    assert note == "kept"


FIRST_OF_TWO_LEARNERS = """
import faulthandler, json, os
import tensorflow as tf
from volley.rl.distributed.devices import choose_device
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.distributed.strategy import Strategy

faulthandler.dump_traceback_later(60, exit=True)  # if it waits for the other learner
peers = [Endpoint("run", 7000), Endpoint("run", 7001)]
strategy = Strategy.over(choose_device("cpu", "float32", count=2), peers, index=0)

def all_reduce():
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(1))

step = tf.function(lambda: strategy.tf_strategy.run(all_reduce), autograph=False)
operations = step.get_concrete_function().graph.get_operations()
keys = [op.inputs[3].op.type for op in operations if op.type == "CollectiveReduceV2"]
print(json.dumps({"devices": strategy.count, "keys": keys}), flush=True)
os._exit(0)
"""


def test_a_learner_waits_for_no_peer_takes_all_its_devices_and_has_constant_keys():
    seen = json.loads(output_of(FIRST_OF_TWO_LEARNERS, isolated()))
    assert seen == {"devices": 2, "keys": ["Const", "Const"]}


SAVE_BY_WORKERS = """
import faulthandler, os, time
import tensorflow as tf
from volley.common import private_apis
from volley.rl.data import service

faulthandler.dump_traceback_later(60, exit=True)  # TensorFlow would retry a request for an hour
folder = os.environ["FOLDER"]
with service.local_service(workers=1) as address:
    private_apis.distributed_save(tf.data.Dataset.range(3), folder, address, None)
    while not os.path.exists(f"{folder}/DONE"):
        time.sleep(0.05)
"""


def test_workers_write_a_snapshot(tmp_path):
    folder = str(tmp_path / "snapshot")
    output_of(SAVE_BY_WORKERS, isolated(), FOLDER=folder)
    assert sorted(tf.data.Dataset.load(folder).as_numpy_iterator()) == [0, 1, 2]


@pytest.fixture
def served():
    """Gives a Reverb queue, which is the second table of its server, and a client."""
    reverb = pytest.importorskip("reverb")
    tables = [reverb.Table.queue("other", 5), reverb.Table.queue("queue", 7)]
    with ports.reserve() as holder:
        server = reverb.Server(tables, holder.getsockname()[1])
    ports.confine(server.port)
    yield tables[1], reverb.Client(f"127.0.0.1:{server.port}")
    server.stop()


def test_the_flat_writer_keeps_cells_alive_and_makes_items_of_them(served):
    _, client = served
    with client.trajectory_writer(num_keep_alive_refs=1) as writer:
        append, create_item = private_apis.flat_writer_methods(writer, [2, 1], keep_alive_refs=4)
        rows = [append([np.int32(i), np.float32(7) if i == 0 else None]) for i in range(4)]
        create_item("queue", 1.0, [[row[0] for row in rows], [rows[0][1]]], [False, True])
    (sample,) = client.sample("queue", emit_timesteps=False)
    assert [column.tolist() for column in sample.data] == [[0, 1, 2, 3], 7.0]


def test_table_info_equals_the_public_one(served):
    table, client = served
    client.insert([1], {"queue": 1.0})
    for source in (table, client):
        info = private_apis.table_info(source, "queue")
        assert (info.max_size, info.current_size) == (7, 1)
        assert info.rate_limiter_info == table.info.rate_limiter_info


RAY_IMPORTED_FIRST = """
import json, psutil, ray
from volley.launch.system import ray_session

with ray_session.connect(None):
    mode = ray._raylet.get_authentication_mode()
    processes = psutil.Process().children(recursive=True)
    listeners = [c for c in psutil.net_connections("tcp") if c.status == "LISTEN"]
    print(json.dumps({
        "hosts": sorted({each.laddr.ip.removeprefix("::ffff:") for each in listeners}),
        "has_api_server": any("dashboard.py" in " ".join(p.cmdline()) for p in processes),
        "needs_token": mode == ray._raylet.AuthenticationMode.TOKEN,
    }))
"""


def test_ray_stays_local_and_needs_a_token_though_it_was_imported_first():
    seen = json.loads(output_of(RAY_IMPORTED_FIRST, isolated(), RAY_AUTH_MODE="disabled"))
    assert seen == {"hosts": ["127.0.0.1"], "has_api_server": False, "needs_token": True}


def test_a_built_in_agent_trains_without_keras_which_can_still_be_imported():
    script = """
import sys
from volley.launch.system import runtime
runtime.import_tensorflow()
from volley.envs.factory import probe_spec
from volley.launch.config.resolve import resolve
from volley.launch.roles.job import build_agent
from volley.launch.train import training
from volley.rl.learning.dry_run import trace_agent
config = resolve({"env": "CartPole-v1"})
trace_agent(build_agent(config, probe_spec(config.env)))
print("keras" in sys.modules)
import tensorflow as tf
print(tf.keras.optimizers.Adam.__name__)
"""
    assert output_of(script).split() == ["False", "Adam"]
