"""`volley export`."""

import re
from collections.abc import Sequence
from pathlib import Path

from volley.common import files
from volley.launch.config.resolve import Layer
from volley.launch.policy.sources import open_policy
from volley.launch.rundir.run_directory import RunDirectory
from volley.rl.export import manifest, saved_model

_SAVED_MODEL = re.compile(
    r"(saved_model|fingerprint)\.pb|assets|variables(/variables\.(index|data-\d+-of-\d+))?"
)
_MANIFEST_START = re.compile(rb'\{\s*"format": \d+,\s*"agent":')
# tf2onnx stores the name of the converted function, which tells our model from one of the user's.
_ONNX_FILE, _ONNX_MARK = "policy.onnx", b"converted from b'__inference_predict_"


def export(
    run: str,
    out: Path,
    *,
    checkpoint_name: str | None,
    with_onnx: bool,
    overwrite: bool,
    layers: Sequence[Layer] = (),
) -> None:
    RunDirectory(run).require_config()
    kind = files.FolderKind("an export", _is_export, _is_export_file)
    kind.check_replaceable(out)
    policy = open_policy(run, checkpoint_name, layers)
    with files.creating_folder(out, overwrite, kind) as folder:
        if with_onnx:
            from volley.rl.export import onnx_model

            onnx_model.save(policy, folder)
        saved_model.save(policy, folder)
    print(f"Exported {policy.manifest.name} at {policy.manifest.frames:,} frames to {out}")


def _is_export(folder: Path) -> bool:
    """Other programs have a policy.json too."""
    path = folder / manifest.FILE
    return path.is_file() and bool(_MANIFEST_START.match(path.read_bytes()))


def _is_export_file(folder: Path, path: Path) -> bool:
    if str(path) == _ONNX_FILE:
        return (folder / path).is_file() and _ONNX_MARK in (folder / path).read_bytes()
    return str(path) == manifest.FILE or bool(_SAVED_MODEL.fullmatch(str(path)))
