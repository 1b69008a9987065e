"""Starts other people's programs, so that neither they nor what they start outlive their use."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, PIPE, CompletedProcess, Popen
from time import monotonic
from typing import IO, Any

LONGEST_CALL = 900
"""In seconds, unless the user sets a limit."""

_WATCHDOG = 'read group && { read line; kill -s KILL -- "-$group"; }'
"""Its input ends when this process does, even by a signal that nothing handles."""


@contextmanager
def started(words: Sequence[str], **options: Any) -> Iterator[Popen[bytes]]:
    """In a process group of its own, which is killed on leaving. The options are Popen's."""
    with ExitStack() as stack:
        if os.name == "posix":
            watching = ["/bin/sh", "-c", _WATCHDOG]
            watchdog = Popen(watching, stdin=PIPE, stderr=DEVNULL, start_new_session=True)
            pipe = stack.enter_context(watchdog).stdin
            assert pipe
            # It names itself to the watchdog, since a signal may come before Popen has returned.
            options["preexec_fn"] = lambda: os.write(pipe.fileno(), b"%d\n" % os.getpid())
        process = stack.enter_context(Popen(words, start_new_session=True, **options))
        try:
            yield process
        finally:
            _kill(process)
            if os.name == "posix":  # Once the program is reaped, another may get its number.
                watchdog.kill()


def _kill(process: Popen[bytes]) -> None:
    """With all that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        if os.name == "nt":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGKILL)


def text_in(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")


class Processes:
    """Waits for programs, from any number of threads."""

    def __init__(self) -> None:
        self._awaited: set[Popen[bytes]] = set()
        self._is_stopped = False

    def run(
        self, words: Sequence[str], seconds: float = LONGEST_CALL, **options: Any
    ) -> CompletedProcess[str]:
        """Raises OSError if it does not start, and TimeoutExpired if it does not end."""
        # A pipe would stay open in what the program leaves running.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            with (
                started(words, stdin=DEVNULL, stdout=out, stderr=err, **options) as process,
                self.awaiting(process, seconds),
            ):
                status = process.wait()
            return CompletedProcess(words, status, text_in(out), text_in(err))

    @contextmanager
    def awaiting(self, process: Popen[bytes], seconds: float) -> Iterator[None]:
        """If the block takes longer, this kills the process and raises TimeoutExpired."""
        self._awaited.add(process)
        deadline, delay = monotonic() + seconds, min(seconds, threading.TIMEOUT_MAX)
        alarm = threading.Timer(0 if self._is_stopped else delay, _kill, [process])
        alarm.daemon = True
        try:
            alarm.start()
            yield
        finally:
            alarm.cancel()
            self._awaited.discard(process)
        if self._is_stopped:  # Then its end says nothing about the program.
            raise KeyboardInterrupt
        if monotonic() >= deadline:
            raise subprocess.TimeoutExpired(process.args, seconds)

    def stop(self) -> None:
        """Ends those that other threads are waiting for."""
        self._is_stopped = True
        for process in list(self._awaited):
            _kill(process)
