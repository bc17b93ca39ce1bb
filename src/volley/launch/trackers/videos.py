"""Records a game of the newest checkpoint now and then, with `volley eval`."""

import json
import subprocess

from volley.common import run_files
from volley.common.errors import RunError
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import subcommand
from volley.rl.storage.counters import passes_mark


def record_if_due(directory: RunDirectory, every_frames: int | None) -> None:
    if not every_frames:
        return
    folder = directory.path / run_files.VIDEOS
    recorded = [run_files.number_in(path.name, run_files.video) or 0 for path in folder.glob("*")]
    if not passes_mark(max(recorded, default=0), directory.checkpoint_frames() or 0, every_frames):
        return
    folder.mkdir(exist_ok=True)
    unnamed = folder / run_files.UNFINISHED_VIDEO  # a newer checkpoint may come before it starts
    flags = "--episodes=1", f"--video={unnamed}", "--overwrite", "--json"
    result = subprocess.run(
        [*subcommand.COMMAND, "eval", *flags, "--", directory.path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env=subcommand.child_environment(),
    )
    if result.returncode:
        raise RunError(result.stderr.strip())
    unnamed.rename(folder / run_files.video(json.loads(result.stdout)["checkpoint_frames"]))
