"""Children of the launcher that share its imports, and that leave nothing behind."""

import contextlib
import json
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NoReturn

import psutil

from volley.common import files, linux, plugins
from volley.common.errors import InputError, RunError
from volley.launch.system import reaper, runtime, signals
from volley.launch.system.watchdog import Watch, Watchdog

_HELD_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
_KILL_SECONDS = 2.0
_TICK_SECONDS = 0.1
_STACK_SECONDS = 5.0
_SLOW_SECONDS = 20
_SHOW_CURSOR = "\x1b[?25h"
_DEBUGGER = '/bdb.py"'  # in the stack of a child that waits at a breakpoint
_STOP_SECONDS = 9.0  # in which an inline run saves, inside the 10 s in which a signal ends it

# A shell may leave children to the command that replaces it, such as the `tee` of `> >(tee log)`.
_INHERITED = set(psutil.Process().children())


class Child:
    """Runs `work` in a fork, under a reaper that ends whatever the fork has started.

    Forking spares each role the seconds and the memory of importing TensorFlow. It is safe only
    while this process has run no TensorFlow operation and has neither served nor used a table.
    """

    def __init__(
        self,
        name: str,
        work: Callable[[], None],
        prepare: Callable[[], None] = lambda: None,
        in_foreground: bool = False,
    ) -> None:
        """No signal reaches the child until `prepare` has set its handlers.

        Args:
            in_foreground: keep this process's group, standard input and signal handlers.
                Otherwise a terminal's signals miss the child.
        """

        def run() -> None:
            linux.set_process_name(f"volley {name}")
            if not in_foreground:
                os.setpgid(0, 0)
                sys.stdin = Path(os.devnull).open()  # noqa: SIM115
                for number in _HELD_SIGNALS:
                    signal.signal(number, signal.SIG_DFL)
            prepare()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask - _HELD_SIGNALS)
            work()

        _flush()
        launcher = os.getpid()
        self._report, writer = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._reaper = _fork(lambda: _fork_and_reap(run, launcher, writer))
        finally:
            os.close(writer)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.pid = int.from_bytes(os.read(self._report, 4), "little")
        if not self.pid:
            raise RunError(f"cannot start a process for the {name}")
        self._exit_code: int | None = None

    @property
    def exit_code(self) -> int | None:
        return self._await_exit(0)

    def send_signal(self, number: int) -> None:
        if self.exit_code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def spare(self) -> None:
        """Has `kill_descendants` leave it alone."""
        _INHERITED.add(psutil.Process(self._reaper))

    def kill(self) -> None:
        """Ends the child and all that it started."""
        self.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + _KILL_SECONDS
        self._await_exit(_KILL_SECONDS)
        with contextlib.suppress(ChildProcessError):
            while self._reaper and time.monotonic() < deadline:
                if os.waitpid(self._reaper, os.WNOHANG)[0]:
                    self._reaper = 0
                else:
                    time.sleep(0.002)

    def _await_exit(self, seconds: float) -> int | None:
        if self._exit_code is None and wait([self._report], seconds):
            # A reaper that is killed says nothing, and the kernel kills its child.
            self._exit_code = int(os.read(self._report, 16) or -signal.SIGKILL)
            os.close(self._report)
        return self._exit_code


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(status)  # without waiting for threads that the work has left behind


def _fork_and_reap(run: Callable[[], None], launcher: int, report: int) -> NoReturn:
    """Forks the child, and turns into its reaper, which needs none of the launcher's memory."""
    pid = os.getpid()

    def run_if_reaper_lives() -> None:
        os.close(report)
        linux.signal_at_parents_death(signal.SIGKILL)
        if os.getppid() == pid:
            run()

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if is_subreaper := linux.adopt_orphans():
        linux.signal_at_parents_death(signal.SIGCHLD)
    child = _fork(run_if_reaper_lives)
    # A `kill -9` of the launcher's group, or of all that has "volley" in its command, must miss it.
    # In the launcher's session, the child's end would orphan its group, which then gets SIGHUP.
    os.setsid()
    os.dup2(os.open(reaper.__file__, os.O_RDONLY), 0)
    os.write(report, child.to_bytes(4, "little"))
    os.set_inheritable(report, True)
    arguments = map(str, (int(is_subreaper), launcher, child, report))
    os.execv(sys.executable, [sys.executable, "-IS", "-", *arguments])


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def kill_descendants() -> None:
    """Ends what this process has started with no reaper, as a plug-in may while it loads."""
    processes = []
    for child in set(psutil.Process().children()) - _INHERITED:
        with contextlib.suppress(psutil.Error):
            processes += [child, *child.children(recursive=True)]
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _KILL_SECONDS
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.002)


