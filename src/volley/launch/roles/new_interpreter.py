"""Goes on with a role in a new interpreter, which has none of its launcher's imports."""

import contextlib
import importlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from volley.common import linux, plugins
from volley.launch.roles.channel import HANDLED_SIGNALS, Channel

_MAIN = f"import sys; sys.path = sys.argv[2:]; import {__name__} as m; m.main(int(sys.argv[1]))"


def replace_process(
    name: str, function: Callable[[Any, Channel], None], argument: Any, channel: Channel
) -> NoReturn:
    """The process keeps its id, its log and its channel. The argument must be JSON data."""
    state = {
        "name": name,
        "function": [function.__module__, function.__name__],
        "argument": argument,
        "plugins": {name: list(map(str, each)) for name, each in plugins.imported_from().items()},
        "pipe": channel.pipe.fileno(),
    }
    with tempfile.TemporaryFile("w+") as file:
        json.dump(state, file)
        file.seek(0)
        for descriptor in (file.fileno(), channel.pipe.fileno()):
            os.set_inheritable(descriptor, True)
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)  # until they have handlers again
        os.execv(sys.executable, [sys.executable, "-c", _MAIN, str(file.fileno()), *sys.path])


def main(descriptor: int) -> NoReturn:
    with os.fdopen(descriptor) as file:
        state = json.load(file)
    linux.set_process_name(f"volley {state['name']}")
    os.set_inheritable(state["pipe"], False)
    channel = Channel(Connection(state["pipe"], readable=False))
    channel.handle_signals()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    sys.stdin, sys.stdout = Path(os.devnull).open(), sys.stderr  # noqa: SIM115
    plugins.import_from(
        {name: plugins.Source(*map(Path, paths)) for name, paths in state["plugins"].items()}
    )
    module, name = state["function"]
    channel.serve(
        lambda: getattr(importlib.import_module(module), name)(state["argument"], channel)
    )
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    os._exit(0)  # without waiting for threads that the work has left behind
