"""What a `config.json` from an earlier release lacks, and the defaults that it was made with."""

from collections.abc import Mapping
from typing import Any

# Each setting that came later, with the value at which a run goes on as it began.
ADDED_SETTINGS: Mapping[str, float] = {
    "agent.rate_decay_power": 1.0,
    "agent.least_advantage_spread": 0.0,
    "agent.motion_forecast_weight": 0.0,
    "agent.motion_forecast_decay": 0.85,
    "agent.average_updates": 1,
}
# The two recipes of `fast` PPO in 0.1.0. Each has a key of PPO's own, so no other agent takes it.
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


def former_recipe(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gives the defaults that a run began with, where today's differ.

    Args:
        stored: Its `config.json`, whose versions stay those of its first start.
        settings: What that resolves to.
    """
    is_fast_ppo = settings["preset"] == "fast" and ADDED_SETTINGS.keys() <= settings.keys()
    if not is_fast_ppo or stored.get("versions.volley-rl") != "0.1.0":
        return {}
    return _BEFORE_MOTION_LOSS if ADDED_SETTINGS.items() <= settings.items() else _BEFORE_AVERAGING
