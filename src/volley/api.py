"""The commands as functions.

Each runs the command in a process of its own, since roles are forked from one that has not yet
used TensorFlow. So a script or a notebook may use TensorFlow itself, and train many times.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from volley.common import buckets, files, run_files
from volley.common.errors import InputError, RunError
from volley.launch.system import exit_report, subcommand


def train(
    run_dir: str | Path, *, settings: Mapping[str, Any] | None = None, **flags: Any
) -> dict[str, Any]:
    """Does `volley train`, and gives the run's summary, or its config for a `dry_run`.

    A run that is only submitted, or whose directory is on another host, gives an empty summary.
    """
    arguments = ["train", *_arguments({"run_dir": run_dir, **flags}, settings)]
    if flags.get("dry_run"):
        return _run_for_json(arguments)
    summary = files.typed_path(buckets.mount_path(run_dir)) / run_files.SUMMARY
    earlier_ns = _written_ns(summary)
    _run(arguments)
    return {} if _written_ns(summary) in (None, earlier_ns) else json.loads(summary.read_bytes())


def evaluate(
    run_dir: str | Path, *, settings: Mapping[str, Any] | None = None, **flags: Any
) -> dict[str, Any]:
    """Does `volley eval`, and gives what `--json` prints."""
    return _run_for_json(
        ["eval", *_arguments({**flags, "json": True}, settings), "--", str(run_dir)]
    )


def call(command: str, operand: str | Path, flags: Mapping[str, Any]) -> None:
    """Does any command, and shows what it prints."""
    _run([command, *_arguments(flags, None), "--", str(operand)])


def _written_ns(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


def _arguments(flags: Mapping[str, Any], settings: Mapping[str, Any] | None) -> list[str]:
    from volley.launch.config import env_kwargs  # or every `import volley` would load YAML

    settings = env_kwargs.from_python(settings or {})
    given = {
        name: value for name, value in flags.items() if value is not None and value is not False
    }
    return [
        *(
            f"--{name}" if value is True else f"--{name}={_text(value)}"
            for name, value in given.items()
        ),
        *(f"--set={key}={_text(value)}" for key, value in settings.items()),
    ]


def _text(value: Any) -> str:
    """Turns a class or a function into the reference by which every role loads it."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_text)
    if not callable(value):
        return str(value)
    name = getattr(value, "__qualname__", "")
    module = sys.modules.get(getattr(value, "__module__", ""))
    path = getattr(module, "__file__", None) or ""
    if module is None or not name.isidentifier() or not path.endswith(".py"):
        raise InputError(
            f"other processes cannot load {value!r}. Define it at the top level of a .py file "
            "(in a notebook, with %%writefile)"
        )
    return f"{module.__spec__.name if module.__spec__ and module.__package__ else path}:{name}"


def _run_for_json(arguments: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryFile() as output:
        _run(arguments, output.fileno())
        output.seek(0)
        return json.load(output)


def _run(arguments: list[str], stdout: int = subprocess.PIPE) -> None:
    if subcommand.PARENT_VARIABLE in os.environ:
        raise InputError(
            "a plug-in calls Volley while it is being loaded. Put the call under "
            "`if __name__ == '__main__':`"
        )
    is_merged = stdout == subprocess.PIPE
    with tempfile.TemporaryFile() as report:
        with subprocess.Popen(
            [*subcommand.COMMAND, *arguments],
            stdout=stdout,
            stderr=subprocess.STDOUT if is_merged else subprocess.PIPE,
            env=subcommand.child_environment(report.fileno()),
            pass_fds=[report.fileno()],
            text=True,
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or process.stderr or ():
                    # Through Python, so that a notebook shows it.
                    print(line, end="", flush=True, file=sys.stdout if is_merged else sys.stderr)
            except BaseException:
                process.terminate()  # it saves first
                process.communicate()
                raise
        if status := process.returncode:
            report.seek(0)
            message = exit_report.parse(text).error if (text := report.read()) else None
            error = InputError if status == InputError.status else RunError
            raise error(message or f"volley {arguments[0]} ended with status {status}")
