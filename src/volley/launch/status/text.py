"""What `volley status` prints for people."""

import collections
import datetime
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from volley.common import plugins, run_files
from volley.envs.scores import SCORE_WINDOW_GAMES
from volley.launch.rundir.stored_runs import short_paths
from volley.launch.system.display import format_score

Status = Mapping[str, Any]


def of_run(status: Status) -> str:
    heading = status["path"]
    if status["agent"]:
        env = status["env"] + (f" ({status['protocol']})" if status["protocol"] else "")
        heading += f": {status['agent']} on {env}, seed {status['seed']}"
    return "\n".join([heading, *_columns(list(_facts(status)))])


def of_runs(statuses: Sequence[Status], counts: collections.Counter[str]) -> str:
    rows = [("run", "agent", "env", "state", "frames", "budget", "score", "frames/s", "left")]
    paths = short_paths([Path(status["path"]) for status in statuses])
    for path, status in zip(paths, statuses, strict=True):
        rate = "recent_frames_per_second" if status["state"] == "running" else "frames_per_second"
        rows.append(
            (
                path,
                plugins.short_name(status["agent"] or "-"),
                plugins.short_name(status["env"] or "-"),
                status["state"],
                _number(status["frames"]),
                _number(status["budget_frames"]),
                _score(status["mean_score"]),
                _number(status[rate]),
                "-" if status["seconds_left"] is None else _duration(status["seconds_left"]),
            )
        )
    total = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    causes = [f"Damaged: {each['reason']}" for each in statuses if each["state"] == "damaged"]
    return "\n".join([*_columns(rows, first_number=4), "", *causes, total])


def _facts(status: Status) -> Iterator[tuple[str, str]]:
    yield "State", f"{status['state']}: {status['reason']}"
    if status["frames"] is not None:
        yield from _progress(status)
    if status["table_unrolls"] is not None:
        tables = f"{status['table_unrolls']:.0f} unrolls waiting"
        if status["replay_size"] is not None:
            tables += f"; {status['replay_size']:,.0f} windows in the replay buffer"
        if status["replay_fill"] is not None:
            tables += f" ({status['replay_fill']:.0%} full)"
        yield "Tables", tables
    if status["policy_lag_batches"] is not None:
        yield "Policy lag", f"{status['policy_lag_batches']:.1f} batches"
    for role, shares in status["time_shares"].items():
        largest_first = sorted(shares.items(), key=lambda pair: -pair[1])
        yield f"{role.title()} time", ", ".join(f"{s:.0%} {name}" for name, s in largest_first)
    if slowest := status["bottleneck"]:
        where = {"both": "learner and actors", "actor": "actors"}.get(
            slowest["role"], slowest["role"]
        )
        yield "Bottleneck", f"{where} ({slowest['activity']}): {slowest['advice']}"
    for role in status["roles"]:
        yield f"{role['role']} {role['index']}", _health(role)
    if status["state"] in ("dead", "stalled"):
        yield "Logs", f"{status['path']}/{run_files.LOGS}"
    if status["state"] in ("dead", "stopped", "damaged") and status["agent"]:
        yield "To resume", f"volley train --run_dir={shlex.quote(status['path'])}"


def _progress(status: Status) -> Iterator[tuple[str, str]]:
    frames, budget = status["frames"], status["budget_frames"]
    progress = f"{frames:,} of {budget:,} frames ({frames / max(budget, 1):.0%})"
    progress += f" in {_duration(status['wall_seconds'])}"
    if status["seconds_left"] is not None:
        progress += f", {_duration(status['seconds_left'])} left"
    yield "Progress", progress
    if status["checkpoint_frames"] is not None:
        yield "Checkpoint", f"at {status['checkpoint_frames']:,} frames"
    if status["mean_score"] is None:
        yield "Score", "no game yet"
    else:
        games = min(status["episodes"], SCORE_WINDOW_GAMES)
        yield "Score", f"{_score(status['mean_score'])} over the last {games} training games"
    if status["frames_per_second"]:
        rates = f"{status['frames_per_second']:,.0f} frames/s"
        if status["recent_updates_per_second"] is not None:
            rates += f"; lately {status['recent_frames_per_second']:,.0f} frames/s"
            rates += f" and {status['recent_updates_per_second']:,.1f} updates/s"
        yield "Rates", rates


def _health(role: Mapping[str, Any]) -> str:
    parts = [role["health"]]
    if role["health"] == "silent":
        parts = [f"silent for {role['silent_seconds']:.0f} s"]
    if role.get("pid"):
        parts.append(f"pid {role['pid']} on {role.get('host')}")
    if role.get("restarts"):
        parts.append(f"restarts: {role['restarts']}")
    return ", ".join(parts)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"


def _score(value: float | None) -> str:
    return "-" if value is None else format_score(value, separator=",")


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=min(round(seconds), 10**10)))


def _columns(rows: Sequence[Sequence[str]], first_number: int = 2) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index < first_number else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()
