"""Heavy dependencies, which are installed only on request."""

import importlib.util

from volley.common.errors import InputError

_MODULES = {
    "data": "pyarrow",
    "mlflow": "mlflow",
    "onnx": "tf2onnx",
    "ray": "ray",
    "report": "matplotlib",
    "search": "optuna",
    "vertex": "vertexai",
    "wandb": "wandb",
}


def is_installed(extra: str) -> bool:
    spec = importlib.util.find_spec(_MODULES[extra])
    return bool(spec and spec.origin)  # a mere folder, such as W&B's own `wandb/`, has none


def require(extra: str, purpose: str) -> None:
    if not is_installed(extra):
        raise InputError(
            f"{purpose} needs the extra {extra!r}. In Volley's folder: "
            f"pip install -c constraints.txt '.[{extra}]'"
        )
