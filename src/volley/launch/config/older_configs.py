"""What a `config.json` from an earlier release lacks, and the defaults that it was made with."""

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]

# Each setting that came later, with the value at which a run goes on as it began.
_SINCE_MOTION_LOSS: Settings = {
    "agent.rate_decay_power": 1.0,
    "agent.least_advantage_spread": 0.0,
    "agent.motion_forecast_weight": 0.0,
    "agent.motion_forecast_decay": 0.85,
    "agent.average_updates": 1,
}
_SINCE_0_2_0: Settings = {
    "agent.normalize_observations": False,
    "agent.padding": "valid",
    "agent.scale_rewards": False,
    "agent.last_action_and_reward": False,
    "agent.lstm_skip_connection": True,
    "agent.split_features": True,
    "agent.head_units": 0,
    "agent.sum_over_time": False,
    "agent.uniform_warmup": True,
    "env.keep_statistics": False,
    "env.largest_bound": 1e6,
}
ADDED_SETTINGS: Settings = {**_SINCE_MOTION_LOSS, **_SINCE_0_2_0}

# The two recipes of `fast` PPO in 0.1.0.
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
    **_SINCE_MOTION_LOSS,
}


def former_recipe(stored: Settings, settings: Settings) -> Settings:
    """Gives the defaults that a run began with, where today's differ.

    Args:
        stored: Its `config.json`, whose versions stay those of its first start.
        settings: What that resolves to.
    """
    # By the values, because a resume completes the file, and a sweep hands them on to new runs.
    former = {key: value for key, value in _SINCE_0_2_0.items() if key in settings}
    if not former.items() <= settings.items():
        return {}
    is_fast_ppo = settings["preset"] == "fast" and _SINCE_MOTION_LOSS.keys() <= settings.keys()
    if not is_fast_ppo or stored.get("versions.volley-rl") != "0.1.0":
        return former
    lacks_motion_loss = _SINCE_MOTION_LOSS.items() <= settings.items()
    return former | (_BEFORE_MOTION_LOSS if lacks_motion_loss else _BEFORE_AVERAGING)
