"""Real tables of either engine, and small windows that say which they are."""

import contextlib

import numpy as np
import pytest

from volley.envs.specs import ArraySpec
from volley.rl.core.batch import Batch
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint
from volley.rl.tables import engines
from volley.rl.tables.packing import WindowPacker
from volley.rl.tables.table_spec import TableSpec

NEEDS_REVERB = pytest.mark.skipif(
    "reverb" not in engines.installed(), reason="Reverb does not exist for this stack"
)
ENGINES = ["native", pytest.param("reverb", marks=NEEDS_REVERB)]

# As in a frame stack, the screens reach further back than the other fields.
WINDOW = Batch(
    {"screen": ArraySpec((3, 32, 16), np.uint8), "number": ArraySpec((2,), np.int64)},
    {"number": ArraySpec((), np.int64)},
)


class Listener(Monitor):
    def __init__(self):
        self.heard = ""

    def say(self, message):
        self.heard += f"{message}\n"


@contextlib.contextmanager
def free_endpoint(engine, contact_seconds=60, uses_tcp=False):
    with ports.reserve() as holder, ports.socket_folder() as folder:
        path = None if uses_tcp or engine == "reverb" else f"{folder}/tables"
        port = holder.getsockname()[1]
        yield Endpoint(
            "run", port, contact_seconds=contact_seconds, engine=engine, socket_path=path
        )


@contextlib.contextmanager
def serving(engine, *tables, **options):
    with free_endpoint(engine, **options) as endpoint:
        server = engines.serve(endpoint, tables)
        try:
            yield server, endpoint
        finally:
            server.stop()


def connected(endpoint, *tables, monitor=None):
    return contextlib.closing(engines.connect(endpoint, tables, monitor or Monitor()))


def window_table(max_items, sampler="prioritized", exponent=1.0):
    return TableSpec("replay", WINDOW, max_items, sampler, exponent)


def windows_of(numbers):
    """Window n ends at row n, and row n shows the number n."""
    numbers = np.asarray(numbers, np.int64)
    rows = numbers[:, None] + np.arange(-2, 1)
    screens = np.broadcast_to(rows.astype(np.uint8)[..., None, None], (len(numbers), 3, 32, 16))
    return Batch({"screen": screens, "number": rows[:, 1:]}, {"number": numbers})


def packed(numbers, priorities=None):
    """By default window n has the priority n + 1."""
    priorities = np.asarray(np.add(numbers, 1) if priorities is None else priorities, float)
    return WindowPacker(WINDOW).pack(windows_of(numbers), priorities)


def numbers_in(windows):
    """Says which windows these are, and checks that each is whole."""
    numbers = np.asarray(windows.state["number"])
    for name, expected in windows_of(numbers).steps.items():
        np.testing.assert_array_equal(np.asarray(windows.steps[name]), expected, strict=True)
    return numbers
