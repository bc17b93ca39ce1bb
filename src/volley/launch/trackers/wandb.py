"""Weights & Biases."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from volley.launch.trackers.tracker import DEFAULT_PROJECT, Outcome, TrackedRun, Tracker

_INIT_SECONDS = 15.0
_VIDEOS = "videos_sent"  # in the summary


class WandbTracker(Tracker):
    def __init__(self, run: TrackedRun) -> None:
        self._run = wandb.init(
            id=run.run_id,
            resume="allow",
            name=run.name,
            project=run.project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
            group=run.group,
            job_type=run.variant,
            dir=os.environ.get("WANDB_DIR") or run.directory,
            config=dict(run.config),
            allow_val_change=True,
            # Its output and its command line would be those of this process, and not of training.
            settings=wandb.Settings(init_timeout=_INIT_SECONDS, console="off", x_disable_meta=True),
        )
        self.location = str(Path(self._run.dir).parent) if self._run.offline else self._run.url
        self.last_frames = self._run.step - 1
        self.video_names = set(self._run.summary.get(_VIDEOS, []))

    def send_metrics(self, lines: Sequence[Mapping[str, float]]) -> None:
        for line in lines:
            self._run.log(dict(line), step=int(line["frames"]), commit=True)

    def send_video(self, path: Path) -> None:
        video = wandb.Video(str(path), caption=path.name, format=path.suffix[1:].lower())
        self._run.log({"video": video})
        self._run.summary[_VIDEOS] = sorted({*self.video_names, path.name})

    def finish(self, outcome: Outcome, summary: Mapping[str, Any]) -> None:
        self._run.summary.update({**summary, "outcome": outcome})
        self._run.finish(exit_code=int(outcome == "failed"))
