"""Compressed files, by the suffix of their names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa


def _with_arrow(codec: str) -> Callable[[IO[bytes]], Any]:
    return partial(pa.CompressedInputStream, compression=codec)


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": _with_arrow("gzip"),
    ".gzip": _with_arrow("gzip"),
    ".bz2": _with_arrow("bz2"),
    ".zst": _with_arrow("zstd"),
    ".zstd": _with_arrow("zstd"),
}


@contextmanager
def decompressed(file: IO[bytes], suffix: str) -> Iterator[IO[bytes]]:
    """The content of a file that is compressed as its suffix says."""
    yield DECOMPRESSORS[suffix](file)
