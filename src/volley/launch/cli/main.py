"""The `volley` command. Help and errors of syntax answer before TensorFlow is imported."""

import contextlib
import importlib
import importlib.metadata
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from volley.common import plugins
from volley.common.errors import InputError, RunError, unknown
from volley.launch.cli import commands
from volley.launch.system import exit_report, runtime, signals, subcommand


def main() -> NoReturn:
    signals.install()
    subcommand.attach_to_parent()
    runtime.set_environment()
    report = _run(sys.argv[1:])
    with signals.deferred():
        exit_report.publish(report)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        # An ordinary exit would wait for a hung inline role, and take a second for TensorFlow.
        os._exit(report.status or 0)


def _run(arguments: list[str]) -> exit_report.Report:
    status, lines, cause = 0, [], ""
    try:
        if arguments and arguments[0].startswith(exit_report.FILE_OPTION):
            exit_report.store_at(Path(arguments.pop(0).removeprefix(exit_report.FILE_OPTION)))
        _dispatch(arguments)
    except (InputError, RunError, OSError) as error:
        status = InputError.status if isinstance(error, InputError) else RunError.status
        lines = [cause := str(error).rstrip()]
        with contextlib.suppress(OSError):
            lines += plugins.describe_edits()
    except BaseException:
        status = RunError.status
        if not signals.received():  # a library may turn an interrupt into any error
            traceback.print_exc()
            cause = traceback.format_exc().rstrip()
    number = signals.received()
    status = 128 + number if number else status
    return exit_report.Report(status, "\n".join(lines) or None, cause.rpartition("\n")[2] or None)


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
