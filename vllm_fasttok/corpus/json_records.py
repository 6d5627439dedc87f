"""Records that Python's json has parsed, as documents and as Arrow columns."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from vllm_fasttok.corpus.blocks import ReadOptions, Records
from vllm_fasttok.corpus.errors import RowErrors, convert_each

_JSON_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def as_object(value: Any) -> dict[str, Any]:
    """The value, which a record's must be."""
    if not isinstance(value, dict):
        raise ValueError(f"{_JSON_KINDS[type(value)]}, not a JSON object")
    return value


def records_of(
    objects: list[dict[str, Any]], options: ReadOptions, place: Callable[[int], str], errors: RowErrors
) -> Records:
    """The documents of these records."""
    if options.whole_records:
        return Records(objects, place, errors)
    column = options.document_column
    texts = convert_each(lambda record: _text_of(record, column), objects, b"", errors)
    return Records(pa.array(texts, pa.large_string()), place, errors)


def lossless_table(objects: list[dict[str, Any]]) -> pa.Table:
    """A column for each key. One that has a list or an object holds JSON text."""
    columns = {}
    for key in dict.fromkeys(key for record in objects for key in record):
        values = [record.get(key) for record in objects]
        if key in ("messages", "tools"):  # a string here is JSON text already
            texts = [
                value if value is None or isinstance(value, str) else json.dumps(value) for value in values
            ]
            columns[key] = pa.array(texts, pa.string())
        elif any(isinstance(value, list | dict) for value in values):
            columns[key] = json_texts(values)
        else:
            columns[key] = column_of(values)
    return pa.table(columns)


def column_of(values: Sequence[Any]) -> pa.Array:
    """JSON values in the Arrow type that they share, or else as JSON text. A string is never a date."""
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return json_texts(values)


def json_texts(values: Sequence[Any]) -> pa.Array:
    """Each value as JSON text, and None as null."""
    return pa.array([None if value is None else json.dumps(value) for value in values], pa.string())


def _text_of(record: dict[str, Any], column: str) -> bytes:
    if column not in record:
        raise ValueError(f"no key {column!r}; name one of {list(record)[:20]} with --column")
    text = record[column]
    if not isinstance(text, str):
        raise ValueError(f"{column!r} is {_JSON_KINDS[type(text)]}, not text")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{column!r} holds half of a surrogate pair") from None
