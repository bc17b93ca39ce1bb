"""Sets a process up for TensorFlow: environment variables, log output, threads and GPUs."""

import contextlib
import ctypes
import gc
import importlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from volley.common import linux, private_apis
from volley.rl.distributed import ports

TPU_VARIABLE = "TPU_LOAD_LIBRARY"

_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # Off by default on AMD processors, where it trains twice as fast all the same.
    "TF_ENABLE_ONEDNN_OPTS": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    # Cards newer than this TensorFlow compile its kernels at first use, which overflows the
    # default cache and would then happen at every start.
    "CUDA_CACHE_MAXSIZE": str(4 * 2**30),
    # These would start a thread for every core of the host, in every role.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# Threads that share one operation wait for the slowest, and an actor often holds that one up. So
# a few threads take pieces of the batch instead. Many would idle in the layers that stay whole.
_MAX_THREADS_ON_PIECES = 4


def set_environment() -> None:
    """Must run before NumPy or TensorFlow is imported."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)  # what the user has set stays
    os.environ[TPU_VARIABLE] = "0"  # or the import would lock the TPU against its learner
    ports.bypass_proxy(["127.0.0.1"])


class _StandardError(io.RawIOBase):
    """Libraries keep the stream that they first saw, so it must outlive a redirection."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def fileno(self) -> int:
        return self.descriptor

    def isatty(self) -> bool:
        return os.isatty(self.descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return os.write(self.descriptor, data)


@contextlib.contextmanager
def native_output_to(path: Path) -> Iterator[None]:
    """Sends what C++ writes to standard error to a file. Python's own still shows."""
    sys.stderr.flush()
    terminal = os.dup(2)
    raw = _StandardError(terminal)
    shown = io.TextIOWrapper(io.BufferedWriter(raw), errors="backslashreplace", line_buffering=True)
    with path.open("ab") as log, contextlib.redirect_stderr(shown):
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            raw.descriptor = 2
            os.close(terminal)
            shown.flush()


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps whatever an environment prints, in any language, out of the JSON that follows."""
    sys.stdout.flush()
    result = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        os.dup2(result, 1)
        os.close(result)


def import_tensorflow() -> None:
    gc.disable()  # it would search TensorFlow's objects again and again, for a tenth of the time
    with native_output_to(Path(os.devnull)), private_apis.keras_left_lazy():
        importlib.import_module("tensorflow")
    gc.freeze()
    gc.enable()


def start_tensorflow(threads: int, uses_gpu: bool, other_roles: int = 0) -> None:
    """Must run before this process's first TensorFlow operation."""
    import tensorflow as tf

    if not uses_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    within, between = (1, threads) if threads <= _MAX_THREADS_ON_PIECES else (threads, 2)
    tf.config.threading.set_intra_op_parallelism_threads(within)
    tf.config.threading.set_inter_op_parallelism_threads(between + other_roles)
    private_apis.stop_tensor_leak()
    linux.reuse_freed_memory()


def silence_first_xla_log() -> None:
    """XLA logs its first compilation at any log level, so this does one with the log hidden."""
    import tensorflow as tf

    with native_output_to(Path(os.devnull)):
        tf.function(tf.negative, autograph=False, jit_compile=True)(tf.constant(0.0))


def has_tensorflow_started() -> bool:
    """Says whether an operation has run, after which TensorFlow refuses a new count of threads."""
    import tensorflow as tf

    threads = tf.config.threading.get_inter_op_parallelism_threads()
    try:
        tf.config.threading.set_inter_op_parallelism_threads(threads + 1)
    except RuntimeError:
        return True
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    return False


def batch_pieces(threads: int) -> int:
    """Gives the number of pieces into which a CPU learner splits a minibatch for its threads."""
    return 2 * threads if 1 < threads <= _MAX_THREADS_ON_PIECES else 1
