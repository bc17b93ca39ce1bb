"""Finds the user's files that Python would import in place of a package that Volley needs."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from volley.launch.doctor import Finding

_PACKAGES = """
    absl ale_py av cloudpickle cramjam gast google grpc gymnasium h5py jinja2 keras matplotlib
    ml_dtypes mujoco numpy onnx optree packaging portpicker psutil pyarrow ray reverb rich six
    tensorboard tensorflow termcolor tf2onnx tree typing_extensions volley wrapt yaml zmq
"""
_VOLLEY = Path(__file__).resolve().parents[2] / "__init__.py"
_NAMES = {*_PACKAGES.split(), *sys.stdlib_module_names} - {*sys.builtin_module_names}


def findings() -> list[Finding]:
    on_path = os.environ.get("PYTHONPATH", "")
    # An empty entry means the current folder.
    folders = [Path(entry).resolve() for entry in on_path.split(os.pathsep)] if on_path else []
    found = []
    for folder in dict.fromkeys([*folders, Path.cwd()]):
        for name, path in _shadows_in(folder):
            if folder in folders:
                where, fix = "on PYTHONPATH", "rename it, or take its folder off PYTHONPATH"
            else:
                where, fix = "in scripts and notebooks run here", "rename it, or work elsewhere"
            found.append(Finding("shadowing", "failure", f"{path} hides {name} {where}", fix))
    clean = "nothing in the current folder or on PYTHONPATH hides a package"
    return found or [Finding("shadowing", "ok", clean)]


def _shadows_in(folder: Path) -> Iterator[tuple[str, Path]]:
    if _holds_installed_packages(folder):
        return
    for name in sorted(_NAMES):
        spec = PathFinder.find_spec(name, [str(folder)])
        # A folder without __init__.py has no origin, and gives way to any real package.
        if spec and spec.origin and Path(spec.origin).resolve() != _VOLLEY:
            path = Path(spec.origin)
            yield name, path.parent if spec.submodule_search_locations else path


def _holds_installed_packages(folder: Path) -> bool:
    """A cluster's modules put such folders on PYTHONPATH. The check of versions covers them."""
    is_standard = folder.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return is_standard or any(folder.glob("*.dist-info/RECORD"))
