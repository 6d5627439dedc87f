"""One JSON object a line."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.json

from vllm_fasttok.core.json_text import loads
from vllm_fasttok.corpus import table_records
from vllm_fasttok.corpus.blocks import Block, LineBuffer, ReadOptions, Records, why_not_text
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import RowErrors, convert_each
from vllm_fasttok.corpus.json_records import as_object, look_up, records_of
from vllm_fasttok.corpus.table_records import column_at

_OPENS_OBJECT = re.compile(rb"\s*\{")
_FIRST_LINE = re.compile(rb"\s*[^\n]*")
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """Blank lines are left out."""
    return blocks_of(content.chunks(), options)


def blocks_of(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[Block]:
    """The blocks of a file that has this content."""
    buffer = LineBuffer(chunks)
    while buffer.read_more():
        if buffer.is_last and buffer.data:
            buffer.data += b"\n"
        data, lines = buffer.take(buffer.data.rfind(b"\n") + 1)
        if data:
            yield Block(partial(parse, data, lines, options, "line"), len(data))


def parse(data: memoryview, lines: range, options: ReadOptions, unit: str) -> Records:
    """The records of these lines, which messages call by `unit` and their numbers."""
    # Arrow is the quicker, but does not say which line it refuses, and refuses some that Python writes (NaN).
    return _parse_with_arrow(data, lines, options, unit) or _parse_with_python(data, lines, options, unit)


def _parse_with_arrow(data: memoryview, lines: range, options: ReadOptions, unit: str) -> Records | None:
    if options.chats or options.whole_records:
        return None
    if not _OPENS_OBJECT.match(data):  # older Arrows crash on a block that opens with null
        return None
    schema = _schema_of(data, options)
    if schema is None:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore"),
        )
        for name in options.keep:
            column_at(table, name).validate(full=True)
    except pa.ArrowException:
        return None
    numbers = lines if len(table) == len(lines) else [*_filled_lines(data, lines)]
    if column_at(table, options.document_column).null_count or len(table) != len(numbers):
        return None
    records = table_records.records_of(table, options, lambda row: f"{unit} {numbers[row]}")
    records.not_utf8 = "not UTF-8"
    return records


def _schema_of(data: memoryview, options: ReadOptions) -> pa.Schema | None:
    """The wanted keys, typed as in the block's first record, since Arrow would infer dates from strings.

    None unless all of them are plain values there. Arrow refuses the block if another record differs.
    """
    if not options.keep and "." not in options.document_column:
        return pa.schema({options.document_column: pa.string()})
    try:
        first = _object_of(_FIRST_LINE.match(data)[0])  # type: ignore[index]
    except (ValueError, RecursionError):
        return None
    if not isinstance(look_up(first, options.document_column), str):
        return None
    wanted: dict[str, Any] = {}
    for name in (options.document_column, *options.keep):
        kind = _ARROW_TYPES.get(type(look_up(first, name)))
        if kind is None:
            return None
        *outer_keys, key = [name] if name in first else name.split(".")
        inner = wanted
        for outer_key in outer_keys:
            inner = inner.setdefault(outer_key, {})
        inner[key] = kind
    return pa.schema(_struct_of(wanted))


def _struct_of(fields: dict[str, Any]) -> pa.StructType:
    return pa.struct(
        {key: _struct_of(kind) if isinstance(kind, dict) else kind for key, kind in fields.items()}
    )


def _parse_with_python(data: memoryview, lines: range, options: ReadOptions, unit: str) -> Records:
    filled = _filled_lines(data, lines)
    numbers = [*filled]
    errors: RowErrors = {}
    objects = convert_each(_object_of, filled.values(), {}, errors)
    records = records_of(objects, options, lambda row: f"{unit} {numbers[row]}", errors)
    for row in errors:
        if reason := why_not_text(filled[numbers[row]]):
            errors[row] = ValueError(reason)
    return records


def _filled_lines(data: memoryview, lines: range) -> dict[int, bytes]:
    """The lines that are not blank, by number."""
    numbered = zip(lines, bytes(data).split(b"\n"), strict=False)
    return {number: line for number, line in numbered if line and not line.isspace()}


def _object_of(line: bytes) -> dict[str, Any]:
    # As in Arrow, bytes that are not UTF-8 matter only in the values that are used. Joined files have a BOM
    # in the middle.
    text = line.decode(errors="surrogateescape").removeprefix("\ufeff")
    try:
        return as_object(loads(text))
    except json.JSONDecodeError as error:
        hint = "; if the file is one array, give --format json" if text.lstrip().startswith("[") else ""
        raise ValueError(f"not one JSON object ({error.msg}: character {error.pos + 1}){hint}") from None
