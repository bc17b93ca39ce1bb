"""`volley doctor`. Whatever might fail to import, or crash, is tried in a child process."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The outcome of one check."""

    check: str
    result: Literal["ok", "warning", "failure", "skipped"]
    detail: str
    fix: str | None = None
