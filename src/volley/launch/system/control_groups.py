"""The limits that a container or a scheduler has put on this process."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path


def present_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allowed_bytes(root: Path = Path("/")) -> int:
    found = limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([present_bytes(), *(numbers[0] for numbers in found)])


def limits(
    root: Path, controller: str, files_v1: Sequence[str], files_v2: Sequence[str]
) -> Iterator[list[int]]:
    """Yields the numbers in those files, for this process's control group and each above it."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for part in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / controllers / part
            names = files_v1 if controllers else files_v2
            words = " ".join(_read(folder / name) for name in names).split()
            if words and all(map(str.isdigit, words)):  # "max" and -1 mean no limit
                yield [int(word) for word in words]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