def call_in_child(work: Callable[[], Any], limit_seconds: float = math.inf) -> Any:
    """Gives the JSON data that `work` returns in a child. Any failure of it is bad input.

    A process that can no longer fork does the work itself.
    """
    if runtime.has_tensorflow_started():
        return work()

    def limited() -> Any:
        with Watchdog(compile_seconds=limit_seconds).grace_period():
            return work()

    try:
        return _watch("trial", "the trial before the start", limited, in_foreground=False)
    except RunError as error:
        raise InputError(str(error)) from error


def run_watched(command: str, work: Callable[[], None], output: Path | None = None) -> None:
    """Does a command's work in a child, so that a crash or a hang in it ends with its stack.

    `work` says with a `Watchdog` how long it may take. Call this before TensorFlow is imported.
    """

    def work_noting_edits() -> None:
        try:
            work()
        except (InputError, RunError) as error:  # only the child knows which copies it has read
            raise type(error)("\n".join([str(error), *plugins.describe_edits()])) from error

    try:
        with signals.deferred(), files.removing_partial_files(output):
            _watch(command, command, work_noting_edits, in_foreground=True)
    except RunError:
        if sys.stderr.isatty():
            print(_SHOW_CURSOR, end="", file=sys.stderr)  # the child's progress bar hid it
        raise


def _watch(name: str, subject: str, work: Callable[[], Any], in_foreground: bool) -> Any:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver, contextlib.closing(Watch()) as watch:
        with sender:
            child = Child(
                name, lambda: _send_result(subject, work, sender), watch.enter, in_foreground
            )
        try:
            reply = _await_result(subject, child, watch, receiver)
        finally:
            child.kill()
        if reply is None and not signals.received():
            how = describe_exit(child.exit_code or 0)
            raise RunError(f"{subject} {how}\n{watch.take_stack()}".strip())
    reply = reply or {}
    if reply.get("signal"):  # which may have gone to the child alone
        signal.raise_signal(reply["signal"])
    if "error" in reply:
        raise (InputError if reply["is_input"] else RunError)(reply["error"])
    return reply.get("result")


def _send_result(subject: str, work: Callable[[], Any], sender: Connection) -> None:
    reply = {}
    try:
        reply = {"result": work()}
    except (InputError, RunError, OSError) as error:
        reply = {"error": str(error), "is_input": isinstance(error, InputError)}
    except BaseException:
        if not signals.received():  # a library may turn an interrupt into any error
            reply = {"error": f"{subject} failed:\n{traceback.format_exc()}", "is_input": False}
    with signals.deferred():
        _flush()
        sender.send_bytes(json.dumps(reply | {"signal": signals.received()}).encode())


def _await_result(
    subject: str, child: Child, watch: Watch, receiver: Connection
) -> dict[str, Any] | None:
    """Gives None if the child dies, or does not stop after a signal."""
    deadline, was_slow = math.inf, False
    while (start := time.monotonic()) < deadline:
        if receiver.poll(_TICK_SECONDS):
            with contextlib.suppress(EOFError, OSError):
                return json.loads(receiver.recv_bytes())
            return None
        # Time in which this process did not run either, as after Ctrl-Z, is no silence.
        watch.add_time(min(time.monotonic() - start, 5 * _TICK_SECONDS))
        timeout_seconds = watch.heartbeat.timeout_seconds
        is_slow = _SLOW_SECONDS < watch.silent_seconds < timeout_seconds < math.inf
        if number := signals.received():
            if deadline == math.inf:
                child.send_signal(number)
                deadline = start + _STOP_SECONDS
        elif watch.silent_seconds > timeout_seconds:
            if _DEBUGGER not in (stack := _stack_of(child, watch)):
                raise RunError(
                    f"{subject} hung: no sign of life for {timeout_seconds:g} s "
                    f"(--set={watch.setting}=N allows more)\n{stack}".strip()
                )
            watch.silent_seconds = -math.inf
        elif is_slow and not was_slow:
            print(f"Still waiting for {subject}, up to {timeout_seconds:g} s.", file=sys.stderr)
        was_slow = is_slow
    return None


def _stack_of(child: Child, watch: Watch) -> str:
    child.send_signal(signal.SIGUSR1)
    deadline, stack = time.monotonic() + _STACK_SECONDS, ""
    while time.monotonic() < deadline:
        time.sleep(3 * _TICK_SECONDS)
        if not (more := watch.take_stack()) and stack:
            break
        stack += more
    return stack


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL: by a person, or for lack of memory)"
    return f"died ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
