"""What a `config.json` from an earlier release lacks, and the defaults that it was made with."""

from collections.abc import Mapping
from typing import Any

from volley.envs.config import GAMES

# Each setting that came later, with the value at which a run goes on as it began.
ADDED_SETTINGS: Mapping[str, float] = {
    "agent.rate_decay_power": 1.0,
    "agent.least_advantage_spread": 0.0,
    "agent.motion_forecast_weight": 0.0,
    "agent.motion_forecast_decay": 0.85,
    "agent.average_updates": 1,
}
# Former recipes of `fast` PPO. Each has a key that only PPO has, so no other agent takes it on.
_BEFORE_AVERAGING = {
    "agent.discount": 0.99,
    "agent.learning_rate": 2e-3,
    "agent.rate_decay_power": 2.0,
    "agent.average_updates": 1,
    "agent.motion_forecast_weight": 2.0,
}
_BEFORE_MOTION_LOSS = {
    **_BEFORE_AVERAGING,
    "agent.learning_rate": 1e-3,
    "agent.adam_beta2": 0.99,
    "agent.trace_decay": 0.9,
    "agent.value_weight": 3.0,
    "agent.entropy_weight": 0.005,
    "agent.uniform_kl_weight": 0.025,
    **ADDED_SETTINGS,
}


def former_recipe(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives the defaults that a run with these settings began with, where today's differ."""
    if settings["preset"] != "fast" or not ADDED_SETTINGS.keys() <= settings.keys():
        return {}
    if ADDED_SETTINGS.items() <= settings.items():
        return _BEFORE_MOTION_LOSS
    lacks_averaging = settings["env.name"] in GAMES and settings["agent.average_updates"] == 1
    return _BEFORE_AVERAGING if lacks_averaging else {}
