"""Writes screens to an MP4 or GIF file."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from volley.common import files
from volley.common.errors import InputError

AddScreen = Callable[[np.ndarray], None]

_FORMATS = {".mp4": ("mp4", "libx264", "yuv420p"), ".gif": ("gif", "gif", "pal8")}
_SMALLEST_MP4_PIXELS = 400  # players blur a smaller picture, and its colours bleed


def check_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--video must end in .mp4 or .gif, not {path.name!r}")
    if not path.parent.is_dir():
        raise InputError(f"--video: the folder {path.parent} does not exist")
    files.check_output(path, overwrite)


@contextlib.contextmanager
def recording(
    path: Path, screens_per_second: Fraction, overwrite: bool = False
) -> Iterator[AddScreen]:
    """Gives a function that adds one [height, width, 3] screen."""
    container_name, codec, pixel_format = _FORMATS[path.suffix.lower()]
    with (
        files.creating(path, overwrite) as file,
        av.open(file, "w", format=container_name) as container,
    ):
        stream = container.add_stream(codec, rate=screens_per_second)
        assert isinstance(stream, av.VideoStream)
        stream.pix_fmt = pixel_format
        stream.thread_count = 1

        def add(screen: np.ndarray) -> None:
            frame = _paletted(screen) if codec == "gif" else _enlarged(screen)
            if not stream.codec_context.is_open:
                stream.width, stream.height = frame.width, frame.height
            container.mux(stream.encode(frame))

        yield add
        container.mux(stream.encode())


def _enlarged(screen: np.ndarray) -> av.VideoFrame:
    if max(screen.shape) < _SMALLEST_MP4_PIXELS:
        screen = screen.repeat(2, axis=0).repeat(2, axis=1)
    even = screen[: len(screen) // 2 * 2, : screen.shape[1] // 2 * 2]  # H.264 needs even sides
    return av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")


def _paletted(screen: np.ndarray) -> av.VideoFrame:
    """Keeps the exact colours where 256 suffice, as they do for Atari, and coarsens others."""
    for mask in (0xFF, 0xF8, 0xF0, 0xE0, 0xC0):
        packed = (screen & mask).astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)
        colours, indices = np.unique(packed, return_inverse=True)
        if len(colours) <= 256:
            break
    palette = np.zeros(256, ">u4")
    palette[: len(colours)] = colours | 0xFF000000
    image = indices.reshape(packed.shape).astype(np.uint8)
    return av.VideoFrame.from_ndarray((image, palette.view(np.uint8).reshape(256, 4)), "pal8")  # type: ignore[arg-type]
