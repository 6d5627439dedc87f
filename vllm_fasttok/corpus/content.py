"""The bytes in a file, decompressed as its name says."""

import codecs
import lzma
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import pyarrow as pa

from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.errors import CorpusError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def _with_arrow(codec: str) -> Callable[[IO[bytes]], Any]:
    return partial(pa.CompressedInputStream, compression=codec)


def _with_zstd(file: IO[bytes]) -> Any:
    """Not Arrow's, which refuses the windows of `zstd --long` above 128 MB."""
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdFile(file, options={window: window.bounds()[1]})


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": _with_arrow("gzip"),
    ".gzip": _with_arrow("gzip"),
    ".bz2": _with_arrow("bz2"),
    ".lz4": _with_arrow("lz4"),
    ".br": _with_arrow("brotli"),
    ".xz": lzma.LZMAFile,
    ".lzma": lzma.LZMAFile,
    ".zst": _with_zstd,
    ".zstd": _with_zstd,
}


class Content:
    """An open file, and the suffixes of its compression, innermost first."""

    def __init__(self, file: IO[bytes], compressions: tuple[str, ...]) -> None:
        self.file = file
        self.compressions = compressions

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The file, decompressed."""
        with ExitStack() as stack:
            stream = self.file
            for suffix in reversed(self.compressions):
                stream = stack.enter_context(DECOMPRESSORS[suffix](stream))
            try:
                yield stream
            except EOFError as error:
                raise CorpusError("Truncated compressed stream") from error
            except (lzma.LZMAError, zstd.ZstdError) as error:
                raise CorpusError(f"is not valid {''.join(self.compressions)}: {error}") from error

    def chunks(self) -> Iterator[bytes]:
        """A file of a text format, without its BOM, in pieces that never end inside a CRLF."""
        with self.stream() as stream:
            chunk = stream.read(blocks.BLOCK_BYTES + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while chunk:
                following = stream.read(blocks.BLOCK_BYTES)
                if chunk.endswith(b"\r") and following.startswith(b"\n"):
                    chunk += b"\n"
                    following = following[1:] or stream.read(blocks.BLOCK_BYTES)
                yield chunk
                chunk = following

    @contextmanager
    def seekable_copy(self) -> Iterator[IO[bytes]]:
        """The file, decompressed into a temporary one, for formats that are read from their end."""
        with tempfile.TemporaryFile() as copy:
            with self.stream() as stream:
                shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy
