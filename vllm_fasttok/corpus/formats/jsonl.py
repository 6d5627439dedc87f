"""One JSON object a line."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.json

from vllm_fasttok import arrow
from vllm_fasttok.corpus.blocks import Block, LineBuffer, ReadOptions, Records, why_not_text
from vllm_fasttok.corpus.errors import RowErrors, convert_each
from vllm_fasttok.corpus.json_records import as_object, records_of
from vllm_fasttok.corpus.sources import OpenSource

_OPENS_OBJECT = re.compile(rb"\s*\{")


def read(source: OpenSource, options: ReadOptions) -> Iterator[Block]:
    """Blank lines are left out."""
    return blocks_of(source.chunks(), options)


def blocks_of(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[Block]:
    """The blocks of a file that has this content."""
    buffer = LineBuffer(chunks)
    while buffer.read_more():
        if buffer.is_last and buffer.data:
            buffer.data += b"\n"
        data, lines = buffer.take(buffer.data.rfind(b"\n") + 1)
        if data:
            yield Block(partial(_parse, data, lines, options), len(data))


def _parse(data: memoryview, lines: range, options: ReadOptions) -> Records:
    # Arrow is the quicker, but does not say which line it refuses, and refuses some that Python writes (NaN).
    return _parse_with_arrow(data, lines, options) or _parse_with_python(data, lines, options)


def _parse_with_arrow(data: memoryview, lines: range, options: ReadOptions) -> Records | None:
    if options.whole_records:
        return None
    if not _OPENS_OBJECT.match(data):  # older Arrows crash on a block that opens with null
        return None
    column = options.document_column
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data)),
            pyarrow.json.ParseOptions(pa.schema({column: pa.string()}), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    numbers = lines if len(table) == len(lines) else [*_filled_lines(data, lines)]
    if table[column].null_count or len(table) != len(numbers):
        return None
    return Records(arrow.as_texts(table[column]), lambda row: f"line {numbers[row]}")


def _parse_with_python(data: memoryview, lines: range, options: ReadOptions) -> Records:
    filled = _filled_lines(data, lines)
    numbers = [*filled]
    errors: RowErrors = {}
    objects = convert_each(_object_of, filled.values(), {}, errors)
    records = records_of(objects, options, lambda row: f"line {numbers[row]}", errors)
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
        return as_object(json.loads(text))
    except json.JSONDecodeError as error:
        raise ValueError(f"not one JSON object ({error.msg}: character {error.pos + 1})") from None
