"""Recorded experience, and any other Arrow or Parquet data, from Python.

A name imports TensorFlow at its first use. All but those of snapshots need the extra `data`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from volley.common import extras

if TYPE_CHECKING:
    from volley.envs.base import EnvSpec
    from volley.envs.specs import ArraySpec
    from volley.launch.train.federate import federate
    from volley.rl.data.clients import Clients
    from volley.rl.data.datasets import dataset
    from volley.rl.data.recording import Recording
    from volley.rl.data.snapshots import load_snapshot, save_snapshot

__all__ = [
    "ArraySpec",
    "Clients",
    "EnvSpec",
    "Recording",
    "dataset",
    "federate",
    "load_snapshot",
    "save_snapshot",
]

_MODULES = {
    "ArraySpec": "envs.specs",
    "Clients": "rl.data.clients",
    "EnvSpec": "envs.base",
    "Recording": "rl.data.recording",
    "dataset": "rl.data.datasets",
    "federate": "launch.train.federate",
    "load_snapshot": "rl.data.snapshots",
    "save_snapshot": "rl.data.snapshots",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not name.endswith("_snapshot"):
        extras.require("data", f"{__name__}.{name}")
    return getattr(importlib.import_module(f"volley.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
