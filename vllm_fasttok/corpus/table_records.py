"""Records that are rows of Arrow tables."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow
from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.blocks import Block, ReadOptions, Records
from vllm_fasttok.corpus.errors import CorpusError, RowErrors


def columns_to_read(schema: pa.Schema, options: ReadOptions) -> list[str]:
    """The columns that the options name. Raises CorpusError if one is missing, doubled or of a wrong type."""
    column = options.document_column
    count = len(schema.get_all_field_indices(column))
    if count == 0:
        raise CorpusError(f"no column {column!r}; name one of {schema.names} with --column")
    if count > 1:
        raise CorpusError(f"{count} columns are named {column!r}")
    kind = schema.field(column).type
    if not (arrow.is_text(kind) or pa.types.is_null(kind)):
        raise CorpusError(f"column {column!r} is {kind}, not text")
    return [column]


def blocks_of(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[Block]:
    """A file's batches as blocks."""
    first_row = 1
    for table, size in _gathered(batches):
        yield Block(partial(records_of, table, options, partial(_place, first_row)), size)
        first_row += len(table)


def records_of(table: pa.Table, options: ReadOptions, place: Callable[[int], str]) -> Records:
    """The documents of a table that has passed `columns_to_read`."""
    column = options.document_column
    errors: RowErrors = {}
    texts = arrow.as_texts(table[column])
    if texts.null_count:
        for row in pc.indices_nonzero(texts.is_null()).to_pylist():
            errors[row] = ValueError(f"{column!r} is null, not text")
        texts = texts.fill_null("")
    return Records(texts, place, errors, not_utf8=f"{column!r} is not UTF-8")


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.Table, int]]:
    """Tables of about a block's size, and that size."""
    held, held_bytes = [], 0
    for batch in batches:
        held.append(batch)
        held_bytes += batch.get_total_buffer_size()
        if held_bytes >= blocks.BLOCK_BYTES:
            yield pa.Table.from_batches(held), held_bytes
            held, held_bytes = [], 0
    if held:
        yield pa.Table.from_batches(held), held_bytes


def _place(first_row: int, row: int) -> str:
    return f"row {first_row + row}"
