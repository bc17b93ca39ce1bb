"""How long a command that opens a run's environment waits for it."""

from collections.abc import Sequence

from volley.common import settings
from volley.common.errors import unknown
from volley.launch.config.resolve import Layer
from volley.launch.config.run_config import LauncherConfig
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system.watchdog import Watchdog

_KEYS = ("launcher.hang_seconds", "launcher.compile_seconds")


def split(operand: str, layers: Sequence[Layer]) -> tuple[Watchdog, list[Layer]]:
    """Gives a watchdog with the layers' allowances, or else the run's, and the other settings."""
    stored = None if operand == "random" else RunDirectory(operand).stored_config()
    values = {
        key.removeprefix("launcher."): layer[key]
        for layer in [stored or {}, *layers]
        for key in _KEYS
        if key in layer
    }
    config = settings.build(LauncherConfig, values, "launcher.")
    others: list[Layer] = [{k: v for k, v in layer.items() if k not in _KEYS} for layer in layers]
    return Watchdog(config.hang_seconds, config.compile_seconds), others


def only(operand: str, layers: Sequence[Layer]) -> Watchdog:
    """Like `split`, for a command that takes no other setting."""
    watchdog, others = split(operand, layers)
    if keys := [key for layer in others for key in layer]:
        raise unknown("setting", keys[0], _KEYS)
    return watchdog
