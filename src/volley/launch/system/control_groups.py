"""The limits that a container or a scheduler has put on this process."""

import os
from pathlib import Path

from volley.common import linux


def present_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def allowed_bytes(root: Path = Path("/")) -> int:
    found = linux.cgroup_limits(root, "memory", ["memory.limit_in_bytes"], ["memory.max"])
    return min([present_bytes(), *(numbers[0] for numbers in found)])
