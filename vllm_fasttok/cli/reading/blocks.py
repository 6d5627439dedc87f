"""What the readers of all formats share."""

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vllm_fasttok.cli.errors import CommandError

BLOCK_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 1 << 30  # the core's limit


class Block(NamedTuple):
    # parse(validate) gives texts with no nulls, or CommandError. Checking UTF-8 can cost as much as parsing,
    # so a caller that hands the bytes to the core, which checks them anyway, may leave it out.
    parse: Callable[[bool], pa.LargeStringArray]
    place: str  # the file, and the line or row at which the block starts
    bytes_read: int  # how far it advanced in the file as stored

    def texts(self) -> list[str]:
        return self.parse(True).to_pylist()


class Stream:
    """A file's bytes after decompression and without the BOM, and the line that has been reached."""

    def __init__(self, path: Path, compression: str | None) -> None:
        self.path = path
        self._compression = compression
        self._line = 1
        self._position = self._reported = 0
        self.rest = b""  # what follows the last block

    def __iter__(self) -> Iterator[bytes]:
        """Runs that never end inside a CRLF, then b"". They grow with `rest`, to keep time linear."""
        with open(self.path, "rb") as file:
            source = pa.CompressedInputStream(file, self._compression) if self._compression else file
            data = source.read(BLOCK_BYTES + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while data:
                following = source.read(max(BLOCK_BYTES, len(self.rest)))
                if data.endswith(b"\r") and following.startswith(b"\n"):
                    data, following = data + b"\n", following[1:] or source.read(BLOCK_BYTES)
                self._position = file.tell() if file.seekable() else self._position + len(data)
                yield data
                if len(self.rest) > MAX_DOCUMENT_BYTES:
                    raise CommandError(f"{self.path}, line {self._line}: a document is larger than 1 GiB")
                data = following
        yield b""

    def cut(self, data: bytes, end: int, parse: Callable[[memoryview, Path, int, bool], pa.Array]) -> Block:
        """The block data[:end]."""
        block, self.rest = memoryview(data)[:end], data[end:]
        line, advance = self._line, self._position - self._reported
        self._line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        self._reported = self._position
        return Block(partial(parse, block, self.path, line), f"{self.path}, from line {line}", advance)


def first_not_utf8(values: list[bytes]) -> int:
    return next((i for i, value in enumerate(values) if value.decode(errors="ignore").encode() != value), 0)
