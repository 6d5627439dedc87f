"""The server's side of the live checks: which requests are sampled, and what follows from a verdict."""

import asyncio
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from vllm_fasttok.vllm.checks.budget import Budget
from vllm_fasttok.vllm.checks.process import UNFINISHED, Checker
from vllm_fasttok.vllm.checks.sample import CallPickler, Sample
from vllm_fasttok.vllm.checks.verdict import STOCK_FAILED, VARIES
from vllm_fasttok.vllm.log import logger
from vllm_fasttok.vllm.metrics import metrics

NOT_COPIED = "the request cannot be copied"
NO_ROOM = "no room in the queue"
NEEDS_MEDIA = "the ids depend on media"

_POLL_SECONDS = 1


class LiveCheck:
    """Checks one renderer, until the first mismatch. Make it on the server's event loop."""

    def __init__(self, renderer: Any, share: float, set_up_checker: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._renderer = weakref.ref(renderer)
        shared = (renderer, renderer.tokenizer, renderer.config, renderer.model_config)
        self._pickler = CallPickler(shared)
        self._checker = Checker(shared, set_up_checker)
        self._budget = Budget(share)
        self._queue: queue.SimpleQueue[Sample | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._is_sampling = True
        self._notice = _notice_path(renderer.config)

        metrics().verify_share.set(share)
        for reason in (NOT_COPIED, NO_ROOM, NEEDS_MEDIA, STOCK_FAILED, VARIES, UNFINISHED):
            metrics().unchecked.labels(reason)
        weakref.finalize(renderer, self.close)
        threading.Thread(target=self._run, name="fasttok-checks", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._queue.put(None)

    # ---- On the request's path

    def take(self, kind: str, make_call: Callable[[], tuple[Any, ...]], is_secret: bool) -> Sample | str:
        """A sample of the request that is about to be prepared, or why its check cannot be made.

        The reason is empty if the budget admits no check now. `make_call` gives a function of sample.py and
        its arguments. A sample that is not submitted must be dropped.
        """
        if not self._budget.admits() or not self._is_sampling:
            return ""
        with self._spending():
            try:
                call = self._pickler.dumps(make_call())
            except Exception:
                return NOT_COPIED
        if not self._budget.hold(1, len(call)):
            return NO_ROOM
        return Sample(kind, call, is_secret, time.time())

    def submit(self, sample: Sample) -> bool:
        """Queue a sample that now has our result, if there is room for that too."""
        sample.end = time.time()
        if fits := self._budget.hold(0, sample.size - len(sample.call)):
            self._queue.put(sample)
        return fits

    def drop(self, sample: Sample) -> None:
        self._budget.release(len(sample.call))

    @contextmanager
    def _spending(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            self._spend(time.thread_time() - start)

    def _spend(self, seconds: float) -> None:
        self._budget.spend(seconds)
        metrics().verify_seconds.inc(seconds)

    # ---- In the thread

    def _run(self) -> None:
        mismatch = ""
        try:
            while not (mismatch or self._closed.is_set() or self._has_notice()):
                if pause := self._budget.pause():
                    self._closed.wait(min(pause, _POLL_SECONDS))
                else:
                    mismatch = self._check_next()
        except (EOFError, OSError):
            logger.warning("fasttok: live checks are off, because the checker process has ended")
        finally:
            self._is_sampling = False
            self._queue = queue.SimpleQueue()  # lets go of users' text
            metrics().verify_share.set(0)
            if mismatch:
                self._fall_back(f"ids differ from stock's in {mismatch}", is_ours=True)
            self._checker.stop()
        while self._notice and not (mismatch or self._closed.is_set()):
            if self._has_notice():
                return self._fall_back("another API server has found a mismatch", is_ours=False)
            self._closed.wait(_POLL_SECONDS)

    def _has_notice(self) -> bool:
        return self._notice is not None and self._notice.exists()

    def _check_next(self) -> str:
        """Where the next sample differs, if one comes soon and does."""
        sample = None
        with suppress(queue.Empty):
            sample = self._queue.get(timeout=_POLL_SECONDS)
        if sample is None:
            return ""
        with self._spending():
            verdict, seconds = self._checker.check(sample)
        self._spend(seconds)
        self._budget.release(sample.size)
        if verdict.unchecked:
            metrics().unchecked.labels(verdict.unchecked).inc()
        elif not verdict.mismatch:
            metrics().verified.inc()
        return verdict.mismatch

    def _fall_back(self, reason: str, is_ours: bool) -> None:
        def switch() -> None:
            if renderer := self._renderer():
                renderer.fall_back()
            logger.error("fasttok: %s. From now on every request goes stock's way", reason)
            metrics().mismatches.inc(is_ours)

        if self._loop.is_running():  # some patches work in pairs, between which the loop never yields
            self._loop.call_soon_threadsafe(switch)
        else:
            switch()
        if is_ours and self._notice:
            self._notice.touch()


def _notice_path(config: Any) -> Path | None:
    """The file by which the API servers of one `vllm serve` tell each other of a mismatch.

    It lies in the folder that they share for metrics, and is named after their parent, since a user's own
    folder may outlast a run.
    """
    folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    if not folder or config.parallel_config._api_process_count == 1:
        return None
    parent = psutil.Process(os.getppid())
    return Path(folder, f"fasttok-mismatch-{parent.pid}-{parent.create_time():.0f}")
