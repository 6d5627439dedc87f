"""Input files: finding them, and reading their bytes."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO

from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.compression import decompressed
from vllm_fasttok.corpus.errors import CorpusError


@dataclass(frozen=True)
class Source:
    """One input file."""

    name: str  # as the user knows it, for messages
    path: PurePosixPath  # absolute
    size: int  # 0 for a pipe

    def open(self) -> IO[bytes]:
        """The file as it is stored."""
        return open(self.path, "rb")


def find_sources(names: Iterable[str]) -> list[Source]:
    """The files with these names. What cannot be read is refused here, before any work is done."""
    sources = []
    for name in names:
        if os.path.isdir(name) or not os.path.exists(name):
            raise CorpusError(f"{name}: {'is a folder' if os.path.isdir(name) else 'no such file'}")
        sources.append(Source(name, PurePosixPath(os.path.abspath(name)), os.path.getsize(name)))
    return sources


class OpenSource:
    """A source while it is being read, and the suffixes of its compression, innermost first."""

    def __init__(self, file: IO[bytes], compressions: tuple[str, ...]) -> None:
        self.file = file
        self.compressions = compressions

    @contextmanager
    def stream(self) -> Iterator[IO[bytes]]:
        """The content, decompressed."""
        with ExitStack() as stack:
            stream = self.file
            for suffix in reversed(self.compressions):
                stream = stack.enter_context(decompressed(stream, suffix))
            yield stream

    def chunks(self) -> Iterator[bytes]:
        """The content of a text format, without its BOM, in pieces that never end inside a CRLF."""
        with self.stream() as stream:
            chunk = stream.read(blocks.BLOCK_BYTES + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while chunk:
                following = stream.read(blocks.BLOCK_BYTES)
                if chunk.endswith(b"\r") and following.startswith(b"\n"):
                    chunk += b"\n"
                    following = following[1:] or stream.read(blocks.BLOCK_BYTES)
                yield chunk
                chunk = following
