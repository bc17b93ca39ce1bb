"""The names of the files in a run directory. docs/run-directory.md says what each holds."""

CONFIG = "config.json"
ROLES = "roles.json"
STARTS = "starts.json"
SUMMARY = "summary.json"
EPISODES = "episodes.csv"
EVALUATIONS = "evaluations.csv"
METRICS = "metrics.jsonl"
NON_FINITE_BATCH = "non_finite_batch.npz"
SLURM_SCRIPT = "job.sbatch"

# Folders
CHECKPOINTS = "checkpoints"
LOGS = "logs"
PLUGINS = "plugins"
REPLAY = "replay"
TENSORBOARD = "tensorboard"
