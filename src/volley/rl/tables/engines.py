"""Chooses the engine that an endpoint names."""

import contextlib
import importlib.util
from collections.abc import Iterator, Sequence

from volley.common.errors import InputError
from volley.rl.core.monitor import Monitor
from volley.rl.distributed import ports
from volley.rl.distributed.endpoint import Endpoint, Engine
from volley.rl.tables.engine import TableClient, TableServer
from volley.rl.tables.native.client import NativeClient
from volley.rl.tables.native.server import NativeServer
from volley.rl.tables.table_spec import TableSpec


def installed() -> list[Engine]:
    return ["native", "reverb"] if importlib.util.find_spec("reverb") else ["native"]


def load(engine: Engine) -> tuple[type, type]:
    """Imports an engine, and gives its classes of server and client."""
    if engine == "native":
        return NativeServer, NativeClient
    if engine not in installed():
        raise InputError(
            "tables.engine=reverb needs dm-reverb, which exists only for Python 3.10 and 3.11 on "
            "Linux x86-64. Use --set=tables.engine=native"
        )
    from volley.rl.tables.reverb.client import ReverbClient
    from volley.rl.tables.reverb.server import ReverbServer

    return ReverbServer, ReverbClient


@contextlib.contextmanager
def local_endpoint(run_id: str, engine: Engine) -> Iterator[Endpoint]:
    """Gives a free place on this machine for one of the engine's servers."""
    with ports.reserve() as holder, ports.socket_folder() as folder:
        path = f"{folder}/tables" if engine == "native" else None
        yield Endpoint(run_id, holder.getsockname()[1], engine=engine, socket_path=path)


def serve(endpoint: Endpoint, tables: Sequence[TableSpec]) -> TableServer:
    return load(endpoint.engine)[0](endpoint, tables)


def connect(endpoint: Endpoint, tables: Sequence[TableSpec], monitor: Monitor) -> TableClient:
    return load(endpoint.engine)[1](endpoint, tables, monitor)
