"""When and how each engine saves its replay buffer, and how it gets it back."""

import abc
import concurrent.futures
import time
from pathlib import Path
from typing import Any, ClassVar

from volley.rl.core.monitor import Monitor
from volley.rl.distributed.endpoint import Endpoint, Engine
from volley.rl.storage.saved_replay import SavedShard
from volley.rl.storage.saved_replay.reverb_saves import ReverbSaves
from volley.rl.storage.saved_replay.segments import SegmentLog
from volley.rl.tables.engine import TableServer
from volley.rl.tables.native.server import NativeServer
from volley.rl.tables.native.window_table import WindowTable
from volley.rl.tables.table_spec import TableSpec

SAVE_ON_STOP_SECONDS = 3.0  # of the 10 in which a signal ends a run

# A segment is small enough to write on a signal, and to pack without holding the GIL for long.
_MAX_SEGMENT_STEPS = 2**14
_MAX_SEGMENT_BYTES = 2**27  # before compression
_MAX_STALL_SHARE = 0.03
_GUESSED_SECONDS_PER_STEP = 1e-4  # until a save by Reverb has been timed


class Saver(abc.ABC):
    FORMAT: ClassVar[Any]

    def __init__(
        self,
        saved: SavedShard,
        table: TableSpec,
        stride_steps: int,
        generation: int,
        monitor: Monitor,
    ) -> None:
        self._saved, self._table, self._stride_steps = saved, table, stride_steps
        self._generation, self._monitor = generation, monitor
        self._saved_at = time.monotonic()

    def restore(self, endpoint: Endpoint, queue: TableSpec, seed: int) -> TableServer:
        """Starts a server with the newest save, whichever engine and learners made it."""
        say = self._monitor.say
        layout = self._saved.newer_layout(say)
        self._server, source = self._serve(endpoint, queue, seed, restores=not layout)
        self._saved_inserts = self._inserts
        try:
            for windows in self._saved.share_of(layout, self._table, say):
                self._server.insert(self._table, windows)
                self._monitor.heartbeat()
        except BaseException:
            self._server.stop()
            raise
        if self._steps:
            source = ", ".join(str(saves.folder) for saves in layout) or source
            say(f"The replay buffer is back from {source}, with {self._steps:,} steps.")
        return self._server

    def is_due(self, every_seconds: float) -> bool:
        return time.monotonic() - self._saved_at >= every_seconds

    @property
    def is_busy(self) -> bool:
        """Whether it is writing in the background."""
        return False

    @abc.abstractmethod
    def save(self) -> None: ...

    @abc.abstractmethod
    def save_at_end(self, is_stopping: bool) -> None: ...

    def save_backlog(self) -> None:  # noqa: B027
        """Does what can be done ahead of the next save."""

    def close(self) -> None:  # noqa: B027
        """Waits for any work in the background."""

    @abc.abstractmethod
    def _serve(
        self, endpoint: Endpoint, queue: TableSpec, seed: int, restores: bool
    ) -> tuple[TableServer, Path | str | None]:
        """Gives a server, with this learner's own save if it `restores`, and where that lies."""

    @property
    def _inserts(self) -> int:
        return self._server.traffic(self._table)[0]

    @property
    def _steps(self) -> int:
        return self._server.size(self._table) * self._stride_steps

    def _warn(self, error: OSError) -> None:
        self._monitor.say(f"Warning: the replay buffer was not saved: {error}")


