"""Gathers each run's status from its files, as the object that `--json` prints."""

import collections
import dataclasses
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from volley.common import files, run_files
from volley.common.errors import InputError, parsing
from volley.launch.rundir import run_state, stored_runs
from volley.launch.rundir.stored_runs import StoredRun
from volley.launch.status import bottleneck, text

_RECENT_LINES = 12  # a minute, by default
_SUMMARY_FIELDS = "frames steps episodes learner_steps wall_seconds frames_per_second mean_score"

Line = Mapping[str, float]


def status(folders: Sequence[str], as_json: bool) -> None:
    runs = stored_runs.find(folders, allows_damage=True)
    statuses = [status_of(run) for run in runs]
    counts = collections.Counter(each["state"] for each in statuses)
    if len(folders) == len(runs) == 1 and runs[0].path == files.typed_path(folders[0]):
        print(json.dumps(statuses[0]) if as_json else text.of_run(statuses[0]))
    elif as_json:
        print(json.dumps({"counts": counts, "runs": statuses}))
    else:
        print(text.of_runs(statuses, counts))


def status_of(run: StoredRun) -> dict[str, Any]:
    """Gives what `--json` prints. What is not known is None."""
    try:
        with parsing(run.path):
            return _status_of(run)
    except (InputError, OSError) as error:
        return _status_of(dataclasses.replace(run, damage=str(error)))


def _status_of(run: StoredRun) -> dict[str, Any]:
    state, settings = run_state.state_of(run), run.settings
    is_readable = state.name != "damaged"
    lines = run.recent_metrics(_RECENT_LINES) if is_readable else []
    last = lines[-1] if lines else {}
    # A resume removes the summary only once its learner is up.
    summary = (is_readable and not state.is_live and run.document(run_files.SUMMARY)) or last
    means = {
        name: statistics.fmean(line[name] for line in lines if name in line)
        for name in sorted({name for line in lines for name in line})
    }
    shares = _time_shares(means)
    slowest = bottleneck.find(shares, settings)
    rate = _recent_rate(lines, "frames") or last.get("frames_per_second")
    seconds_left = None
    if rate and state.name == "running":
        seconds_left = max(settings["frames"] - last["frames"], 0) / rate
    roles = run_state.roles_of(run) if is_readable else []
    return {
        "path": str(run.path),
        "state": state.name,
        "reason": state.reason,
        "variant": run.variant,
        "agent": settings.get("agent.name"),
        "env": run.env or None,
        "protocol": settings.get("env.protocol"),
        "seed": run.seed if run.env else None,
        "budget_frames": settings.get("frames"),
        **{name: _finite(summary.get(name)) for name in _SUMMARY_FIELDS.split()},
        "checkpoint_frames": run.checkpoint_frames() if is_readable else None,
        "recent_frames_per_second": rate,
        "recent_updates_per_second": _recent_rate(lines, "learner_steps"),
        "seconds_left": seconds_left,
        "policy_lag_batches": means.get("policy_lag_batches"),
        "table_unrolls": last.get("table_unrolls"),
        "replay_size": last.get("replay_size"),
        "replay_fill": _replay_fill(last, settings),
        "time_shares": shares,
        "bottleneck": slowest._asdict() if slowest else None,
        "roles": roles if state.is_live else [role | {"health": "gone"} for role in roles],
    }


def _time_shares(means: Line) -> dict[str, dict[str, float]]:
    shares: dict[str, dict[str, float]] = {}
    for name, share in means.items():
        if name.startswith("time_share/"):
            _, role, activity = name.split("/", 2)
            shares.setdefault(role, {})[activity] = share
    return shares


def _recent_rate(lines: Sequence[Line], counter: str) -> float | None:
    """Leaves out the time before the latest start."""
    starts = [index for index, line in enumerate(lines) if "start_up_seconds" in line]
    lines = lines[max(starts, default=0) :]
    seconds = lines[-1]["wall_seconds"] - lines[0]["wall_seconds"] if lines else 0
    return (lines[-1][counter] - lines[0][counter]) / seconds if seconds > 0 else None


def _replay_fill(line: Line, settings: Mapping[str, Any]) -> float | None:
    capacity = settings.get("agent.replay_steps", 0) // settings.get("agent.stride_steps", 1)
    return line["replay_size"] / capacity if capacity and "replay_size" in line else None


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None
