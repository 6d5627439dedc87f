"""Input files: finding them by name, folder, glob or URI."""

from __future__ import annotations

import io
import os
import re
import select
import stat
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from vllm_fasttok.core.lazy import LazyModule
from vllm_fasttok.corpus.errors import CorpusError

if TYPE_CHECKING:
    from pyarrow import fs
else:
    fs = LazyModule("pyarrow.fs")  # it loads the libraries of every cloud, and only a URI needs it

STANDARD_INPUT = "-"
URI = re.compile(r"[A-Za-z][\w+.-]*://")
_WILDCARD = re.compile(r"[*?[]")
_SPARK_MARKERS = {"_SUCCESS", "_metadata", "_common_metadata"}


@dataclass(frozen=True)
class Source:
    """One input file."""

    name: str  # as the user knows it, for messages
    path: PurePosixPath
    root: PurePosixPath  # the folder that it was looked for in
    size: int = 0  # 0 for a pipe
    version: tuple[int, ...] | None = None  # changes when the file does; None if that cannot be told
    filesystem: fs.FileSystem | None = None  # None for this machine's

    def open(self) -> IO[bytes]:
        """The file as it is stored."""
        if self.filesystem is not None:
            return self.filesystem.open_input_file(str(self.path))
        if self.name == STANDARD_INPUT:
            return io.BufferedReader(_Pipe(sys.stdin.fileno(), closefd=False))
        return open(self.path, "rb") if self.version else io.BufferedReader(_Pipe(self.path))


class _Pipe(io.FileIO):
    """Waits in Python. In C, a signal that came between two reads would go unhandled until more data did."""

    def readinto(self, buffer: Any) -> int:
        poller = select.poll()
        poller.register(self, select.POLLIN)
        while not poller.poll(200):
            pass
        return super().readinto(buffer) or 0


def find_sources(names: Iterable[str]) -> list[Source]:
    """The files of each name in turn. A folder or a glob gives its files in sorted order, at any depth.

    Hidden files and Spark's markers are left out. A name that gives no file raises CorpusError.
    """
    sources = []
    for name in names:
        try:
            sources += _sources_of(name)
        except (OSError, pa.ArrowException) as error:
            raise CorpusError(f"{name}: {error}") from error
    return sources


class _Entry(NamedTuple):
    """A file or a folder."""

    path: PurePosixPath
    is_folder: bool
    size: int
    version: tuple[int, ...] | None


def _sources_of(name: str) -> list[Source]:
    if name == STANDARD_INPUT:
        here = PurePosixPath(os.getcwd())
        return [Source(name, here / "stdin", here)]
    filesystem, location = None, name
    if URI.match(name):
        filesystem, location = fs.FileSystem.from_uri(name)
        if isinstance(filesystem, fs.LocalFileSystem):
            filesystem = None
    if not location:
        raise CorpusError("an input's name is empty")
    folders = _Folders(filesystem)
    path = PurePosixPath(location)

    named = folders.find(path)
    if named and not named.is_folder:
        root = folders.resolve(path.parent)
        return [Source(name, root / path.name, root, named.size, named.version, filesystem)]

    base, pattern = (path, ()) if named else _split_at_wildcard(path)
    root = folders.resolve(base)
    start = folders.find(root)
    found = {entry.path: entry for entry in folders.matches(start, pattern)} if start else {}
    if not found:
        if named:
            raise CorpusError(f"{name}: the folder has no files")
        raise CorpusError(f"{name}: {'matches no file' if pattern else 'no such file'}")
    return [
        Source(str(base / path.relative_to(root)), path, root, entry.size, entry.version, filesystem)
        for path, entry in sorted(found.items())
    ]


def _split_at_wildcard(path: PurePosixPath) -> tuple[PurePosixPath, tuple[str, ...]]:
    parts = path.parts
    first = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    return PurePosixPath(*parts[:first]), parts[first:]


class _Folders:
    """Looks through one file system. Locally that is `os`: Arrow hides broken links and ctime."""

    def __init__(self, filesystem: fs.FileSystem | None) -> None:
        self._filesystem = filesystem

    def resolve(self, folder: PurePosixPath) -> PurePosixPath:
        return folder if self._filesystem else PurePosixPath(Path(folder).expanduser().resolve())

    def find(self, path: PurePosixPath) -> _Entry | None:
        if self._filesystem is None:
            return _local_entry(path) if os.path.exists(path) else None
        info = self._filesystem.get_file_info(str(path))
        return None if info.type == fs.FileType.NotFound else _remote_entry(info)

    def matches(self, entry: _Entry, pattern: tuple[str, ...]) -> Iterator[_Entry]:
        """The files beneath `entry` that the pattern's parts lead to. `**` is any number of folders."""
        if not entry.is_folder:
            if not pattern:
                yield entry
        elif pattern[:1] == ("**",):
            yield from self.matches(entry, pattern[1:])
            for child in self._children(entry, "*", only_folders=True):
                yield from self.matches(child, pattern)
        else:
            for child in self._children(entry, pattern[0] if pattern else "*", only_folders=len(pattern) > 1):
                yield from self.matches(child, pattern[1:])

    def _children(self, folder: _Entry, pattern: str, only_folders: bool) -> list[_Entry]:
        def is_wanted(name: str, is_folder: bool) -> bool:
            is_hidden = name.startswith(".") and not pattern.startswith(".")
            if is_hidden or name in _SPARK_MARKERS or (only_folders and not is_folder):
                return False
            return fnmatchcase(name, pattern)

        if self._filesystem is None:
            with os.scandir(folder.path) as items:
                return [
                    _local_entry(folder.path / item.name)
                    for item in items
                    if is_wanted(item.name, item.is_dir())
                ]
        infos = self._filesystem.get_file_info(fs.FileSelector(str(folder.path)))
        return [entry for entry in map(_remote_entry, infos) if is_wanted(entry.path.name, entry.is_folder)]


def _local_entry(path: PurePosixPath) -> _Entry:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return _Entry(path, stat.S_ISDIR(status.st_mode), 0, None)
    # ctime also shows a change after which mtime was set back, as `cp -p` does.
    return _Entry(path, False, status.st_size, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _remote_entry(info: fs.FileInfo) -> _Entry:
    version = None if info.mtime_ns is None else (info.size, info.mtime_ns)
    return _Entry(PurePosixPath(info.path), info.type == fs.FileType.Directory, info.size or 0, version)
