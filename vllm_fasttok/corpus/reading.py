"""Any source as blocks of records."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from vllm_fasttok.corpus.blocks import Block, ReadOptions, Records
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import CorpusError, RowErrors
from vllm_fasttok.corpus.file_names import FileKind, kind_of
from vllm_fasttok.corpus.formats import READERS
from vllm_fasttok.corpus.sources import Source


def check_readable(source: Source, options: ReadOptions) -> FileKind:
    """The kind of the file. Raises CorpusError if its name is enough to tell that it cannot be read so."""
    with _naming(source):
        kind = kind_of(source.path.name, options.format)
        if kind.format == "text" and (options.column or options.chats or options.keep):
            option = "--column" if options.column else "--chats" if options.chats else "--keep"
            raise CorpusError(f"is read as text, which has no columns; drop {option}, or give --format")
    return kind


def read_blocks(source: Source, options: ReadOptions) -> Iterator[tuple[Block, int]]:
    """Each block of the file, and how many of the file's stored bytes it accounts for."""
    kind = check_readable(source, options)
    with _naming(source), source.open() as file:
        reached = 0
        for block in READERS[kind.format](Content(file, kind.compressions), options):
            if not source.size:
                position = reached + block.size
            else:  # a decompressor closes the file once it has read it all
                position = source.size if file.closed else max(reached, file.tell())
            yield block, position - reached
            reached = position


def read_texts(source: Source, options: ReadOptions) -> Iterator[list[str]]:
    """The documents of each block as Python strings. The first bad record raises CorpusError."""
    for block, _ in read_blocks(source, options):
        records = parse_checked(block)
        if records.errors:
            raise CorpusError(describe_errors(source, records)[0])
        yield records.documents.to_pylist()


def parse_checked(block: Block) -> Records:
    """The block's records, with texts that are not UTF-8 among their errors."""
    records = block.parse()
    try:
        if isinstance(records.documents, pa.Array):
            records.documents.validate(full=True)
    except pa.ArrowInvalid:
        records.mark_bad_utf8([*range(len(records.documents))])
    return records


def describe_errors(source: Source, records: Records) -> list[str]:
    """The place and fault of each bad record, in order."""
    return [f"{source.name}, {records.place(row)}: {records.errors[row]}" for row in sorted(records.errors)]


def without_rows(table: pa.Table, errors: RowErrors) -> pa.Table:
    """The table less its bad rows."""
    if not errors:
        return table
    is_good = np.ones(len(table), bool)
    is_good[[*errors]] = False
    return table.filter(is_good)


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    """Readers do not know their file's name, so it is added to their errors here."""
    try:
        yield
    except (CorpusError, OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error)
        joint = ", " if reason.startswith("line ") else ": "
        raise CorpusError(f"{source.name}{joint}{reason}") from error
