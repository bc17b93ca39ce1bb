"""Spreads prediction over Ray, with a task for each file. The results come back in order."""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from volley.common.errors import InputError, RunError
from volley.launch.system import runtime

_FILES_AHEAD_PER_CORE = 2


def predict_on_ray(
    export: Path,
    paths: Sequence[Path],
    kept: Sequence[str],
    episode_column: str | None,
    schema: pa.Schema,
) -> Iterator[pa.RecordBatch]:
    """Every node must see the export and the files under the same paths."""
    import ray

    task = ray.remote(num_cpus=1)(_predict_file)
    tasks: collections.deque[Any] = collections.deque()
    try:
        for path in paths:
            tasks.append(task.remote(export, path, kept, episode_column, schema))
            if len(tasks) > _FILES_AHEAD_PER_CORE * ray.cluster_resources().get("CPU", 1):
                yield from map(ray.get, tasks.popleft())
        while tasks:
            yield from map(ray.get, tasks.popleft())
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise InputError(str(cause)) from error
        raise RunError(f"a Ray task failed: {error}") from error


def _predict_file(
    export: Path, path: Path, kept: Sequence[str], episode_column: str | None, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    policy = _load(export)  # first, since it sets the process up for TensorFlow
    from volley.rl.data.inputs import open_parts
    from volley.rl.export import observations, prediction

    (part,) = open_parts(path)
    table = observations.Observations(part, policy.manifest, kept, episode_column)
    yield from prediction.predict(policy, table, schema, threads=1)


@functools.cache
def _load(export: Path) -> Any:
    """A worker serves one job, and so one export."""
    runtime.set_environment()
    runtime.import_tensorflow()
    runtime.start_tensorflow(threads=1, uses_gpu=False)
    from volley.rl.export import saved_model

    return saved_model.load(export)
