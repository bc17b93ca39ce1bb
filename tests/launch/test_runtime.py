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
