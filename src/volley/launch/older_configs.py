"""What a `config.json` from an earlier release lacks, and the defaults that it was made with."""

from collections.abc import Mapping
from typing import Any

# Each setting that came later, with the value at which a run goes on as it began.
ADDED_SETTINGS: Mapping[str, float] = {
    "agent.rate_decay_power": 1.0,
    "agent.least_advantage_spread": 0.0,
    "agent.motion_forecast_weight": 0.0,
    "agent.motion_forecast_decay": 0.85,
}
_FORMER_FAST_PPO = {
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
    is_older_ppo = ADDED_SETTINGS.items() <= settings.items()
    return _FORMER_FAST_PPO if is_older_ppo and settings["preset"] == "fast" else {}
