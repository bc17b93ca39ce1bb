"""`volley export`."""

from volley.common import extras, files
from volley.common.errors import InputError
from volley.launch.cli import flags, policy_commands

COMMAND = flags.Command(
    "export",
    "Write a run's policy as a SavedModel, which plays without Volley.",
    {
        "out=DIR": "the folder to make",
        "onnx": "also write policy.onnx into it",
        **policy_commands.OPEN_FLAGS,
        "overwrite": "replace an earlier export in that folder",
    },
    operand="RUN",
)


def run(parsed: flags.Parsed) -> None:
    if not parsed["out"]:
        raise InputError("volley export needs --out=DIR")
    if parsed["onnx"]:
        extras.require("onnx", "--onnx")
    layers = flags.layers(parsed)
    out = files.typed_path(parsed["out"])
    files.check_output(out, parsed["overwrite"], is_folder=True)

    def work() -> None:
        from volley.launch.policy.export import export

        export(
            parsed["operand"],
            out,
            checkpoint_name=parsed["checkpoint"],
            with_onnx=parsed["onnx"],
            overwrite=parsed["overwrite"],
            layers=layers,
        )

    policy_commands.run("export", work, out)
