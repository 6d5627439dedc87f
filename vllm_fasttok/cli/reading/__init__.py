"""Files as blocks of documents.

A file is read in order, a few megabytes at a time, and cut between documents. Parsing a block is left to its
`parse`, which any thread may call, and in which Arrow does the work without the GIL.
"""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.reading.blocks import Block, Stream
from vllm_fasttok.cli.reading.jsonl import jsonl_blocks
from vllm_fasttok.cli.reading.parquet import parquet_blocks
from vllm_fasttok.cli.reading.text import text_blocks

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
_FORMATS |= {".csv": "table", ".tsv": "table"}  # as text, their header and quotes would be encoded unnoticed


def read_blocks(options: Namespace) -> Iterator[Block]:
    for path in options.files:
        name = Path(path.name.lower())
        compression = _COMPRESSIONS.get(name.suffix)
        kind = options.format or _FORMATS.get(Path(name.stem).suffix if compression else name.suffix, "text")
        if kind == "table":
            raise CommandError(
                f"{path}: convert CSV to JSONL or Parquet, or read its lines with --format text"
            )
        try:
            if kind == "parquet":
                yield from parquet_blocks(path, compression, options.column)
            elif kind == "jsonl":
                yield from jsonl_blocks(Stream(path, compression), options.column)
            else:
                yield from text_blocks(Stream(path, compression), options.separator)
        except (OSError, pa.ArrowException) as error:
            raise CommandError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def total_bytes(files: list[Path]) -> int:
    """Also refuses what cannot be read, before any work is done. A pipe counts as 0."""
    for path in files:
        if path.is_dir() or not path.exists():
            raise CommandError(
                f"{path}: {'is a folder; name its files' if path.is_dir() else 'no such file'}"
            )
    return sum(path.stat().st_size for path in files)
