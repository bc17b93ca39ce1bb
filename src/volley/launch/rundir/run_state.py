"""Tells from outside whether a run and its roles live. It takes no lock and writes nothing."""

import fcntl
import itertools
import socket
import struct
import time
from typing import Any, Literal, NamedTuple

import psutil

from volley.common import run_files
from volley.common.errors import InputError
from volley.envs.scores import SCORE_WINDOW_GAMES
from volley.launch.rundir.stored_runs import StoredRun
from volley.launch.system import exit_report

StateName = Literal[
    "running", "stalled", "finished", "stopped", "pruned", "dead", "queued", "missing", "damaged"
]

# The launcher rewrites roles.json every 4 s. The rest is for caches and clocks that differ.
_HEARTBEAT_SECONDS = 60
_STALL_SECONDS = 30
_SILENCE_SECONDS = 10
_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


class State(NamedTuple):
    name: StateName
    reason: str

    @property
    def is_live(self) -> bool:
        return self.name in ("running", "stalled")


def state_of(run: StoredRun) -> State:
    try:
        return State("damaged", run.damage) if run.damage else _state_of(run)
    except InputError as error:
        return State("damaged", str(error))


def _state_of(run: StoredRun) -> State:
    if not run.settings:
        return State("missing", "planned, but not begun")
    # In the order in which an ending run gives them up, so that it never looks dead.
    is_locked = _is_locked(run)
    roles, heartbeat_at = roles_of(run), run.written_at(run_files.ROLES)
    silent_seconds = time.time() - (heartbeat_at or 0)
    may_have_roles = any(role["health"] != "gone" for role in roles)
    if is_locked or (may_have_roles and silent_seconds < _HEARTBEAT_SECONDS):
        return _live_state(run, roles, silent_seconds)
    summary = run.document(run_files.SUMMARY)
    if summary and summary["frames"] >= run.settings["frames"]:
        return State("finished", "it used its budget")
    if summary and summary.get("dataset_ended"):
        return State("finished", "its dataset ended")
    if summary and summary.get("stopped_by_hook"):
        return State("finished", f"it was stopped by the hook {summary['stopped_by_hook']}")
    if summary and _has_reached(summary, run.settings.get("stop_at_score")):
        return State("finished", "it reached its stop score")
    if run.is_pruned:
        return State("pruned", "the search gave up its trial")
    if heartbeat_at:
        return State("dead", "its launcher was killed, or its machine was lost")
    if summary:
        return State("stopped", "it was saved before its budget was used")
    if run.written_at(run_files.STARTS):
        return State("dead", "it ended without a summary")
    if error := _start_up_error(run):
        return State("dead", f"it could not start: {error.splitlines()[0]}")
    return State("queued", "it has not started")


def roles_of(run: StoredRun) -> list[dict[str, Any]]:
    """Gives the entries of roles.json, each with its `health`.

    A damaged one counts as empty. It tells only of the moment, and a live run soon rewrites it.
    """
    try:
        return [role | {"health": _health(role)} for role in run.document(run_files.ROLES) or []]
    except InputError:
        return []


def _health(role: dict[str, Any]) -> str:
    if role.get("state") == "away":
        return "away"
    if role.get("host") == socket.gethostname() and role.get("pid"):
        try:
            status = psutil.Process(role["pid"]).status()
        except psutil.NoSuchProcess:
            return "gone"
        except psutil.AccessDenied:
            status = psutil.STATUS_RUNNING
        if status == psutil.STATUS_ZOMBIE:
            return "gone"
        if status == psutil.STATUS_STOPPED:
            return "paused"
    if role.get("state") == "starting":
        return "starting"
    return "silent" if (role.get("silent_seconds") or 0) > _SILENCE_SECONDS else "running"


def _is_locked(run: StoredRun) -> bool:
    """Not for the process that holds the lock: closing any copy of the file would free it."""
    try:
        with (run.path / run_files.LOCK).open("rb") as file:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except OSError:  # no such file, or a file system without locks
        return False
    return _FLOCK.unpack(answer)[0] != fcntl.F_UNLCK


def _start_up_error(run: StoredRun) -> str | None:
    """Gives the error with which a sweep's run has ended since it was last planned."""
    name = run_files.EXIT if run.written_at(run_files.EXIT) else run_files.TRAIN_LOG
    if (run.written_at(name) or 0) <= (run.written_at(run_files.CONFIG) or 0):
        return None
    if name == run_files.EXIT:
        return exit_report.parse((run.path / name).read_bytes(), run.path / name).error
    # Volley 0.2.0 left only the log. Later versions write the exit file before they print anything.
    errors = [line for line in run.last_lines(name) if line.startswith(b"volley: ")]
    return errors[-1].removeprefix(b"volley: ").decode(errors="replace") if errors else None


def _has_reached(summary: dict[str, Any], score: float | None) -> bool:
    has_window = summary["episodes"] >= SCORE_WINDOW_GAMES
    mean_score = summary.get("mean_score")
    return score is not None and has_window and mean_score is not None and mean_score >= score


def _live_state(run: StoredRun, roles: list[dict[str, Any]], silent_seconds: float) -> State:
    settings, now = run.settings, time.time()
    if any(role["role"] == "learner" and role["health"] == "paused" for role in roles):
        return State("stalled", "its learner is paused, as by Ctrl-Z")
    if roles and silent_seconds > _HEARTBEAT_SECONDS:
        return State("stalled", f"its launcher has been silent for {silent_seconds:.0f} s")
    started_at = max(run.written_at(name) or 0 for name in (run_files.CONFIG, run_files.STARTS))
    lines = run.recent_metrics(10)
    logged_at = run.written_at(run_files.METRICS) or 0
    log_seconds = settings.get("learner.log_seconds", 0)
    away = "; a role is away" if any(role["health"] == "away" for role in roles) else ""
    if not lines or logged_at < started_at or _is_at_old_checkpoint(run, lines[-1], started_at):
        if now - started_at > log_seconds + settings.get("launcher.compile_seconds", 0):
            return State(
                "stalled", f"no batch in the {now - started_at:.0f} s since it began{away}"
            )
        return State("running", f"it is starting{away}")
    gaps = [b["wall_seconds"] - a["wall_seconds"] for a, b in itertools.pairwise(lines)]
    if now - logged_at > max(log_seconds + _STALL_SECONDS, 3 * max(gaps, default=0)):
        return State("stalled", f"no progress for {now - logged_at:.0f} s{away}")
    return State("running", f"it logged {max(now - logged_at, 0):.0f} s ago{away}")


def _is_at_old_checkpoint(run: StoredRun, line: dict[str, float], started_at: float) -> bool:
    """A resume cuts the metrics back, which makes the file look new."""
    frames = run.checkpoint_frames() or 0
    saved_at = run.written_at(f"{run_files.CHECKPOINTS}/{run_files.checkpoint(frames)}")
    return saved_at is not None and saved_at < started_at and line["frames"] <= frames
