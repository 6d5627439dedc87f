"""Runs a call of the core beside the caller, which may hold the interpreter's lock all that time."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread
from typing import Any

from vllm_fasttok.core.binding import lib

_MOST_SECONDS_TO_END = 0.5


class Background:
    """A call that returns an ft_status, and is made at most once.

    A lock guards it, since Ctrl-C during Thread.join can leave a running thread marked as ended.
    """

    def __init__(self, function: Callable[..., int], *arguments: Any, keeping: Any = None) -> None:
        """The arguments live as long as the call, and so does `keeping`."""
        self._function, self._arguments, self._kept = function, arguments, keeping
        self._lock = Lock()
        self._thread: Thread | None = None
        self._status: int | None = None

    def start(self) -> None:
        thread = Thread(target=self._run, name="fasttok-load")
        with suppress(RuntimeError):  # the process may have no more threads
            thread.start()
            self._thread = thread

    def status(self) -> int:
        """Waits for the call, or makes it now if it has not begun."""
        status = self._run()
        if self._thread:
            _wait_until_gone(self._thread)
            self._thread = None
        return status

    def cancel(self) -> None:
        """Waits for the call if it has begun, and otherwise keeps it from being made."""
        with self._lock:
            if self._status is None:
                self._status = lib.FT_INTERRUPTED
        self.status()

    def _run(self) -> int:
        with self._lock:
            if self._status is None:
                self._status = self._function(*self._arguments)
            return self._status


def _wait_until_gone(thread: Thread) -> None:
    """So that the process may fork as one with a single thread. Before Python 3.13, join returns earlier."""
    thread.join()
    deadline = time.monotonic() + _MOST_SECONDS_TO_END
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
        time.sleep(0.0001)
