"""Cloud Storage buckets, which Volley reaches where Vertex AI mounts them: under /gcs."""

import re
from pathlib import Path

from volley.common.errors import InputError

MOUNT = Path("/gcs")

_SCHEME = "gs://"
_BUCKET = r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]"
_MAX_NAME_BYTES = 900  # of an object's 1024, which leaves room for a run's own names


def mount_path(text: str | Path) -> str | Path:
    """Gives where `gs://bucket/path` lies on a host that mounts it. A path stays as it is."""
    if not re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", str(text)):
        return text
    bucket, _, name = str(text).removeprefix(_SCHEME).partition("/")
    if not str(text).startswith(_SCHEME) or not re.fullmatch(_BUCKET, bucket):
        raise InputError(f"{text} is neither a path nor gs://BUCKET/PATH")
    is_long = len(name.encode(errors="replace")) > _MAX_NAME_BYTES
    if is_long or not name.isprintable() or ".." in name.split("/"):
        raise InputError(
            f"{text!r}: a path in a bucket has at most {_MAX_NAME_BYTES} bytes, no `..` and no "
            "control character"
        )
    return MOUNT / bucket / name.lstrip("/")


def mounted(text: str | Path) -> str | Path:
    """Like `mount_path`, for what this machine must read or write."""
    path = mount_path(text)
    if path != text:
        check_mounted(Path(path))
    return path


def check_mounted(path: Path) -> None:
    if is_unmounted(path):
        bucket = _bucket_of(path)
        raise InputError(
            f"this machine cannot see {url(path)}. Copy it (gcloud storage cp --recursive), or "
            f"mount its bucket: gcsfuse --implicit-dirs {bucket.name} {bucket}"
        )


def holds(path: Path) -> bool:
    return MOUNT in path.parents


def is_unmounted(path: Path) -> bool:
    return holds(path) and not _bucket_of(path).is_dir()


def url(path: Path) -> str:
    return f"{_SCHEME}{path.relative_to(MOUNT)}"


def _bucket_of(path: Path) -> Path:
    return MOUNT / path.relative_to(MOUNT).parts[0]
