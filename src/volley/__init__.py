"""Volley: reinforcement learning with actors and learners."""

from volley.api import evaluate, train
from volley.common.errors import InputError, RunError

__all__ = ["InputError", "RunError", "evaluate", "train"]
