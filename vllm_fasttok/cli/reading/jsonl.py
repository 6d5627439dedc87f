"""One JSON object a line."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from vllm_fasttok import arrow
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.reading.blocks import Block, Stream

_JSON_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}
_OPENS_OBJECT = re.compile(rb"\s*\{")


def jsonl_blocks(stream: Stream, column: str) -> Iterator[Block]:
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
