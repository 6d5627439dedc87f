"""The loop that an actor of the serving pool runs: build the worker, then answer its pool's calls."""

import os
import pickle
import signal
import socket
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from vllm_fasttok.ray.pool.protocol import CANCEL, LENGTH, PoolUnavailable, frame, pack_reply


class _Cancelled(BaseException):
    """Not an Exception, so that the worker's own handlers let it pass."""


class Actor:
    """Calls run on the main thread, where a signal can interrupt them. A second thread reads the socket."""

    def __init__(self, address: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(address)
        self._inbox: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
        self._worker: Any = None
        # Messages are numbered, so that a late CANCEL cannot hit the next call.
        self._running: int | None = None
        self._cancelled = 0

    def serve(self, slot: int) -> None:
        """Build the worker and answer calls. This never returns: the process exits with the pool."""
        signal.signal(signal.SIGUSR1, self._stop_if_cancelled)
        threading.Thread(target=self._listen, daemon=True).start()
        self._socket.sendall(frame(pickle.dumps(slot)))
        _, setup = self._inbox.get()
        reply = self._build_worker(setup)
        while True:
            self._socket.sendall(frame(reply))
            reply = self._answer(*self._inbox.get())

    def _build_worker(self, setup: bytes) -> bytes:
        try:
            environment, make_worker = pickle.loads(setup)
            os.environ.update(environment)
            self._worker = pickle.loads(make_worker)()
        except Exception as error:
            return pack_reply(error=error)
        return pack_reply()

    def _answer(self, number: int, request: bytes) -> bytes:
        try:
            method, args = pickle.loads(request)
        except Exception:
            return pack_reply(error=PoolUnavailable("the arguments cannot be unpickled"))
        try:
            try:
                self._running = number
                self._stop_if_cancelled()
                result = getattr(self._worker, method)(*args)
            finally:
                self._running = None
        except (Exception, _Cancelled) as error:
            return pack_reply(error=error)
        return pack_reply(result)

    def _stop_if_cancelled(self, *_: Any) -> None:
        if self._running == self._cancelled:
            self._running = None
            raise _Cancelled

    def _listen(self) -> None:
        number = 0
        with suppress(OSError), self._socket.makefile("rb") as stream:
            while len(header := stream.read(LENGTH.size)) == LENGTH.size:
                message = stream.read(*LENGTH.unpack(header))
                if message == CANCEL:
                    self._cancelled = number
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                else:
                    number += 1
                    self._inbox.put((number, message))
        os._exit(0)  # the pool is gone, and the main thread may be deep in a call
