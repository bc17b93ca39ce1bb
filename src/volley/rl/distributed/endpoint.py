"""Where one of a run's servers listens."""

import dataclasses
from typing import Literal

from volley.common import keys

Engine = Literal["native", "reverb"]


@dataclasses.dataclass(frozen=True)
class Endpoint:
    run_id: str
    port: int
    host: str = "127.0.0.1"
    contact_seconds: float = 60.0  # how long the server may stay silent
    interface: str = "lo"  # the server accepts connections on this one and the loopback
    engine: Engine = "native"  # of the tables there
    socket_path: str | None = None  # a Unix socket, in place of the host and the port
    key: str = dataclasses.field(default_factory=keys.generate, repr=False)  # for native tables

    @property
    def address(self) -> str:
        return self.socket_path or f"{self.host}:{self.port}"

    @property
    def tcp_key(self) -> str | None:
        return None if self.socket_path else self.key
