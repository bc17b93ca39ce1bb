"""Finds a run's bottleneck from the roles' shares of time, and the setting that would ease it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Shares of wall time spent waiting.
_NEVER_IDLE, _OFTEN_IDLE = 0.05, 0.2

_LONGER_UNROLLS = "raise agent.unroll_steps, which changes the recipe"
_REMEDIES = {
    "environment": ("actors.count", "raise actors.count or actors.threads, given the cores"),
    "inference": ("actors.count", "raise actors.count, or set actors.inference=central on a GPU"),
    "writing": ("actors.count", "raise actors.count, given the cores"),
    "weights": ("agent.unroll_steps", _LONGER_UNROLLS),
    "publishing": ("agent.unroll_steps", _LONGER_UNROLLS),
    "records": ("checkpoint.every_seconds", "raise checkpoint.every_seconds"),
}


class Bottleneck(NamedTuple):
    role: str  # learner, actor, inference or both
    activity: str
    setting: str
    advice: str


def find(
    shares: Mapping[str, Mapping[str, float]], settings: Mapping[str, Any]
) -> Bottleneck | None:
    """Takes each role's shares of time by activity. The side that waits less is the slower."""
    learner, actor = shares.get("learner", {}), shares.get("inference") or shares.get("actor", {})
    if "waiting" not in learner:
        return None
    learner_idle, actor_idle = learner["waiting"], actor.get("waiting", 1.0)
    if settings.get("agent.schedule") == "lockstep" and settings.get("agent.lag_rounds") == 0:
        if min(learner_idle, actor_idle) >= _OFTEN_IDLE:
            advice = "they take turns; agent.lag_rounds=1 overlaps them, and changes the recipe"
            return Bottleneck("both", "waiting", "agent.lag_rounds", advice)
    elif learner_idle >= _NEVER_IDLE and max(learner_idle, actor_idle) < _OFTEN_IDLE:
        advice = "they are in balance; more cores, with a higher actors.count, help both"
        return Bottleneck("both", "working", "actors.count", advice)
    role = "learner" if learner_idle < _NEVER_IDLE or learner_idle <= actor_idle else "actor"
    own = learner if role == "learner" else actor
    work = {name: share for name, share in own.items() if name != "waiting"}
    activity = max(work, key=work.__getitem__, default="training")
    if (
        role == "actor"
        and "inference" in shares
        and work.pop("environment", 0) < sum(work.values())
    ):
        activity = max(work, key=work.__getitem__)
        advice = "raise actors.inference_workers, given the cores or a GPU"
        return Bottleneck("inference", activity, "actors.inference_workers", advice)
    if activity in _REMEDIES:
        return Bottleneck(role, activity, *_REMEDIES[activity])
    advice = "use a GPU (learner.device) or more cores (learner.threads)"
    for passes in ("agent.samples_per_insert", "agent.epochs"):
        if settings.get(passes, 0) > 1:
            advice += f", or lower {passes}, which changes the recipe"
    return Bottleneck(role, activity, "learner.device", advice)
