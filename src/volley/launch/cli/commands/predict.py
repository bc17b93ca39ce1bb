"""`volley predict`."""

from volley.common import extras
from volley.common.errors import InputError
from volley.launch.cli import flags, policy_commands
from volley.launch.system import cores

COMMAND = flags.Command(
    "predict",
    "Predict actions, values and probabilities for a table or stream of observations.",
    {
        "input=PATH": "a Parquet or Arrow file, a folder of them, host:port, or - for a pipe",
        "output=PATH": "a .parquet, .feather, .arrow or .arrows file, or - for an Arrow stream",
        "keep=A,B": "columns to pass through",
        "episode_column=NAME": "the ids by which recurrent state is kept; the default is episode",
        "ray": "spread a folder's files over a private Ray instance",
        "ray_address=ADDRESS": "spread them over this Ray cluster",
        **policy_commands.OPEN_FLAGS,
        "overwrite": "replace the output file if it exists",
    },
    operand="POLICY|RUN",
)


def run(parsed: flags.Parsed) -> None:
    if not parsed["input"] or not parsed["output"]:
        raise InputError("volley predict needs --input=PATH and --output=PATH. Either may be -")
    layers = flags.layers(parsed)
    extras.require("data", "volley predict")
    if on_ray := bool(parsed["ray"] or parsed["ray_address"]):
        extras.require("ray", "Running on Ray")
    from volley.rl.data.outputs import Output

    output = Output(parsed["output"], parsed["overwrite"])
    threads = cores.allowed_cores()

    def work() -> None:
        from volley.launch.policy.predict import predict

        rows = predict(
            parsed["operand"],
            parsed["input"],
            output,
            layers=layers,
            kept=list(dict.fromkeys(parsed["keep"].split(","))) if parsed["keep"] else [],
            episode_column=parsed["episode_column"],
            checkpoint_name=parsed["checkpoint"],
            threads=threads,
            on_ray=on_ray,
            ray_address=parsed["ray_address"],
        )
        if output.path:
            print(f"Wrote {rows:,} rows to {output.path}")

    policy_commands.run("predict", work, output.path, threads)
