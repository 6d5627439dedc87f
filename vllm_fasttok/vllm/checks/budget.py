"""Keeps the checks within a share of one core, and their queue within its bounds."""

import threading
import time
from collections.abc import Callable

MOST_SAMPLES = 256
MOST_BYTES = 32 << 20
SAVED_SECONDS = 5  # after a pause, the checks may spend their share of this much time at once

# What a check is expected to cost, by the size of its sample.
_SECONDS_A_SAMPLE = 1e-3
_SECONDS_A_BYTE = 1.5e-7


class Budget:
    """A check's cost is known only afterwards. It is then paid off by a pause, of 100 times its length if
    the share is 0.01. Any thread may call."""

    def __init__(self, share: float, now: Callable[[], float] = time.monotonic) -> None:
        self._share, self._now = share, now
        self._lock = threading.Lock()
        self._paid_off_at = now() - SAVED_SECONDS
        self._samples = self._bytes = 0  # held, from a request's start to its verdict

    def admits(self) -> bool:
        """Whether one more sample could be checked without a pause, after those that are held."""
        expected = self._samples * _SECONDS_A_SAMPLE + self._bytes * _SECONDS_A_BYTE
        saved = min(self._now() - self._paid_off_at, SAVED_SECONDS)
        return saved * self._share > expected

    def hold(self, samples: int, size: int) -> bool:
        """Take room in the queue, if it has that much."""
        with self._lock:
            fits = self._samples + samples <= MOST_SAMPLES and self._bytes + size <= MOST_BYTES
            if fits:
                self._samples += samples
                self._bytes += size
            return fits

    def release(self, size: int) -> None:
        """Give back the room of one sample."""
        with self._lock:
            self._samples -= 1
            self._bytes -= size

    def spend(self, seconds: float) -> None:
        """Count CPU time that has just been used."""
        with self._lock:
            self._paid_off_at = max(self._paid_off_at, self._now() - SAVED_SECONDS) + seconds / self._share

    def pause(self) -> float:
        """How long the next check must wait."""
        return max(self._paid_off_at - self._now(), 0)
