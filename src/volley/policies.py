"""Exported policies from Python. This module imports TensorFlow."""

from pathlib import Path
from typing import Any

from volley import api
from volley.common import files
from volley.envs.text import encode_text
from volley.launch.policy.loading import load_run
from volley.rl.export import saved_model
from volley.rl.export.distribution import ActionDistribution
from volley.rl.export.policy import Decision, Policy

__all__ = ["ActionDistribution", "Decision", "Policy", "encode_text", "export", "load", "load_run"]


def export(run_dir: str | Path, out: str | Path, **flags: Any) -> None:
    """Does `volley export`."""
    api.call("export", run_dir, {"out": out, **flags})


def load(folder: str | Path) -> Policy:
    """Opens what `volley export` wrote. It needs neither the run nor the agent's code."""
    return saved_model.load(files.typed_path(folder))
