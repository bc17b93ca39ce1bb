import subprocess
import sys

ASK_IF_STARTED = """
from volley.launch.system import runtime
import tensorflow as tf

print(runtime.has_tensorflow_started(), tf.config.threading.get_inter_op_parallelism_threads())
runtime.start_tensorflow(threads=3, uses_gpu=False)
print(runtime.has_tensorflow_started())
tf.constant(0)
print(runtime.has_tensorflow_started(), tf.config.threading.get_inter_op_parallelism_threads())
"""


def test_asking_whether_tensorflow_has_started_changes_nothing():
    command = [sys.executable, "-c", ASK_IF_STARTED]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["False 0", "False", "True 3"]


LOG_AROUND_A_REDIRECTION = """
import logging, os, sys
from pathlib import Path
from volley.launch.system import runtime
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
