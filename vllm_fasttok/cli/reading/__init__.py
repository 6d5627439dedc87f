"""Files as blocks of documents.

A file is read in order, a few megabytes at a time, and cut between documents. Parsing a block is left to its
`parse`, which any thread may call, and in which Arrow does the work without the GIL.
"""

import codecs
import json
import re
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from vllm_fasttok import arrow
from vllm_fasttok.cli.errors import CommandError

BLOCK_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 1 << 30  # the core's limit

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
_FORMATS |= {".csv": "table", ".tsv": "table"}  # as text, their header and quotes would be encoded unnoticed
_JSON_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_OPENS_OBJECT = re.compile(rb"\s*\{")


class Block(NamedTuple):
    # parse(validate) gives texts with no nulls, or CommandError. Checking UTF-8 can cost as much as parsing,
    # so a caller that hands the bytes to the core, which checks them anyway, may leave it out.
    parse: Callable[[bool], pa.LargeStringArray]
    place: str  # the file, and the line or row at which the block starts
    bytes_read: int  # how far it advanced in the file as stored

    def texts(self) -> list[str]:
        return self.parse(True).to_pylist()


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
                yield from _parquet_blocks(path, compression, options.column)
            elif kind == "jsonl":
                yield from _jsonl_blocks(_Stream(path, compression), options.column)
            else:
                yield from _text_blocks(_Stream(path, compression), options.separator)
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


class _Stream:
    """A file's bytes after decompression and without the BOM, and the line that has been reached."""

    def __init__(self, path: Path, compression: str | None) -> None:
        self.path = path
        self._compression = compression
        self._line = 1
        self._position = self._reported = 0
        self.rest = b""  # what follows the last block

    def __iter__(self) -> Iterator[bytes]:
        """Runs that never end inside a CRLF, then b"". They grow with `rest`, to keep time linear."""
        with open(self.path, "rb") as file:
            source = pa.CompressedInputStream(file, self._compression) if self._compression else file
            data = source.read(BLOCK_BYTES + len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while data:
                following = source.read(max(BLOCK_BYTES, len(self.rest)))
                if data.endswith(b"\r") and following.startswith(b"\n"):
                    data, following = data + b"\n", following[1:] or source.read(BLOCK_BYTES)
                self._position = file.tell() if file.seekable() else self._position + len(data)
                yield data
                if len(self.rest) > MAX_DOCUMENT_BYTES:
                    raise CommandError(f"{self.path}, line {self._line}: a document is larger than 1 GiB")
                data = following
        yield b""

    def cut(self, data: bytes, end: int, parse: Callable[[memoryview, Path, int, bool], pa.Array]) -> Block:
        """The block data[:end]."""
        block, self.rest = memoryview(data)[:end], data[end:]
        line, advance = self._line, self._position - self._reported
        self._line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        self._reported = self._position
        return Block(partial(parse, block, self.path, line), f"{self.path}, from line {line}", advance)


def _text_blocks(stream: _Stream, separator: bytes) -> Iterator[Block]:
    for new in stream:
        data = stream.rest + (_with_plain_newlines(new, separator) if b"\r" in new else new)
        # Split here, from the left: a search from the right would cut a run of "\n\n" at another place.
        whole = arrow.texts_of(np.frombuffer(data, np.uint8), np.array([0, len(data)], np.int64))
        pieces = pc.split_pattern(whole.view(pa.large_binary()), separator).values
        unfinished = pieces[-1].as_buffer().size if new else 0
        yield stream.cut(data, len(data) - unfinished, partial(_parse_text, pieces[:-1] if new else pieces))


def _with_plain_newlines(data: bytes, separator: bytes) -> bytes:
    """A lone CR ends a line, but within a document of many lines it is text."""
    data = data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n") if separator == b"\n" else data


def _parse_text(
    pieces: pa.LargeBinaryArray, block: memoryview, path: Path, line: int, validate: bool
) -> pa.LargeStringArray:
    try:
        texts = pieces.cast(pa.large_string(), safe=validate)
    except pa.ArrowInvalid:
        lines = bytes(block).split(b"\n")
        raise CommandError(f"{path}, line {line + _first_not_utf8(lines)}: not UTF-8") from None
    blank = pc.or_(pc.ascii_is_space(texts), pc.equal(pc.binary_length(texts), 0))
    return texts.filter(pc.invert(blank)) if blank.true_count else texts


def _first_not_utf8(values: list[bytes]) -> int:
    return next((i for i, value in enumerate(values) if value.decode(errors="ignore").encode() != value), 0)


def _jsonl_blocks(stream: _Stream, column: str) -> Iterator[Block]:
    for new in stream:
        data = stream.rest + new
        yield stream.cut(data, data.rfind(b"\n") + 1 if new else len(data), partial(_parse_jsonl, column))


def _parse_jsonl(
    column: str, block: memoryview, path: Path, line: int, validate: bool
) -> pa.LargeStringArray:
    if _OPENS_OBJECT.match(block):  # older Arrows crash on a block that opens with null
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block)),
                pyarrow.json.ParseOptions(
                    pa.schema({column: pa.string()}), unexpected_field_behavior="ignore"
                ),
            )
            table.validate(full=validate)
            if not table[column].null_count:
                return arrow.as_texts(table[column])
        except pa.ArrowException:
            pass
    # Arrow does not say which line it refuses, and refuses some that Python writes, as with NaN.
    texts = []
    for number, record in enumerate(bytes(block).split(b"\n"), line):
        try:
            if record.strip():
                texts.append(_text_of_record(record, column))
        except (ValueError, RecursionError) as error:
            raise CommandError(f"{path}, line {number}: {error}") from None
    return pa.array(texts, pa.large_string())


def _text_of_record(line: bytes, column: str) -> bytes:
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not one JSON object ({error.msg}: character {error.pos + 1})") from None
    if not isinstance(record, dict):
        raise ValueError(f"{_JSON_KINDS.get(type(record), 'a string')}, not a JSON object")
    if column not in record:
        raise ValueError(f"no key {column!r}; name one of {list(record)[:20]} with --column")
    if not isinstance(record[column], str):
        raise ValueError(f"{column!r} is {_JSON_KINDS[type(record[column])]}, not text")
    try:
        return record[column].encode()
    except UnicodeEncodeError:
        raise ValueError(f"{column!r} holds half of a surrogate pair") from None


@contextmanager
def _open_parquet(path: Path, compression: str | None) -> Iterator[Any]:
    """Parquet is read from its end, so a file that is compressed as a whole is unpacked first."""
    options = {"buffer_size": BLOCK_BYTES, "pre_buffer": False}
    with pa.OSFile(str(path)) as file:
        if not compression or file.read_at(4, 0) == b"PAR1":  # x.parquet.gz often means gzip inside
            yield pq.ParquetFile(file, **options)
            return
        file.seek(0)
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(pa.CompressedInputStream(file, compression), unpacked)
            yield pq.ParquetFile(unpacked, **options)


def _parquet_blocks(path: Path, compression: str | None, column: str) -> Iterator[Block]:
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
            if held >= BLOCK_BYTES or end == rows:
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
        raise CommandError(f"{path}, row {row + _first_not_utf8(values)}: {column!r} is not UTF-8") from None
    return texts
