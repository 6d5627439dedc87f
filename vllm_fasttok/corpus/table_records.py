"""Records that are rows of Arrow tables."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow
from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.blocks import Block, ReadOptions, Records
from vllm_fasttok.corpus.chats import chats_of_columns
from vllm_fasttok.corpus.errors import CorpusError, RowErrors


def columns_to_read(schema: pa.Schema, options: ReadOptions) -> list[str]:
    """The columns that the options name. Raises CorpusError if one is missing, doubled or of a wrong type."""
    empty = schema.empty_table()
    column = options.document_column
    for name in (column, *options.keep):
        if column_at(empty, name) is None:
            option = "--column" if name == column else "--keep"
            raise CorpusError(f"no column {name!r}; name one of {schema.names[:20]} with {option}")
    kind = column_at(empty, column).type
    if not (options.chats or arrow.is_text(kind) or pa.types.is_null(kind)):
        hint = "; chats need encode --chats" if hasattr(kind, "value_field") else ""
        raise CorpusError(f"column {column!r} is {kind}, not text{hint}")
    tools = [name for name in options.tools_columns if column_at(empty, name) is not None]
    return [*dict.fromkeys((column, *tools, *options.keep))]


def column_at(table: pa.Table, name: str) -> Any:
    """The column of this name, where dots may lead into structs, or None."""
    first, *inner = [name] if name in table.column_names else name.split(".")
    if not _has_once(table.schema, first):
        return None
    column = table[first]
    for field in inner:
        if not (pa.types.is_struct(column.type) and _has_once(column.type, field)):
            return None
        column = pc.struct_field(column, [column.type.get_field_index(field)])
    return column


def blocks_of(batches: Iterable[pa.RecordBatch], options: ReadOptions) -> Iterator[Block]:
    """A file's batches as blocks."""
    first_row = 1
    for table, size in _gathered(batches):
        yield Block(partial(records_of, table, options, partial(_place, first_row)), size)
        first_row += len(table)


def records_of(table: pa.Table, options: ReadOptions, place: Callable[[int], str]) -> Records:
    """The documents and the kept columns of a table that has passed `columns_to_read`."""
    name = options.document_column
    column = column_at(table, name)
    kept = {name: column_at(table, name) for name in options.keep}
    errors: RowErrors = {}
    if options.chats:
        candidates = (column_at(table, name) for name in options.tools_columns)
        tools = next((tools for tools in candidates if tools is not None), None)
        return Records(chats_of_columns(column, tools, errors), place, errors, kept)
    texts = arrow.as_texts(column)
    if texts.null_count:
        for row in pc.indices_nonzero(texts.is_null()).to_pylist():
            errors[row] = ValueError(f"{name!r} is null, not text")
        texts = texts.fill_null("")
    return Records(texts, place, errors, kept, not_utf8=f"{name!r} is not UTF-8")


def _has_once(fields: pa.Schema | pa.StructType, name: str) -> bool:
    count = len(fields.get_all_field_indices(name))
    if count > 1:
        raise CorpusError(f"{count} columns are named {name!r}")
    return count == 1


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.Table, int]]:
    """Tables of about a block's size, and that size. Small batches are joined, and large ones are cut."""
    held, held_bytes = [], 0
    for batch in filter(len, batches):
        row_bytes = batch.get_total_buffer_size() // len(batch) + 1
        step = blocks.BLOCK_BYTES // row_bytes + 1
        for start in range(0, len(batch), step):
            held.append(batch.slice(start, step))
            held_bytes += len(held[-1]) * row_bytes
            if held_bytes >= blocks.BLOCK_BYTES:
                yield pa.Table.from_batches(held), held_bytes
                held, held_bytes = [], 0
    if held:
        yield pa.Table.from_batches(held), held_bytes


def _place(first_row: int, row: int) -> str:
    return f"row {first_row + row}"