class SegmentSaver(Saver):
    """The native engine's. A thread writes the new windows and the priorities, as training goes on.

    It writes each segment as soon as that is full, so a save never has much to do.
    """

    FORMAT = SegmentLog

    _job: concurrent.futures.Future[None] | None = None  # until its outcome has been reported

    @property
    def is_busy(self) -> bool:
        return self._job is not None and not self._job.done()

    def save(self) -> None:
        self._saved_at, self._is_save_wanted = time.monotonic(), True
        self.save_backlog()

    def save_backlog(self) -> None:
        if self.is_busy:
            return
        self._finish_job()
        if self._is_save_wanted:
            self._is_save_wanted = self._has_failed = False
            self._job = self._thread.submit(self._write_all)
        elif (
            self._windows.inserts - self._next_key >= self._segment_windows and not self._has_failed
        ):
            self._job = self._thread.submit(self._write_backlog)

    def save_at_end(self, is_stopping: bool) -> None:
        with self._monitor.grace_period():
            self._finish_job()
            self.save()
            self._finish_job()

    def close(self) -> None:
        self._thread.shutdown()

    def _serve(
        self, endpoint: Endpoint, queue: TableSpec, seed: int, restores: bool
    ) -> tuple[TableServer, Path]:
        self._log: SegmentLog = self._saved.own
        self._windows = windows = WindowTable(self._table, seed)
        self._keys_by_segment: dict[int, range] = {}
        say = self._monitor.say
        for number, held in self._log.read_segments(self._table, say, True) if restores else ():
            self._keys_by_segment[number] = range(
                windows.inserts, windows.inserts + len(held.cells)
            )
            windows.insert(held)
            self._monitor.heartbeat()
        self._next_key = windows.inserts
        steps = min(_MAX_SEGMENT_STEPS, _MAX_SEGMENT_BYTES // windows.packer.rows.unpacked_bytes)
        self._segment_windows = max(steps // self._stride_steps, 1)
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "replay saver")
        self._is_save_wanted = self._has_failed = False
        return NativeServer(endpoint, [queue], [windows]), self._log.folder

    def _finish_job(self) -> None:
        job, self._job = self._job, None
        try:
            if job:
                job.result()
        except OSError as error:
            self._has_failed = True  # so that it tries again only with the next checkpoint
            self._warn(error)

    def _write_backlog(self) -> None:
        for _ in range((self._windows.inserts - self._next_key) // self._segment_windows):
            self._write_segment(self._windows.inserts)
        self._log.prune(kept={*self._log.indexed(), *self._keys_by_segment})

    def _write_all(self) -> None:
        keys, priorities = self._windows.priorities()
        while self._next_key < keys.stop:
            self._write_segment(keys.stop)
        by_segment = {
            number: priorities[max(held.start - keys.start, 0) : held.stop - keys.start]
            for number, held in self._keys_by_segment.items()
            if held.stop > keys.start
        }
        if by_segment:
            self._log.write_index(by_segment, self._generation)
            self._log.prune(kept=by_segment)
            self._saved.delete_superseded()

    def _write_segment(self, stop_key: int) -> None:
        """Passes over windows that the table has removed before their turn."""
        keys, windows = self._windows.oldest_in(
            range(self._next_key, stop_key), self._segment_windows
        )
        if keys:
            parts = windows.to_parts()
            self._saved.check_room(sum(map(len, parts)))
            self._keys_by_segment[self._log.append(parts, self._table, self._generation)] = keys
        self._next_key = keys.stop if keys else stop_key
        oldest = self._windows.keys.start
        self._keys_by_segment = {n: k for n, k in self._keys_by_segment.items() if k.stop > oldest}


class ReverbSaver(Saver):
    """Reverb writes its whole tables, while they and training stand still."""

    FORMAT = ReverbSaves

    def is_due(self, every_seconds: float) -> bool:
        return super().is_due(max(every_seconds, self._stall_seconds / _MAX_STALL_SHARE))

    def save(self) -> None:
        inserts, steps, start = self._inserts, self._steps, time.monotonic()
        if inserts == self._saved_inserts:
            return
        with self._monitor.grace_period():
            try:
                self._saved.own.add(self._checkpoint, self._generation)
                self._saved_inserts = inserts
                self._seconds_per_step = (time.monotonic() - start) / steps
                self._saved.delete_superseded()
            except OSError as error:
                self._warn(error)
        self._saved_at = time.monotonic()
        self._stall_seconds = self._saved_at - start

    def save_at_end(self, is_stopping: bool) -> None:
        is_slow = self._steps * self._seconds_per_step > SAVE_ON_STOP_SECONDS
        if is_stopping and is_slow and self._inserts != self._saved_inserts:
            self._monitor.say(
                "There is no time to save the replay buffer. Any earlier save of it stays."
            )
        else:
            self.save()

    def _serve(
        self, endpoint: Endpoint, queue: TableSpec, seed: int, restores: bool
    ) -> tuple[TableServer, Path | None]:
        from volley.rl.tables.reverb.server import ReverbServer

        saves: ReverbSaves = self._saved.own
        saves.clear_unfinished()
        save = saves.newest(self._monitor.say, sets_aside=True) if restores else None
        server = ReverbServer(endpoint, [queue, self._table], saves.unfinished, save)
        self._checkpoint = server.checkpoint
        self._stall_seconds, self._seconds_per_step = 0.0, _GUESSED_SECONDS_PER_STEP
        return server, save


SAVERS: dict[Engine, type[Saver]] = {"native": SegmentSaver, "reverb": ReverbSaver}
