"""Heavy dependencies, which are installed only on request."""

import importlib.util

from volley.common.errors import InputError

_MODULES = {
    "data": "pyarrow",
    "onnx": "tf2onnx",
    "ray": "ray",
    "report": "matplotlib",
    "vertex": "vertexai",
}


def is_installed(extra: str) -> bool:
    return importlib.util.find_spec(_MODULES[extra]) is not None


def require(extra: str, purpose: str) -> None:
    if not is_installed(extra):
        raise InputError(
            f"{purpose} needs the extra {extra!r}. In Volley's folder: "
            f"pip install -c constraints.txt '.[{extra}]'"
        )
