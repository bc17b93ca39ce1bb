"""What a client and a server send each other: a JSON header, and parts that are plain bytes."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from volley.common.errors import RunError
from volley.rl.tables.packing import Bytes

# ZeroMQ drops a connection that announces a larger message, before it allocates any of it.
MAX_BYTES = 2**30

Header = dict[str, Any]

_LENGTH_BYTES = 4


def encode(header: Header, parts: Sequence[Bytes] = ()) -> bytes:
    text = json.dumps(header | {"lengths": list(map(len, parts))}).encode()
    pieces = [len(text).to_bytes(_LENGTH_BYTES, "little"), text, *parts]
    if (size := sum(map(len, pieces))) > MAX_BYTES:
        raise RunError(
            f"an item of {size:,} bytes is too large for a table, which takes {MAX_BYTES:,}"
        )
    return b"".join(pieces)


def decode(message: Bytes) -> tuple[Header, list[Bytes]]:
    """Raises ValueError for anything that `encode` cannot have made."""
    view = memoryview(message)
    start = _LENGTH_BYTES + int.from_bytes(view[:_LENGTH_BYTES], "little")
    try:
        header = json.loads(bytes(view[_LENGTH_BYTES:start]))
        lengths = header.pop("lengths")
        ends = list(itertools.accumulate(lengths, initial=start))
        if ends[-1] != len(view) or ends != sorted(ends):
            raise ValueError("its parts do not fill it")
        return header, [view[begin:end] for begin, end in itertools.pairwise(ends)]
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise ValueError(f"not a message: {error}") from error
