"""An output that appears whole or not at all."""

import fcntl
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions


class Draft:
    """An output while it is being written, in `folder` or else a hidden one beside it.

    Closing removes that folder.

    with closing(Draft(path, "npy", options)) as draft:
        draft.write(table)
        draft.finish()
        draft.publish()
    """

    def __init__(self, output: Path, format: str, options: WriteOptions, folder: Path | None = None) -> None:
        self.paths = WRITERS[format].paths_of(output)
        for path in self.paths:
            if path.exists() and not path.is_file():
                raise CorpusError(f"{path}: exists and is not a file")
        self._folder = folder or output.with_name(f".{output.name}.partial")
        with ExitStack() as stack:
            self._folder.mkdir(exist_ok=True)  # that of a killed run is used again, and so removed in the end
            stack.enter_context(exclusive(self._folder / "lock", output))
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            writer = WRITERS[format]([self._folder / path.name for path in self.paths], options)
            self._writer = stack.enter_context(closing(writer))
            self._resources = stack.pop_all()

    def write(self, table: pa.Table) -> None:
        """Add these documents."""
        self._writer.write(table)

    def finish(self) -> dict[Path, int]:
        """Complete the files. Returns their sizes, by the paths that they are to have."""
        self._writer.finish()
        self._writer.close()
        return {
            path: draft.stat().st_size for path, draft in zip(self.paths, self._writer.paths, strict=True)
        }

    def publish(self) -> None:
        """Put the finished files in the place of any earlier output."""
        renames = [*zip(self._writer.paths, self.paths, strict=True)]
        if len(self.paths) > 1:
            # Two renames cannot be one step. The ids leave first and arrive last, so that even after SIGKILL
            # they never stand beside the index of other ids.
            set_aside = [(path, self._folder / f"old-{path.name}") for path in self.paths if path.exists()]
            renames = set_aside + renames[::-1]
        with _signals_deferred():
            _rename_all_or_none(renames)

    def close(self) -> None:
        """Remove what has not been published."""
        with _signals_deferred():
            self._resources.close()


@contextmanager
def exclusive(lock_file: Path, output: Path) -> Iterator[None]:
    """Refuses a second run that writes the same output. The lock ends with its process."""
    with open(lock_file, "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CorpusError(f"{output}: another run is writing it") from None
        except OSError:
            pass  # some network file systems have no locks
        yield


def _rename_all_or_none(renames: list[tuple[Path, Path]]) -> None:
    try:
        for old, new in renames:
            os.replace(old, new)
    except BaseException:
        for old, new in reversed(renames):
            if len(renames) > 1 and not old.exists():  # this one was done
                os.replace(new, old)
        raise


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Handlers are swapped, since a signal that one thread blocks is simply delivered to another."""
    if threading.current_thread() is not threading.main_thread():  # handlers never interrupt other threads
        yield
        return
    received: list[int] = []
    handlers: dict[int, Any] = {}
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            handlers[number] = signal.signal(number, lambda number, _: received.append(number))
        yield
    finally:
        for installed, handler in handlers.items():
            signal.signal(installed, handler)
        for arrived in received:
            signal.raise_signal(arrived)
