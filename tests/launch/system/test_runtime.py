import subprocess
import sys

# A process of its own, because TensorFlow can be set up only before its first operation.
COUNT_LEFTOVERS = """
import sys
from volley.launch import runtime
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
    result = subprocess.run(
        [sys.executable, "-c", COUNT_LEFTOVERS], capture_output=True, text=True, check=True
    )
    blocks, note = result.stdout.split()
    assert int(blocks) < 10
    assert note == "kept"


LOG_AROUND_A_REDIRECTION = """
import logging, os, sys
from pathlib import Path
from volley.launch import runtime
runtime.import_tensorflow()
import tensorflow as tf

tf.get_logger().warning("after the import")
with runtime.native_output_to(Path(sys.argv[1])):
    logging.basicConfig(format="%(message)s")
    kept = sys.stderr
    os.write(2, b"native")
    logging.warning("inside")
logging.warning("afterwards")
os.dup2(1, 2)  # as a role does with its log
print("to the log", file=kept)
"""


def test_a_stream_that_a_library_kept_from_a_redirection_stays_standard_error(tmp_path):
    command = [sys.executable, "-c", LOG_AROUND_A_REDIRECTION, tmp_path / "log"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stderr == "WARNING:tensorflow:after the import\ninside\nafterwards\n"
    assert result.stdout == "to the log\n"
    assert (tmp_path / "log").read_text() == "native"
