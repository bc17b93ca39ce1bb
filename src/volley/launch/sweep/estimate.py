"""What a sweep will cost, from a short trial of each variant on this machine."""

import dataclasses
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from volley.common import run_files
from volley.common.errors import RunError
from volley.launch.config.resolve import resolve
from volley.launch.rundir import plugin_copies
from volley.launch.rundir.run_directory import FORMAT, RunDirectory
from volley.launch.sweep import run_process
from volley.launch.sweep.checks import CheckedRun
from volley.launch.sweep.slots import Slot

_TRIAL_BATCHES = 4
_TRIAL_STEPS = 1500
_RECORD_BYTES_PER_SECOND = 600  # metrics and TensorBoard's events, at the default interval
_SAVED_COPIES = {"native": 1, "reverb": 2}  # of a replay buffer


class _Trial(NamedTuple):
    frames_per_second: float
    start_up_seconds: float
    checkpoint_bytes: int


def describe(
    runs: Sequence[CheckedRun], done_frames: Sequence[int], slot: Slot, at_once: int, drops: bool
) -> str:
    trials: dict[str, _Trial] = {}
    for run in runs:
        if run.planned.variant not in trials:
            trials[run.planned.variant] = _try(run, slot)
    seconds, kept_bytes = [], 0.0
    for run, done in zip(runs, done_frames, strict=True):
        config, trial = run.setup.config, trials[run.planned.variant]
        seconds.append(trial.start_up_seconds + (config.frames - done) / trial.frames_per_second)
        milestones = config.frames // (config.checkpoint.milestone_frames or config.frames + 1)
        kept_bytes += trial.checkpoint_bytes * (config.checkpoint.keep + 1 + milestones)
        kept_bytes += _RECORD_BYTES_PER_SECOND * seconds[-1]
    replays = [
        run.replay_bytes * _SAVED_COPIES[run.setup.config.tables.engine]
        for run in runs
        if run.setup.config.checkpoint.replay_seconds is not None
    ]
    replay_bytes = sum(sorted(replays)[-at_once:] if drops else replays)
    ends = [0.0] * at_once
    for run_seconds in seconds:
        ends[ends.index(min(ends))] += run_seconds
    return "\n".join(
        [
            *(f"  {name}: {t.frames_per_second:,.0f} frames/s" for name, t in trials.items()),
            f"At this machine's speed, about {max(ends) / 3600:.2f} hours "
            f"({sum(seconds) * slot.core_count / 3600:.2f} core hours).",
            f"About {(kept_bytes + replay_bytes) / 1e9:.2f} GB of disk, of which "
            f"{replay_bytes / 1e9:.2f} GB are saved replays.",
        ]
    )


def _try(run: CheckedRun, slot: Slot) -> _Trial:
    config = run.setup.config
    experience, settings = config.agent.experience, config.flat()
    steps = max(_TRIAL_BATCHES * experience.batch_unrolls * experience.length_steps, _TRIAL_STEPS)
    brief: dict[str, Any] = {"frames": steps * run.spec.frames_per_step, "stop_at_score": None}
    brief |= {"evaluator.every_frames": None, "checkpoint.replay_seconds": None}
    brief |= {"hooks": (), "tracker.name": None}
    if not slot.gpus:  # as on a cluster's login node
        brief |= {key: "cpu" for key in settings if key.endswith(".device")}
        brief["learner.device_count"] = 1
    # A replay buffer that warms up trains nothing, which would count as speed.
    brief |= {"agent.warmup_steps": 0} if "agent.warmup_steps" in settings else {}
    with tempfile.TemporaryDirectory(prefix="volley-") as scratch:
        directory = RunDirectory(scratch)
        with directory.locked(None):
            directory.write_config(
                dataclasses.asdict(resolve({"format": FORMAT, **settings}, brief)),
                plugin_copies.read(run.user_modules),
            )
        training = run_process.start(directory.path, slot.env, slot.cores)
        try:
            while (status := training.poll().status) is None:
                time.sleep(0.1)
        finally:
            training.stop()
        if status:
            output = (directory.path / run_files.TRAIN_LOG).read_text(errors="replace")
            raise RunError(f"the trial of {run.planned.path} failed:\n{output}")
        summary = directory.document(run_files.SUMMARY)
        rate = summary["frames_per_second"]
        sizes = [path.stat().st_size for path in (directory.path / run_files.CHECKPOINTS).iterdir()]
    return _Trial(rate, max(summary["wall_seconds"] - summary["frames"] / rate, 0), max(sizes))
