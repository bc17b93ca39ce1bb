"""Where one of a run's servers listens."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Endpoint:
    run_id: str
    port: int
    host: str = "127.0.0.1"
    contact_seconds: float = 60.0  # how long the server may stay silent
    interface: str = "lo"  # the server accepts connections on this one and the loopback

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"
