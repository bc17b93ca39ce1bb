"""`volley record`."""

from volley.common import extras
from volley.common.errors import InputError
from volley.launch.cli import flags
from volley.launch.system import forking, runtime

COMMAND = flags.Command(
    "record",
    "Play whole games, and write every step as Arrow or Parquet.",
    {
        "out=PATH": "ends in .parquet, .feather, .arrow or .arrows; - is standard output",
        "episodes=N": "the default is 30",
        "env=NAME": "the default is the run's own, or pong",
        "protocol=NAME": "sticky or classic; the default is the run's own, or sticky",
        "set=KEY=VALUE": "env.*, launcher.hang_seconds or launcher.compile_seconds; repeatable",
        "checkpoint=NAME": "newest (the default), best, or a file in the run's checkpoints/",
        "seed=N": "the default is 1",
        "overwrite": "replace the file if it exists",
    },
    operand="RUN|POLICY|random",
)


def run(parsed: flags.Parsed) -> None:
    layers = flags.layers({**parsed, "seed": None})
    if parsed["out"] is None:
        raise InputError("volley record needs --out=PATH, or --out=- for standard output")
    extras.require("data", "volley record")
    from volley.rl.data.outputs import Output

    output = Output(parsed["out"], parsed["overwrite"])

    def work() -> None:
        runtime.import_tensorflow()
        from volley.launch.policy.record import record
        from volley.launch.system.cores import allowed_cores

        # One thread: a batch this small gains nothing from more.
        runtime.start_tensorflow(threads=1, uses_gpu=False)
        record(
            parsed["operand"],
            layers,
            output,
            checkpoint_name=parsed["checkpoint"],
            episodes=parsed["episodes"] or 30,
            seed=1 if parsed["seed"] is None else parsed["seed"],
            threads=allowed_cores(),
        )

    forking.run_watched("record", work, output.path)
