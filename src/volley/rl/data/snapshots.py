"""Saves any finite `tf.data.Dataset` with the workers of a tf.data service, and loads it again."""

import json
import math
import re
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import tensorflow as tf

from volley.common import files
from volley.common.errors import InputError, RunError, check_format, parsing, unknown
from volley.common.private_apis import distributed_save
from volley.common.settings import parse_number
from volley.rl.data import service

FORMAT = 1

_MANIFEST = "volley.json"
_JOBS = ".tf-data-service"  # beside the snapshot, with a work folder for each save
_WRITTEN = "snapshot"  # the dispatcher wants to make this folder itself
# TensorFlow's names.
_METADATA, _SPEC, _CHUNKS = "snapshot.metadata", "dataset_spec.pb", "chunks"
_DONE, _ERROR = "DONE", "ERROR"
_CHUNK = re.compile(r"chunks/chunk(_\d+){3}")
# The workers' own folders, which stay in a snapshot that TensorFlow alone wrote.
_STREAM = re.compile(r"streams(/stream_\d+(/.+)?)?")
_COMPRESSIONS = {"AUTO": "AUTO", "GZIP": "GZIP", "SNAPPY": "SNAPPY", "NONE": None}
_START_SECONDS = 120  # four of a worker's default heartbeats
_PROBE_SECONDS = 10


def save_snapshot(
    dataset: tf.data.Dataset,
    path: str | Path,
    *,
    dispatcher: str | None = None,
    workers: int = 2,
    compression: str | None = "AUTO",
    overwrite: bool = False,
    timeout_seconds: float | None = None,
) -> None:
    """Saves every element once, in no set order, and returns when the snapshot is whole.

    Args:
        dispatcher: the `host:port` of a service whose servers see `path` under the same name.
            Without one, a dispatcher and `workers` workers run in this process.
    """
    if str(compression).upper() not in _COMPRESSIONS:
        raise unknown("compression", str(compression), _COMPRESSIONS)
    compression = _COMPRESSIONS[str(compression).upper()]
    workers = parse_number("workers", str(workers), int, 1, 256)
    target = _folder(path)
    files.check_output(target, overwrite, is_folder=True)
    kind = files.FolderKind("a snapshot", lambda each: (each / _METADATA).exists(), _is_own_file)
    kind.check_replaceable(target)
    service.check_source(dataset)
    if dispatcher is not None and (cause := _why_unreachable(dispatcher)):
        raise InputError(f"cannot reach the dispatcher at {dispatcher}: {cause}")
    deadline = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)

    def check_timeout() -> None:
        if time.monotonic() > deadline:
            raise RunError(f"the snapshot was not whole after {timeout_seconds} s")

    with (
        files.creating_folder(target, overwrite, kind) as folder,
        _work_folder(folder, dispatcher) as work,
    ):
        try:
            dataset = service.splittable(dataset, work, check_timeout)
        except tf.errors.OpError as error:
            raise RunError(f"the dataset failed: {error.message}") from error
        written = work / _WRITTEN
        with nullcontext(dispatcher) if dispatcher else service.local_service(workers) as address:
            _write(dataset, written, address, compression, check_timeout)
        for name in (_METADATA, _SPEC, _CHUNKS, _DONE):
            (written / name).rename(folder / name)
        files.write_json(folder / _MANIFEST, {"format": FORMAT, "chunk_bytes": _sizes(folder)})


def load_snapshot(path: str | Path) -> tf.data.Dataset:
    """Gives a snapshot's elements, with their stored spec, if it is whole."""
    folder = _folder(path)
    if (folder / _ERROR).exists():
        raise InputError(f"{folder} is a snapshot that failed: {(folder / _ERROR).read_text()}")
    if not (folder / _METADATA).exists():
        raise InputError(f"{folder} is no snapshot: it has no {_METADATA}")
    if not (folder / _DONE).exists():
        raise InputError(f"{folder} is an unfinished snapshot: it has no {_DONE}")
    if (folder / _MANIFEST).exists():  # one that TensorFlow alone wrote has none
        _check_chunks(folder)
    return tf.data.Dataset.load(str(folder))


def _is_own_file(_: Path, path: Path) -> bool:
    names = (_MANIFEST, _METADATA, _SPEC, _CHUNKS, _DONE, _ERROR)
    return str(path) in names or bool(_CHUNK.fullmatch(str(path)) or _STREAM.fullmatch(str(path)))


def _folder(path: str | Path) -> Path:
    if "://" in str(path):
        raise InputError(f"{path} is an address, but a snapshot lies in a mounted folder")
    return files.typed_path(path)


@contextmanager
def _work_folder(folder: Path, dispatcher: str | None) -> Iterator[Path]:
    """Gives a folder for the service to work in, and empties it afterwards."""
    work = folder.with_name(_JOBS) / secrets.token_hex(8) if dispatcher else folder / "work"
    work.mkdir(parents=True)
    try:
        yield work
    finally:
        shutil.rmtree(work, ignore_errors=True)
        # A dispatcher with a journal cannot restart if one of its snapshots has gone.
        if dispatcher:
            (work / _WRITTEN).mkdir(parents=True, exist_ok=True)
            (work / _WRITTEN / _DONE).touch()


def _write(
    dataset: tf.data.Dataset,
    folder: Path,
    address: str,
    compression: str | None,
    check_timeout: Callable[[], None],
) -> None:
    errors = []

    def request() -> None:
        try:
            distributed_save(dataset, str(folder), address.removeprefix("grpc://"), compression)
        except Exception as error:
            errors.append(str(error))

    # In a thread, because TensorFlow would keep asking a silent server for an hour.
    threading.Thread(target=request, daemon=True).start()
    started = probed = time.monotonic()
    while not (folder / _DONE).exists():
        if errors or (folder / _ERROR).exists():
            raise RunError(
                f"the snapshot failed: {''.join(errors) or (folder / _ERROR).read_text()}"
            )
        if time.monotonic() > started + _START_SECONDS and not any(folder.glob("streams/*")):
            raise RunError(
                f"no worker has begun after {_START_SECONDS} s. Has {address} any workers, and do "
                f"they see {folder}?"
            )
        if time.monotonic() > probed + _PROBE_SECONDS:
            if cause := _why_unreachable(address):
                raise RunError(f"lost the dispatcher at {address}: {cause}")
            probed = time.monotonic()
        check_timeout()
        time.sleep(0.02)


def _why_unreachable(address: str) -> str | None:
    host, _, port = address.removeprefix("grpc://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        return "that is no host:port"
    try:
        socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS).close()
    except (OSError, UnicodeError) as error:
        return str(error)
    return None


def _sizes(folder: Path) -> dict[str, int]:
    return {chunk.name: chunk.stat().st_size for chunk in sorted(folder.glob(f"{_CHUNKS}/*"))}


def _check_chunks(folder: Path) -> None:
    """TensorFlow would read whichever chunks it finds, and say nothing of the others."""
    with parsing(folder / _MANIFEST):
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        check_format(folder, manifest["format"], FORMAT)
        expected = dict(manifest["chunk_bytes"])
    found = _sizes(folder)
    for name in expected | found:
        if expected.get(name) != found.get(name):
            raise InputError(
                f"{folder / _CHUNKS / name} has {found.get(name, 'no')} bytes, and was written "
                f"with {expected.get(name, 'none')}"
            )
