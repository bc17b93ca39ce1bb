"""Trains with the real command, and reads its rate and its cost."""

import dataclasses
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from volley.common import files, run_files
from volley.launch.bench import usage
from volley.launch.config.run_config import RunConfig
from volley.launch.rundir.run_directory import config_document


def timed_run(config: RunConfig) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files.write_json(folder / "bench.json", config_document(dataclasses.asdict(config)))
        command = [sys.executable, "-m", "volley", "train", "--config=bench.json", "--run_dir=run"]
        used = usage.run(command, folder)
        summary = json.loads((folder / "run" / run_files.SUMMARY).read_text())
        lines = (folder / "run" / run_files.METRICS).read_text().splitlines()
    metrics = [json.loads(line) for line in lines]
    steady = metrics[1:] or metrics
    names = sorted({name for line in steady for name in line if name.startswith("time_share/")})
    shares = {
        name.removeprefix("time_share/"): statistics.fmean(m[name] for m in steady if name in m)
        for name in names
    }
    rate = summary["frames_per_second"]
    start_up_seconds = max(line.get("start_up_seconds", 0) for line in metrics)
    span_seconds = start_up_seconds, summary["wall_seconds"]
    busy_cores = used.busy_cores(*span_seconds)
    return {
        "frames_per_second": rate,
        "busy_cores": busy_cores,
        "core_seconds_per_frame": busy_cores / rate,
        "core_seconds_per_frame_by_role": {
            role: used.busy_cores(*span_seconds, role) / rate for role in usage.ROLES
        },
        "time_shares": shares,
        "start_up_seconds": start_up_seconds,
        "peak_resident_bytes": used.peak_resident_bytes,
        "actor_private_bytes": used.actor_private_bytes,
    }
