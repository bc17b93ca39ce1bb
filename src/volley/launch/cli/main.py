"""The `volley` command. Help and errors of syntax answer before TensorFlow is imported."""

import contextlib
import importlib
import importlib.metadata
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from volley.common import plugins
from volley.common.errors import InputError, RunError, unknown
from volley.launch.cli import commands
from volley.launch.system import runtime, signals, subcommand


def main() -> NoReturn:
    signals.install()
    subcommand.follow_caller()
    runtime.set_environment()
    status = _run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # An ordinary exit would wait for a hung inline role, and spend a second unloading TensorFlow.
    os._exit(status)


def _run(arguments: Sequence[str]) -> int:
    status = 0
    try:
        _dispatch(arguments)
    except (InputError, RunError, OSError) as error:
        status = 2 if isinstance(error, InputError) else 1
        with contextlib.suppress(OSError):
            print(f"volley: {error}", *plugins.describe_edits(), sep="\n", file=sys.stderr)
    except BaseException:
        status = 1
        if not signals.received():  # a library may turn an interrupt into any error
            traceback.print_exc()
    number = signals.received()
    return 128 + number if number else status


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError(f"which command?\n\n{_overview()}")
    name, *rest = arguments
    if name in ("-h", "--help", "help"):
        print(_overview())
    elif name == "--version":
        print(importlib.metadata.version("volley-rl"))
    elif name not in _command_names():
        raise unknown("command", name, _command_names())
    elif "-h" in rest or "--help" in rest:
        print(_command(name).COMMAND.help())
    else:
        _command(name).run(_command(name).COMMAND.parse(rest))


def _overview() -> str:
    lines = [f"  {name:<8} {_command(name).COMMAND.purpose}" for name in _command_names()]
    return "\n".join(["usage: volley COMMAND [flags]", "", *lines, "", "Each takes --help."])


def _command_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(commands.__path__)]


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"{commands.__name__}.{name}")
