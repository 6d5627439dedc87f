"""The cache's files.

A file is written under a temporary name, made read-only and renamed, and after that it is only ever deleted.
So readers need no lock, racing writers each leave a whole file, and a process keeps what it has mapped when
the file is replaced or evicted. As with a shared library, only a write into the file itself could harm it.
"""

import mmap
import os
import re
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

MOST_BYTES = 1 << 30

_OURS = re.compile(
    r"[0-9a-f]{64}\.(entry|(?P<unfinished>[0-9a-f]{16}\.part))"
)  # nothing else is ever deleted
_ABANDONED_SECONDS = 600
_LOCAL_FILE_SYSTEMS = re.compile(r"ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|tmpfs|ramfs|overlay")


def map_file(folder: Path, key: bytes) -> memoryview:
    """The key's file. Raises OSError if there is none that only this user can have written."""
    descriptor = os.open(_path_of(folder, key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
        is_private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        if not (is_private and stat.S_ISREG(status.st_mode) and 0 < status.st_size <= MOST_BYTES):
            raise OSError("not a file of the cache")
        with suppress(OSError):  # a read-only cache
            os.utime(descriptor)  # for eviction
        return memoryview(_pages_of(descriptor, status))
    finally:
        os.close(descriptor)


def _pages_of(descriptor: int, status: os.stat_result) -> mmap.mmap:
    """A file on a network is copied: another machine could delete it, and take the pages with it."""
    is_local = _is_local(status.st_dev)
    if is_local:
        pages = mmap.mmap(descriptor, 0, mmap.MAP_SHARED, mmap.PROT_READ)
    else:
        pages = mmap.mmap(-1, status.st_size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    if not is_local:
        os.readv(descriptor, [pages])
    return pages


def _is_local(device: int) -> bool:
    """A line of mountinfo is like "36 35 98:0 / /mnt rw - ext4 ...". Subvolumes and layers have no line."""
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        pattern = rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .*? - (\S+)"
        mount = re.search(pattern, mounts.read(), re.MULTILINE)
    return not mount or bool(_LOCAL_FILE_SYSTEMS.fullmatch(mount[1]))


class NewFile:
    """A file under its temporary name. Every step may raise OSError, and `close` leaves nothing behind."""

    def __init__(self, folder: Path, key: bytes) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._path, self._unfinished = (
            _path_of(folder, key),
            folder / f"{key.hex()}.{os.urandom(8).hex()}.part",
        )
        self.descriptor = os.open(self._unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IRUSR)

    def complete(self, parts: Sequence[Any]) -> None:
        """Appends the parts, and gives the file its name. The entry's checksum stands in for syncing."""
        if os.writev(self.descriptor, parts) != sum(map(len, parts)):
            raise OSError("the disk is full")
        self._unfinished.replace(self._path)

    def close(self) -> None:
        try:
            os.close(self.descriptor)
        finally:
            self._unfinished.unlink(missing_ok=True)
        _evict(self._path.parent)


def _evict(folder: Path) -> None:
    """Deletes what was used longest ago until the rest fits, and what killed writers have left."""
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process is evicting too
            if (name := _OURS.fullmatch(path.name)) and (status := path.lstat()).st_uid == os.geteuid():
                files.append((status.st_mtime, status.st_size, path, bool(name["unfinished"])))
    kept = 0
    for used, size, path, is_unfinished in sorted(files, reverse=True):
        if kept + size > MOST_BYTES or (is_unfinished and used < time.time() - _ABANDONED_SECONDS):
            with suppress(OSError):
                path.unlink()
        else:
            kept += size


def _path_of(folder: Path, key: bytes) -> Path:
    return folder / f"{key.hex()}.entry"
