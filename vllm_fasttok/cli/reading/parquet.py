"""One column of a Parquet file."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vllm_fasttok import arrow
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.reading import blocks
from vllm_fasttok.cli.reading.blocks import Block, first_not_utf8


@contextmanager
def _open_parquet(path: Path, compression: str | None) -> Iterator[Any]:
    """Parquet is read from its end, so a file that is compressed as a whole is unpacked first."""
    options = {"buffer_size": blocks.BLOCK_BYTES, "pre_buffer": False}
    with pa.OSFile(str(path)) as file:
        if not compression or file.read_at(4, 0) == b"PAR1":  # x.parquet.gz often means gzip inside
            yield pq.ParquetFile(file, **options)
            return
        file.seek(0)
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(pa.CompressedInputStream(file, compression), unpacked)
            yield pq.ParquetFile(unpacked, **options)


def parquet_blocks(path: Path, compression: str | None, column: str) -> Iterator[Block]:
    with _open_parquet(path, compression) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        if column not in schema.names:
            raise CommandError(f"{path}: no column {column!r}; name one of {schema.names} with --column")
        if not arrow.is_text(kind := schema.field(column).type) and rows:
            raise CommandError(f"{path}: column {column!r} is {kind}, not text")
        size = path.stat().st_size
        parts: list[pa.Array] = []
        start = end = held = 0
        # Few rows at a time, as their size is unknown until they are read.
        for batch in file.iter_batches(256, columns=[column], use_threads=False):
            parts.append(arrow.as_texts(batch.column(0)))
            end += len(batch)
            held += parts[-1].get_total_buffer_size()
            if held >= blocks.BLOCK_BYTES or end == rows:
                parse = partial(_parse_parquet, parts, column, path, start + 1)
                yield Block(parse, f"{path}, from row {start + 1}", size * end // rows - size * start // rows)
                parts, start, held = [], end, 0


def _parse_parquet(
    parts: list[pa.Array], column: str, path: Path, row: int, validate: bool
) -> pa.LargeStringArray:
    texts = arrow.as_texts(pa.chunked_array(parts))
    if texts.null_count:
        raise CommandError(
            f"{path}, row {row + texts.is_null().index(True).as_py()}: {column!r} is null, not text"
        )
    try:
        texts.validate(full=validate)
    except pa.ArrowInvalid:
        values = texts.view(pa.large_binary()).to_pylist()
        raise CommandError(f"{path}, row {row + first_not_utf8(values)}: {column!r} is not UTF-8") from None
    return texts
