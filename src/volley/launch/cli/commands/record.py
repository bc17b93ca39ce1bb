"""`volley record`."""

from volley.common import extras
from volley.common.errors import InputError
from volley.launch.cli import flags, policy_commands
from volley.launch.system import cores

COMMAND = flags.Command(
    "record",
    "Play whole games, and write every step as Arrow or Parquet.",
    {
        "out=PATH": "ends in .parquet, .feather, .arrow or .arrows; - is standard output",
        **policy_commands.PLAY_FLAGS,
        "overwrite": "replace the file if it exists",
    },
    operand="RUN|POLICY|random",
)


def run(parsed: flags.Parsed) -> None:
    options = policy_commands.play_options(parsed)
    if parsed["out"] is None:
        raise InputError("volley record needs --out=PATH, or --out=- for standard output")
    extras.require("data", "volley record")
    from volley.rl.data.outputs import Output

    output = Output(parsed["out"], parsed["overwrite"])

    def work() -> None:
        from volley.launch.policy.record import record

        record(**options, output=output, threads=cores.allowed_cores())

    policy_commands.run("record", work, output.path)
