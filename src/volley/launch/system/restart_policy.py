"""Whether something that has failed is started again, and after what delay."""

import math
import time

_MIN_DELAY_SECONDS = 2.0


class RestartPolicy:
    """Counts the consecutive failures of one role, role's command or sweep run."""

    def __init__(
        self,
        *,
        max_restarts: float = math.inf,
        max_failing_seconds: float = math.inf,
        max_delay_seconds: float = 0.0,
        stable_seconds: float = math.inf,
    ) -> None:
        """By default it restarts at once, and for ever.

        Args:
            max_restarts: give up after more consecutive failures than this.
            max_failing_seconds: give up once the consecutive failures have gone on this long.
            max_delay_seconds: back off, up to this delay. It grows as the failures go on.
            stable_seconds: a start that lasts this long resets the count.
        """
        self._max_restarts, self._max_failing_seconds = max_restarts, max_failing_seconds
        self._max_delay_seconds, self._stable_seconds = max_delay_seconds, stable_seconds
        self.starts = self.failures = 0
        self.restart_at = self._started_at = self._failing_since = 0.0  # on the monotonic clock

    @classmethod
    def with_backoff(cls, max_failing_seconds: float = math.inf) -> "RestartPolicy":
        """The policy of a `volley role` command, whose host may take a while to come back."""
        return cls(
            max_failing_seconds=max_failing_seconds, max_delay_seconds=30, stable_seconds=120
        )

    def record_start(self) -> None:
        self.starts += 1
        self._started_at = time.monotonic()

    def record_failure(self, has_advanced: bool = True, was_killed: bool = False) -> bool:
        """Gives whether to restart, and sets `restart_at`.

        The count is reset if the run has advanced, and the process was killed from outside or had
        been stable. A bug that strikes every few seconds thus ends the run, however far it gets.
        """
        now = time.monotonic()
        was_stable = now - self._started_at > self._stable_seconds
        if not self.failures or (has_advanced and (was_killed or was_stable)):
            self.failures, self._failing_since = 0, now
        self.failures += 1
        seconds = now - self._failing_since
        self.restart_at = now + min(max(seconds / 2, _MIN_DELAY_SECONDS), self._max_delay_seconds)
        return self.failures <= self._max_restarts and seconds <= self._max_failing_seconds
