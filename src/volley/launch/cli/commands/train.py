"""`volley train`."""

import time

from volley.common import buckets, files
from volley.common.errors import InputError
from volley.launch.cli import flags
from volley.launch.config import cluster_file, config_files
from volley.launch.rundir import run_state, stored_runs
from volley.launch.rundir.run_directory import RunDirectory
from volley.launch.system import forking, runtime
from volley.rl.storage import saved_replay

COMMAND = flags.Command(
    "train",
    "Train an agent, or resume the run in --run_dir.",
    {
        **flags.RECIPE,
        **flags.RUN,
        "launcher=NAME": "local (the default), inline (threads), ray, slurm, ssh or vertex",
        "cluster=FILE": "the roles and their hosts, for the last four",
        "drop_replay": "delete the saved replay buffer if the run in --run_dir ends finished",
        "debug": "run inline and eagerly, with no watchdog",
        "dry_run": "check everything, and print the config or what the launcher would run",
    },
)


def run(parsed: flags.Parsed) -> None:
    started_at = time.monotonic() - time.process_time()  # with the time that Python took to start
    layers = flags.layers(parsed)
    cluster = cluster_file.read(files.typed_path(parsed["cluster"])) if parsed["cluster"] else None
    directory = parsed["run_dir"] and RunDirectory(buckets.mount_path(parsed["run_dir"]))
    if parsed["drop_replay"] and not directory:
        raise InputError("--drop_replay needs --run_dir")
    stored = directory.stored_config() if directory else None

    def work() -> None:
        runtime.import_tensorflow()
        from volley.launch.train.training import train

        train(layers, parsed["run_dir"], cluster, started_at, parsed["debug"], parsed["dry_run"])

    if parsed["debug"] or config_files.launcher([stored or {}, *layers]) == "inline":
        forking.run_watched("train", work)  # its roles are threads, so no reaper watches them
    else:
        work()
    if parsed["drop_replay"] and not parsed["dry_run"] and directory.stored_config():
        (stored_run,) = stored_runs.find([str(directory.path)])
        if run_state.state_of(stored_run).name == "finished":
            saved_replay.drop(directory.path)
