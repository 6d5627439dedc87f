"""What every reader takes and gives.

A reader goes through its file in order, a few megabytes at a time, and cuts it between records. Parsing a
block is left to its `parse`, which any thread may call, and in which Arrow does the work without the GIL.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vllm_fasttok.corpus.errors import CorpusError, RowErrors

BLOCK_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 1 << 30  # the core's limit


@dataclass(frozen=True)
class ReadOptions:
    """Which part of a file is a document."""

    format: str | None = None  # None: by the file's name
    column: str | None = None  # None: `text`
    separator: bytes | None = None  # between the documents of a text file; None: the file is one document
    chats: bool = False  # whether the column holds chats
    keep: tuple[str, ...] = ()  # other columns to read
    whole_records: bool = False  # whether JSON records are given as they are, and not just their documents

    @property
    def document_column(self) -> str:
        """The key or column that holds the documents."""
        return self.column or ("messages" if self.chats else "text")

    @property
    def tools_columns(self) -> list[str]:
        """Where a chat's tools may be: beside its messages, or else at the top of the record."""
        if not self.chats:
            return []
        outer, dot, _ = self.document_column.rpartition(".")
        return [f"{outer}.tools", "tools"] if dot else ["tools"]


@dataclass
class Records:
    """The records of one block, one a row."""

    # An iterable of Chat, or texts as a large_string array without nulls. Texts may yet prove not to be
    # UTF-8: checking can cost as much as parsing, and the core checks anyway.
    documents: Any
    place: Callable[[int], str]  # where a row is in its file, such as "line 41"
    errors: RowErrors = field(default_factory=dict)
    kept: dict[str, pa.Array] = field(default_factory=dict)
    # The wanted keys that no record here has; None if there is no well-formed record to tell by.
    absent: set[str] | None = field(default_factory=set)
    not_utf8: str = "not UTF-8"  # how to say so of a text

    def mark_bad_utf8(self, rows: list[int]) -> None:
        """Enter in `errors` those of these rows whose text is not UTF-8."""
        for row in rows:
            if not is_utf8(self.documents[row].as_buffer().to_pybytes()):
                self.errors[row] = ValueError(self.not_utf8)


class Block(NamedTuple):
    """Records that have been read but not yet parsed."""

    parse: Callable[[], Records]
    size: int  # in bytes, uncompressed


class LineBuffer:
    """For readers of text formats: the bytes that are not yet in a block, and the line that they start on."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self.data = b""
        self.line = 1
        self.newline = b"\n"  # the byte by which lines are counted
        self.is_last = False  # whether `data` runs to the end of the file

    def read_more(self) -> bool:
        """Extend `data`, or return False if the file's end has been seen before.

        It at least doubles, so that searching a long record again and again takes linear time in all.
        """
        if self.is_last:
            return False
        if len(self.data) > MAX_DOCUMENT_BYTES:
            raise CorpusError(f"line {self.line}: a document is larger than 1 GiB")
        parts = [self.data] if self.data else []
        wanted = min(len(self.data), MAX_DOCUMENT_BYTES - len(self.data))
        for chunk in self._chunks:
            parts.append(chunk)
            wanted -= len(chunk)
            if wanted < 0:
                break
        else:
            self.is_last = True
        self.data = b"".join(parts)
        return True

    def take(self, size: int) -> tuple[memoryview, range]:
        """Remove the first `size` bytes. Returns them, and the numbers of the lines that end in them."""
        taken = memoryview(self.data)[:size]
        self.data = self.data[size:]
        first_line = self.line
        self.line += int(np.count_nonzero(np.frombuffer(taken, np.uint8) == ord(self.newline)))
        return taken, range(first_line, self.line)


def is_utf8(data: bytes) -> bool:
    """Whether the bytes are valid UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def why_not_text(data: bytes) -> str | None:
    """The reason, if these bytes of a text file are something else."""
    if not is_utf8(data):
        return "not UTF-8"
    return "not UTF-8 text: it has NUL bytes, as UTF-16 and binary files do" if b"\0" in data else None
