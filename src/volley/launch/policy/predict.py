"""`volley predict`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from volley.common import files
from volley.common.errors import InputError
from volley.launch.config.resolve import Layer
from volley.launch.policy.predict_on_ray import predict_on_ray
from volley.launch.policy.sources import open_policy
from volley.launch.system import ray_session, runtime
from volley.rl.data.inputs import Location, Part, open_parts
from volley.rl.data.outputs import Output
from volley.rl.export import manifest, prediction
from volley.rl.export.observations import Observations


def predict(
    operand: str,
    location: Location,
    output: Output,
    *,
    layers: Sequence[Layer] = (),
    kept: Sequence[str] = (),
    episode_column: str | None = None,
    checkpoint_name: str | None = None,
    threads: int = 1,
    on_ray: bool = False,
    ray_address: str | None = None,
) -> int:
    """Gives the number of rows."""
    with runtime.output_to_stderr(), contextlib.ExitStack() as stack:
        policy = open_policy(operand, checkpoint_name, layers)
        parts = open_parts(location)
        _check_not_an_input(parts, output)
        tables = [Observations(part, policy.manifest, kept, episode_column) for part in parts]
        schema = prediction.output_schema(policy.manifest, parts, kept)
        if on_ray:
            export, paths = _shared_paths(operand, parts)
            stack.enter_context(ray_session.connect(ray_address))
            predictions = predict_on_ray(export, paths, kept, episode_column, schema)
        else:
            tables.reverse()  # each is dropped once it is done, with its open episodes
            predictions = (
                batch
                for _ in parts
                for batch in prediction.predict(policy, tables.pop(), schema, threads)
            )
        rows = 0
        with output.writing(schema) as write:
            for batch in predictions:
                write(batch)
                rows += batch.num_rows
    return rows


def _check_not_an_input(parts: Sequence[Part], output: Output) -> None:
    is_taken = output.path is not None and output.path.exists()
    if is_taken and any(part.path and part.path.samefile(str(output.path)) for part in parts):
        raise InputError(f"{output.path} is also an input. Write the predictions elsewhere")


def _shared_paths(operand: str, parts: Sequence[Part]) -> tuple[Path, list[Path]]:
    export = files.typed_path(operand)
    if not manifest.is_export(export):
        raise InputError("Ray's workers need an export, since a run's checkpoints come and go")
    if not (paths := [part.path for part in parts if part.path]):
        raise InputError(f"Ray spreads the files of a folder, and {parts[0].name} is a stream")
    return export, paths
