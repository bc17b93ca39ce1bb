"""`volley export`."""

from volley.common import extras, files
from volley.common.errors import InputError
from volley.launch.cli import flags
from volley.launch.system import forking, runtime

COMMAND = flags.Command(
    "export",
    "Write a run's policy as a SavedModel, which plays without Volley.",
    {
        "out=DIR": "the folder to make",
        "onnx": "also write policy.onnx into it",
        "checkpoint=NAME": "newest (the default), best, or a file in the run's checkpoints/",
        "set=KEY=VALUE": "launcher.compile_seconds, the time that opening a run may take",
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
        runtime.import_tensorflow()
        runtime.start_tensorflow(threads=1, uses_gpu=False)
        from volley.launch.policy.export import export

        export(
            parsed["operand"],
            out,
            checkpoint_name=parsed["checkpoint"],
            with_onnx=parsed["onnx"],
            overwrite=parsed["overwrite"],
            layers=layers,
        )

    forking.run_watched("export", work, out)
