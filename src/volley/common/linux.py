"""The calls that only Linux has, each with what macOS gets in its place.

`launch/system/reaper.py` has the only others, since it runs with the standard library alone.
"""

import contextlib
import ctypes
import os
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from volley.common.errors import InputError

IS_LINUX = sys.platform == "linux"

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_SO_ATTACH_FILTER = 26
_FILTER_INTERFACE_INDEX = 0xFFFFF008  # SKF_AD_OFF + SKF_AD_IFINDEX
_PARENT_POLL_SECONDS = 0.2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK_BYTES = 2**25  # glibc takes no more


def set_process_name(name: str) -> None:
    if IS_LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_NAME, name.encode())


def adopt_orphans() -> bool:
    """Makes this process the parent of every orphan below it. Says whether the system can."""
    if IS_LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    return IS_LINUX


def signal_at_parents_death(number: int) -> None:
    """Has this process signalled then. Outside Linux a thread does it, which `exec` would end."""
    if IS_LINUX:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))
        return
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
        os.kill(os.getpid(), number)

    threading.Thread(target=watch, name="parent watch", daemon=True).start()


def reuse_freed_memory() -> None:
    """By itself glibc gives a batch's memory back at once, and the next faults in every page."""
    if IS_LINUX:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK_BYTES)


def cpu_affinity() -> list[int]:
    """Gives the cores that this process may run on."""
    return sorted(os.sched_getaffinity(0) if IS_LINUX else range(os.cpu_count() or 1))


def set_cpu_affinity(cores: Sequence[int]) -> None:
    if IS_LINUX:
        os.sched_setaffinity(0, cores)


def cgroup_limits(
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


def processor_flags() -> list[str]:
    lines = _read(Path("/proc/cpuinfo")).splitlines()
    return next((line.split() for line in lines if line.startswith("flags")), [])


def boot_id() -> str:
    return _read(Path("/proc/sys/kernel/random/boot_id"))


def anonymous_file(name: str) -> int:
    """Gives the descriptor of a file with no path. On Linux it needs no room on a disk."""
    if hasattr(os, "memfd_create"):  # which conda's Python lacks on Linux too
        return os.memfd_create(name)
    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


def host_identity() -> str:
    """Is the same for processes of one boot and container, which see each other in /proc."""
    if not IS_LINUX:
        return ""
    spaces = [str(Path("/proc/self/ns", kind).readlink()) for kind in ("pid", "net")]
    return " ".join([Path("/proc/sys/kernel/random/boot_id").read_text().strip(), *spaces])


def path_of_descriptor(descriptor: int) -> str:
    """Gives a path by which this user's other processes can open the file. Only on Linux."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def has_nvidia_driver() -> bool:
    """Looks without starting CUDA, which a process must not do before it forks."""
    return any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/dxg"))


@contextlib.contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Gives the folder another name for a while, for a library that takes paths for patterns."""
    with contextlib.ExitStack() as stack:
        if IS_LINUX:
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            yield Path(f"/proc/self/fd/{descriptor}")
        else:
            link = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "folder"
            link.symlink_to(folder.absolute())
            yield link


def check_can_confine(purpose: str) -> None:
    """Call it before starting a server that listens on every interface."""
    if not IS_LINUX:
        raise InputError(f"{purpose} needs Linux, where a server can be closed to other hosts")


def confine(listener: socket.socket, interface: str) -> None:
    """Makes a socket that listens already accept only `interface` and the loopback."""
    if interface == "lo" and _bind_to_loopback(listener):
        return
    instructions = [
        (0x20, 0, 0, _FILTER_INTERFACE_INDEX),  # load the interface that the packet came by
        (0x15, 1, 0, socket.if_nametoindex("lo")),  # if it is the loopback, skip one
        (0x15, 0, 1, socket.if_nametoindex(interface)),  # unless it is this one, skip one
        (0x06, 0, 0, 0xFFFFFFFF),  # accept
        (0x06, 0, 0, 0),  # drop
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def _bind_to_loopback(listener: socket.socket) -> bool:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except PermissionError:  # before Linux 5.7, only root may
        return False
    return True


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
