"""The names of the files in a run directory. docs/run-directory.md says what each holds."""

import re
from collections.abc import Callable

CONFIG = "config.json"
ROLES = "roles.json"
STARTS = "starts.json"
SUMMARY = "summary.json"
EXIT = "exit.json"
EPISODES = "episodes.csv"
EVALUATIONS = "evaluations.csv"
METRICS = "metrics.jsonl"
NON_FINITE_BATCH = "non_finite_batch.npz"
SLURM_SCRIPT = "job.sbatch"
LOCK = ".lock"
SWEEP_INDEX = "sweep.json"  # in a sweep's folder
SEARCH = "search.json"  # beside it, if the sweep is a search
TRIAL = "trial.json"  # in the folder of each of its trials

# Folders
CHECKPOINTS = "checkpoints"
LOGS = "logs"
MLFLOW_STORE = "mlruns"  # on Vertex AI. Elsewhere it is in the current folder
PLUGINS = "plugins"
REPLAY = "replay"
TENSORBOARD = "tensorboard"
VIDEOS = "videos"

PLUGIN_INDEX = f"{PLUGINS}/index.json"
TRAIN_LOG = f"{LOGS}/train.log"  # the output of a run that a sweep has started
SLURM_JOB_ID = f"{LOGS}/job-id"
SLURM_LOG = f"{LOGS}/slurm-%j.log"  # Slurm fills in the job's id
SLURM_ARRAY_LOG = f"{LOGS}/slurm-%A_%a.log"

# Inside CHECKPOINTS
CHECKPOINT_SUFFIX = ".npz"
BEST = f"best{CHECKPOINT_SUFFIX}"
BEST_TRAINING = f"best-training{CHECKPOINT_SUFFIX}"

# Inside REPLAY
REPLAY_SHARD = "shard-{}-of-{}"
REPLAY_INDEX = "index.npz"
REPLAY_UNFINISHED = "unfinished"  # where Reverb writes
REPLAY_MANIFEST = "manifest.json"  # in each of Reverb's numbered saves

# Inside VIDEOS
UNFINISHED_VIDEO = ".unfinished.mp4"

# Suffixes for a file that is renamed because it is damaged, or is not the run's own
DAMAGED = ".damaged"
OTHER = ".other"


def checkpoint(frames: int) -> str:
    return f"frames-{frames:013d}{CHECKPOINT_SUFFIX}"


def milestone(frames: int) -> str:
    return f"milestone-{frames:013d}{CHECKPOINT_SUFFIX}"


def video(frames: int) -> str:
    return f"frames-{frames:013d}.mp4"


def replay_segment(number: int) -> str:
    return f"segment-{number:08d}.npz"


def events(generation: int) -> str:
    return f"{TENSORBOARD}/events.out.tfevents.{generation:06d}.volley"


def key(launch_id: str | None) -> str:
    """Only a job on Vertex AI keeps its key in a file."""
    return f".key-{launch_id}"


def log(name: str) -> str:
    return f"{LOGS}/{name.replace(' ', '-')}.log"


def number_in(name: str, name_of: Callable[[int], str]) -> int | None:
    """Inverts a function that numbers names, such as `checkpoint`, or else gives None."""
    digits = re.search(r"[0-9]+", name)
    return int(digits[0]) if digits and name == name_of(int(digits[0])) else None
