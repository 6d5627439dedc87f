"""Arrow's file format (also called Feather), and its stream format, which `datasets` saves as .arrow too."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import pyarrow as pa

from vllm_fasttok.corpus import table_records
from vllm_fasttok.corpus.blocks import Block, ReadOptions
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import CorpusError


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """One of the file's record batches is in memory at a time."""
    with ExitStack() as stack:
        file = content.file
        if content.compressions or not file.seekable():
            file = stack.enter_context(content.seekable_copy())
        schema, batches = _open(file)
        table_records.columns_to_read(schema, options)
        yield from table_records.blocks_of(batches, options)


def _open(file: IO[bytes]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    try:
        reader = pa.ipc.open_file(file)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    except pa.ArrowInvalid:
        file.seek(0)
    try:
        stream = pa.ipc.open_stream(file)
    except (pa.ArrowInvalid, OSError) as error:
        raise CorpusError(f"is not a whole Arrow file or stream: {error}") from error
    return stream.schema, iter(stream)
