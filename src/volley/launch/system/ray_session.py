"""A connection to Ray: to the user's cluster, or to an instance that is this process's own."""

import contextlib
import logging
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator

import psutil

from volley.common import extras, private_apis
from volley.common.errors import InputError, RunError
from volley.launch.system import cores

_OBJECT_STORE_BYTES = 2**28  # only names and small results pass through it

# Some of Ray's processes linger for a minute once their parent has gone. This one ends them when
# it is told to, or when its own parent dies.
_GUARD = """
import contextlib, os, select, sys, psutil
owner, *pids = map(int, sys.argv[1:])
processes = [process for process in psutil.process_iter() if process.pid in pids]
while os.getppid() == owner and not select.select([0], [], [], 0.5)[0]:
    pass
for process in processes:
    with contextlib.suppress(psutil.Error):
        process.kill()
"""


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Joins the cluster at `address`, or starts a private instance that ends with this process.

    Call it from the main thread, since the kernel ends that instance with the thread that began it.
    """
    extras.require("ray", "Running on Ray")
    with contextlib.ExitStack() as stack:
        if address is None:
            stack.enter_context(_private_environment())
        import ray

        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            if address is None:
                stack.enter_context(_guard(_start()))
            else:
                _join(address)
        finally:
            stack.callback(ray.shutdown)
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own would change the exit status
        yield


@contextlib.contextmanager
def _private_environment() -> Iterator[None]:
    variables = {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this is what keeps Ray's servers to the loopback on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Or any user of this machine could run code as this one.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():  # Ray sets some of its own
            del os.environ[name]
        os.environ.update(before)


def _start() -> set[psutil.Process]:
    """Starts a private instance, and gives its processes."""
    import ray

    others = _descendants()
    with private_apis.ray_kept_local():
        try:
            ray.init(
                "local",
                num_cpus=cores.allowed_cores(),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
        except Exception as error:  # Ray raises a bare one when a busy machine is too slow
            with _guard(_descendants() - others):
                raise RunError(f"Ray could not start on this machine: {error}") from error
    return _descendants() - others


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


@contextlib.contextmanager
def _guard(processes: set[psutil.Process]) -> Iterator[None]:
    pids = [os.getpid(), *(process.pid for process in processes)]
    command = [sys.executable, "-c", _GUARD, *map(str, pids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b"end")  # a fork of this process may hold the pipe open


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(f"cannot join Ray at {address}: {error}") from error
