"""Parquet, read and written."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vllm_fasttok import arrow
from vllm_fasttok.corpus import blocks, table_records
from vllm_fasttok.corpus.blocks import Block, ReadOptions
from vllm_fasttok.corpus.formats.writer import WriteOptions, Writer
from vllm_fasttok.corpus.sources import OpenSource

BATCH_ROWS = 256  # few, as the size of rows is unknown until they are read
ROW_GROUP_BYTES = 16 << 20


def read(source: OpenSource, options: ReadOptions) -> Iterator[Block]:
    """Only the columns that are needed, and never a whole row group at once."""
    with ExitStack() as stack:
        file = _open(source, stack)
        columns = table_records.columns_to_read(file.schema_arrow, options)
        batches = file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
        yield from table_records.blocks_of(batches, options)


def _open(source: OpenSource, stack: ExitStack) -> pq.ParquetFile:
    """Parquet is read from its end, so a pipe, or a file that is compressed as a whole, is copied first."""
    streaming = {"buffer_size": blocks.BLOCK_BYTES, "pre_buffer": False}
    if source.file.seekable():
        if not source.compressions:
            return pq.ParquetFile(source.file, **streaming)
        with suppress(pa.ArrowInvalid):  # pandas' x.parquet.gzip has its gzip inside
            return pq.ParquetFile(source.file, **streaming)
        source.file.seek(0)
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stack.enter_context(source.stream()), copy)
    return pq.ParquetFile(copy, **streaming)


class ParquetWriter(Writer):
    """One row a document."""

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        super().__init__(paths, options)
        # One thread writes, and with a dictionary or compression it would be far slower than encoding.
        plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
        self._file = pq.ParquetWriter(paths[0], pa.schema({options.ids_column: arrow.IDS}), **plain)
        self._row_group: list[pa.Table] = []

    def write(self, table: pa.Table) -> None:
        self._row_group.append(table)
        if sum(table.nbytes for table in self._row_group) >= ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()

    def close(self) -> None:
        self._file.close()

    def _flush(self) -> None:
        if self._row_group:
            self._file.write_table(pa.concat_tables(self._row_group))
            self._row_group.clear()
