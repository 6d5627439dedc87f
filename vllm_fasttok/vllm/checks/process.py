"""The checker: a fork of the warmed-up server, in which everything has fallen back to stock.

A fork starts at once, shares most of the server's memory, and has its very tokenizer, plugins and settings.
It has none of the server's threads, so it takes only stock's synchronous ways.

The checker itself never reads a sample. It forks a worker that does, and another when that has ended. A
worker ends after a salted or private sample, which so leaves no trace in any of stock's caches, and when a
check takes too long.
"""

import gc
import logging
import mmap
import os
import resource
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from setproctitle import setproctitle
from transformers.utils import chat_template_utils
from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY

from vllm_fasttok.vllm.checks import sample as samples
from vllm_fasttok.vllm.checks.sample import Sample
from vllm_fasttok.vllm.checks.verdict import Clock, Verdict, judge

UNFINISHED = "the check did not finish"

CPU_SECONDS = 20  # for one check
_WALL_SECONDS = 600  # for one that waits on something
_NICENESS = 10
_IDLE, _READING, _CHECKING = range(3)  # what a worker is doing


class Checker:
    """The server's handle. `shared` starts with the renderer; `set_up` puts the fork on stock."""

    def __init__(self, shared: Sequence[Any], set_up: Callable[[], None]) -> None:
        self._connection, far_end = Pipe()
        # A collection writes to every object, and so would copy the memory that the two share. vLLM freezes
        # its heap too, but only later.
        gc.collect()
        gc.freeze()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _supervise(far_end, shared, set_up)
            finally:
                os._exit(1)  # also for a worker that raises: the server's exit handlers must not run here
        far_end.close()
        self._seconds = 0.0

    def check(self, sample: Sample) -> tuple[Verdict, float]:
        """The verdict and its cost in CPU seconds. Raises EOFError or OSError if the checker has ended."""
        self._connection.send(sample)
        verdict, total = self._connection.recv()
        seconds, self._seconds = total - self._seconds, total
        return verdict, max(seconds, 0)

    def stop(self) -> None:
        """The worker finds the connection closed, and the checker ends with it."""
        self._connection.close()
        with suppress(ChildProcessError):  # vLLM has collected it, with its other children
            os.waitpid(self._pid, 0)


def _supervise(connection: Connection, shared: Sequence[Any], set_up: Callable[[], None]) -> None:
    _leave_the_server(connection.fileno())
    samples.inherited.update((id(each), each) for each in shared)
    chat_template_utils.datetime = clock = Clock()  # type: ignore[misc,assignment]
    MEDIA_CONNECTOR_REGISTRY.load = lambda *args, **kwargs: _NO_FETCHING
    set_up()
    tokenizer = shared[0].tokenizer
    set_up_seconds = _cpu_seconds()
    state = mmap.mmap(-1, 1)  # one byte, shared with the workers
    while True:
        state[0] = _IDLE
        earlier_seconds = _cpu_seconds() - set_up_seconds
        if (worker := os.fork()) == 0:
            _work(connection, lambda sample: judge(sample, tokenizer, clock), state, earlier_seconds)
        os.waitpid(worker, 0)
        if state[0] == _READING:  # the server has gone, or half a sample is left in the connection
            return
        if state[0] == _CHECKING:
            connection.send((Verdict(unchecked=UNFINISHED), _cpu_seconds() - set_up_seconds))


def _work(
    connection: Connection,
    check: Callable[[Sample], Verdict],
    state: mmap.mmap,
    earlier_seconds: float,
) -> NoReturn:
    while True:
        connection.poll(None)
        state[0] = _READING
        sample: Sample = connection.recv()
        state[0] = _CHECKING
        _set_timers(CPU_SECONDS, _WALL_SECONDS)
        verdict = check(sample)
        _set_timers(0, 0)
        state[0] = _IDLE
        connection.send((verdict, earlier_seconds + _cpu_seconds()))
        if sample.is_secret:
            os._exit(0)


def _set_timers(cpu_seconds: float, wall_seconds: float) -> None:
    """Either signal ends the process."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, wall_seconds)


def _cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _leave_the_server(kept_file: int) -> None:
    setproctitle("fasttok checker")

    # vLLM logs the errors of templates, which may quote a request.
    logging.disable()
    # Sockets must close when the server closes them. The numbers stay taken, since objects still own them.
    nothing = os.open(os.devnull, os.O_RDWR)
    for file in {*map(int, os.listdir("/proc/self/fd"))} - {kept_file, nothing}:
        os.dup2(nothing, file)

    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGPROF, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, 0)  # Ctrl-C is for the server

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads are gone
    with suppress(OSError):  # the server comes first, for the CPU and for memory
        os.nice(_NICENESS)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        Path("/proc/self/oom_score_adj").write_text("1000")


def _fetch_nothing(*args: Any, **kwargs: Any) -> None:
    """vLLM then takes the part as one that has only a uuid, and gives it the same placeholder."""


_NO_FETCHING = SimpleNamespace(
    fetch_image=_fetch_nothing, fetch_audio=_fetch_nothing, fetch_video=_fetch_nothing
)
