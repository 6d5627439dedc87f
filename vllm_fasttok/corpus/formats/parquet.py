"""Parquet, read and written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.core.lazy import LazyModule
from vllm_fasttok.corpus import blocks, table_records
from vllm_fasttok.corpus.blocks import Block, ReadOptions
from vllm_fasttok.corpus.column_types import common_schema, widened
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.formats.writer import WriteOptions, Writer

if TYPE_CHECKING:
    import pyarrow.parquet as pq
else:
    pq = LazyModule("pyarrow.parquet")  # a job in other formats starts sooner without it

BATCH_ROWS = 256  # few, as the size of rows is unknown until they are read
ROW_GROUP_BYTES = 16 << 20
MAX_TABLES_IN_ROW_GROUP = 4096  # each small file gives one, and it takes more memory than its bytes


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """Only the columns that are needed, and never a whole row group at once."""
    with ExitStack() as stack:
        file = _open(content, stack)
        columns = table_records.columns_to_read(file.schema_arrow, options)
        batches = file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
        yield from table_records.blocks_of(batches, options)


def _open(content: Content, stack: ExitStack) -> pq.ParquetFile:
    """Parquet is read from its end, so a pipe, or a file that is compressed as a whole, is copied first."""
    streaming = {"buffer_size": blocks.BLOCK_BYTES, "pre_buffer": False}
    if content.file.seekable():
        if not content.compressions:
            return pq.ParquetFile(content.file, **streaming)
        with suppress(pa.ArrowInvalid):  # pandas' x.parquet.gzip has its gzip inside
            return pq.ParquetFile(content.file, **streaming)
        content.file.seek(0)
    return pq.ParquetFile(stack.enter_context(content.seekable_copy()), **streaming)


class ParquetWriter(Writer):
    """One row a document.

    A file has one schema, but a later table may need a wider type for a kept column. Then a new part is
    begun, and at the end the parts are joined in the widest schema, so no row is written more than twice.
    """

    has_columns = True

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        super().__init__(paths, options)
        self._parts: list[Path] = []
        self._file: pq.ParquetWriter | None = None
        self._schema = pa.schema(
            {options.ids_column: arrow.IDS} | dict.fromkeys(options.other_columns, pa.null())
        )
        self._row_group: list[pa.Table] = []
        self._row_group_bytes = 0

    def write(self, table: pa.Table) -> None:
        if not len(table):
            return
        self._row_group.append(table)
        self._row_group_bytes += table.nbytes
        if self._row_group_bytes >= ROW_GROUP_BYTES or len(self._row_group) >= MAX_TABLES_IN_ROW_GROUP:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self.close()
        if len(self._parts) == 1:
            self._parts[0].replace(self.paths[0])
            return
        with self._create(self.paths[0]) as joined:
            for part in self._parts:
                with pq.ParquetFile(part) as file:
                    for group in range(file.num_row_groups):
                        joined.write_table(widened(file.read_row_group(group), self._schema))
                part.unlink()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _flush(self) -> None:
        if not self._row_group:
            return
        schema = reduce(common_schema, [table.schema for table in self._row_group], self._schema)
        if self._file is None or schema != self._schema:
            self.close()
            self._schema = schema
            self._parts.append(self.paths[0].with_name(f"part-{len(self._parts)}"))
            self._file = self._create(self._parts[-1])
        self._file.write_table(pa.concat_tables(widened(table, schema) for table in self._row_group))
        self._row_group = []
        self._row_group_bytes = 0

    def _create(self, path: Path) -> pq.ParquetWriter:
        # One thread writes, and with a dictionary or compression it would be far slower than encoding.
        return pq.ParquetWriter(
            path, self._schema, use_dictionary=False, compression="none", write_statistics=False
        )
