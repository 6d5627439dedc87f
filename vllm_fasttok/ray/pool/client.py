"""A pool of Ray actors on this node, each holding one worker object.

Ray places and restarts the actors, through a child process (driver_process.py). Calls reach them over a Unix
socket (protocol.py), which costs a fraction of a Ray call and lets a running call be cancelled. The pool's
state belongs to one background thread and its event loop, so any thread or loop may call.
"""

import asyncio
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_fasttok.ray import driver
from vllm_fasttok.ray.pool.protocol import CANCEL, LENGTH, SOCKET, PoolUnavailable, frame, unpack_reply
from vllm_fasttok.ray.pool.session import kill_session

WAITING_PER_ACTOR = 32


@dataclass(eq=False)
class _Call:
    """A pickled request, and the future of its pickled reply."""

    request: bytes
    reply: "asyncio.Future[bytes]"

    def fail(self, reason: str) -> None:
        if not self.reply.done():
            self.reply.set_exception(PoolUnavailable(reason))


@dataclass(eq=False)
class _Link:
    """The pool's end of one actor's socket."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    running: _Call | None = None
    calls: int = 0

    def send(self, message: bytes) -> None:
        self.writer.write(frame(message))

    async def receive(self) -> bytes:
        (length,) = LENGTH.unpack(await self.reader.readexactly(LENGTH.size))
        return await self.reader.readexactly(length)

    def begin(self, call: _Call) -> None:
        self.running = call
        self.calls += 1
        self.send(call.request)


class ActorPool:
    """`make_worker` is pickled with cloudpickle and called in each actor, with this process's environment."""

    def __init__(
        self,
        make_worker: Callable[[], Any],
        size: int,
        logger: logging.Logger | None = None,
    ) -> None:
        if size < 1:
            raise ValueError(f"a pool needs at least one actor, not {size}")
        self._make_worker = make_worker
        self._size = size
        self._logger = logger or logging.getLogger("vllm_fasttok")
        self._links: dict[int, _Link] = {}  # by slot; only actors whose worker is built
        self._waiting: deque[_Call] = deque()  # empty unless every actor is busy
        self._served = False  # whether the current driver process has had a ready actor
        self._owner = os.getpid()
        self._lock = threading.Lock()  # orders calls and close() with the end of the loop
        self._closed = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="fasttok-pool", daemon=True)

    def start(self) -> None:
        """Start the actors in the background. A failure is logged, and the pool then stays unavailable."""
        with self._lock:
            if self._loop is None and not self._closed:
                self._loop = asyncio.new_event_loop()
                self._thread.start()

    @property
    def live_actors(self) -> int:
        """How many actors take calls. A forked child of the pool's process sees none."""
        return len(self._links) if os.getpid() == self._owner and not self._closed else 0

    @property
    def ready(self) -> bool:
        """Whether at least one actor takes calls."""
        return self.live_actors > 0

    async def call(self, method: str, *args: Any, affinity: Hashable | None = None) -> Any:
        """Run worker.method(*args) in an actor: for equal affinities the same one, unless it is busy.

        Raises what the worker raised, or PoolUnavailable. Cancelling interrupts the worker's Python code.
        """
        if not self.ready:
            raise PoolUnavailable("no actor is ready")
        try:
            request = pickle.dumps((method, args), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            raise PoolUnavailable("the arguments cannot be pickled") from error
        slot = None if affinity is None else hash(affinity) % self._size
        with self._lock:
            if self._closed or self._loop is None:
                raise PoolUnavailable("the pool is closed")
            reply = asyncio.run_coroutine_threadsafe(self._dispatch(request, slot), self._loop)
        return unpack_reply(await asyncio.wrap_future(reply))

    def close(self) -> None:
        """End the actors and the private Ray, and wait for that. They also end when this process does."""
        if os.getpid() == self._owner:
            self._refuse_calls()
            if self._loop is not None:
                self._thread.join()

    def _refuse_calls(self) -> None:
        with self._lock:
            if self._loop is not None and not self._closed:
                self._loop.call_soon_threadsafe(self._stop.set)
            self._closed = True

    def _run(self) -> None:
        assert self._loop is not None
        try:
            self._loop.run_until_complete(self._supervise())
        except Exception as error:
            self._logger.warning("fasttok: no Ray actors, so all work stays in this process: %r", error)
        self._refuse_calls()
        self._loop.run_until_complete(self._finish_tasks())
        self._loop.close()

    async def _finish_tasks(self) -> None:
        await asyncio.sleep(0)  # lets the last calls become tasks
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    async def _supervise(self) -> None:
        import cloudpickle

        self._setup = pickle.dumps((driver.without_ray_settings(), cloudpickle.dumps(self._make_worker)))
        while not self._stop.is_set():
            self._served = False
            with driver.private_folder() as folder:
                await self._run_driver(Path(folder))
            if not self._served and not self._stop.is_set():
                raise RuntimeError("Ray ended before any actor was ready")

    async def _run_driver(self, folder: Path) -> None:
        """Until the driver ends or the pool stops. Only this user can enter the folder."""
        arguments, environment = _driver_command(folder, self._size)
        server = await asyncio.start_unix_server(self._serve_actor, folder / SOCKET, limit=1 << 24)
        quiet = subprocess.DEVNULL  # on stdout Ray reports each actor that ends as a crash, even at close()
        child = subprocess.Popen(
            arguments, env=environment, stdin=quiet, stdout=quiet, start_new_session=True
        )
        try:
            while child.poll() is None and not self._stop.is_set():
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._stop.wait(), 0.5)
        finally:
            server.close()
            kill_session(child.pid)
            child.wait()
            for link in self._links.values():
                link.writer.transport.abort()

    async def _serve_actor(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Talk to one actor, from its first message until it dies."""
        link = _Link(reader, writer)
        try:
            slot = pickle.loads(await link.receive())
            link.send(self._setup)
            if self._is_built(await link.receive()):
                await self._keep_busy(slot, link)
        except (asyncio.IncompleteReadError, ConnectionError):
            if not self._stop.is_set():
                self._logger.warning("fasttok: a Ray actor died and will be replaced")
        finally:
            writer.close()

    def _is_built(self, reply: bytes) -> bool:
        try:
            unpack_reply(reply)
        except Exception as error:
            self._logger.warning("fasttok: a Ray actor could not load, so the pool is closed: %r", error)
            self._refuse_calls()
        return not self._closed

    async def _keep_busy(self, slot: int, link: _Link) -> None:
        self._links[slot] = link
        self._served = True
        self._logger.info("fasttok: %d of %d Ray actors are ready", len(self._links), self._size)
        try:
            while True:
                if self._waiting:
                    link.begin(self._waiting.popleft())
                reply = await link.receive()
                if link.running and not link.running.reply.done():
                    link.running.reply.set_result(reply)
                link.running = None
        finally:
            if self._links.get(slot) is link:
                del self._links[slot]
            if link.running:
                link.running.fail("the actor died")
            while self._waiting and not self._links:
                self._waiting.popleft().fail("the actors died")

    async def _dispatch(self, request: bytes, slot: int | None) -> bytes:
        call = _Call(request, asyncio.get_running_loop().create_future())
        idle = {number: link for number, link in self._links.items() if link.running is None}
        if slot in idle:
            idle[slot].begin(call)
        elif idle:
            least_used = min(idle.values(), key=lambda link: link.calls)
            least_used.begin(call)
        elif len(self._waiting) < WAITING_PER_ACTOR * len(self._links):
            self._waiting.append(call)
        else:
            raise PoolUnavailable("the pool is full" if self._links else "no actor is ready")
        try:
            return await call.reply
        except asyncio.CancelledError:
            if call in self._waiting:
                self._waiting.remove(call)
            for link in self._links.values():
                if link.running is call:
                    link.send(CANCEL)
            raise


def _driver_command(folder: Path, size: int) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment that start a driver, which must lead a session of its own."""
    cluster = driver.cluster_to_join()
    environment = (
        dict(os.environ) | driver.NO_UV_UPLOAD if cluster else driver.private_head_environment(folder)
    )
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    arguments = [str(folder), str(size), str(os.getpid()), cluster or ""]
    return [sys.executable, "-m", f"{__package__}.driver_process", *arguments], environment
