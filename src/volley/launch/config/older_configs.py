"""The settings that a config from an earlier release lacks. Add each new setting here."""

from collections.abc import Mapping
from typing import Any

_SINCE_0_2_0: Mapping[str, Any] = {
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
    "env.mask_actions": False,
    "env.log_info": False,
}
# Each has the value at which a run that lacks it goes on as it began.
ADDED_SETTINGS: Mapping[str, Any] = {
    "agent.rate_decay_power": 1.0,
    "agent.least_advantage_spread": 0.0,
    "agent.motion_forecast_weight": 0.0,
    "agent.motion_forecast_decay": 0.85,
    "agent.average_updates": 1,
    "agent.rescale_latent": False,
    "agent.adam_weight_decay": 0.0,
    "agent.reset_updates": 0,
    "agent.reset_kept_share": 0.5,
    "agent.reset_budget_share": 0.85,
    "agent.annealing_updates": 0,
    "agent.first_return_steps": None,
    "agent.first_discount": None,
    "agent.target_share": 1.0,
    "agent.shift_pixels": 0,
    "agent.intensity_noise": 0.0,
    "agent.bound_deviations": 10.0,
    "agent.initial_log_deviation": -0.5,
    "agent.reward_unit_steps": 0,
    "agent.noise_hold_steps": 1,
    **_SINCE_0_2_0,
    "env.kwargs": "{}",
    "env.wrappers": (),
    "env.vectorize": False,
    "hooks": (),
    "init_parts": "all",
    "tracker.name": None,
    "tracker.project": None,
    "tracker.group": None,
    "tracker.video_every_frames": None,
    "tracker.wait_seconds": 30.0,
    "actors.inference": "auto",
    "actors.inference_workers": None,
    "tables.engine": "native",  # either engine goes on from the other's saves
    "launcher.trusted_network": False,  # only the user can declare that
}


def is_older(settings: Mapping[str, Any]) -> bool:
    """Whether a run has the settings of an earlier release.

    Its version would not tell, because a sweep passes these settings on to its new runs.
    """
    return all(settings.get(key, value) == value for key, value in _SINCE_0_2_0.items())
