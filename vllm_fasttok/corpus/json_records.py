"""Records that are Python dicts, as json and csv give them."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from vllm_fasttok.core.json_text import loads
from vllm_fasttok.corpus.blocks import ReadOptions, Records
from vllm_fasttok.corpus.chats import Chat, chat_of
from vllm_fasttok.corpus.column_types import column_of, json_texts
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
MISSING: Any = object()


def as_object(value: Any) -> dict[str, Any]:
    """The value, if it can be a record."""
    if not isinstance(value, dict):
        raise ValueError(f"{_JSON_KINDS[type(value)]}, not a JSON object")
    return value


def look_up(record: dict[str, Any], column: str, default: Any = MISSING) -> Any:
    """The value of this key. If there is no such key, dots lead into nested objects."""
    if column in record:
        return record[column]
    value: Any = record
    for key in column.split("."):
        if not isinstance(value, dict) or key not in value:
            return default
        value = value[key]
    return value


def records_of(
    objects: list[dict[str, Any]], options: ReadOptions, place: Callable[[int], str], errors: RowErrors
) -> Records:
    """The documents and the kept columns of these records."""
    if options.whole_records:
        return Records(objects, place, errors)
    column = options.document_column
    parsed = [record for row, record in enumerate(objects) if row not in errors]
    found = {
        name
        for name in (column, *options.keep)
        if any(look_up(record, name) is not MISSING for record in parsed)
    }
    if options.chats:
        documents = convert_each(lambda record: _chat_of(record, options), objects, None, errors)
    else:
        texts = convert_each(lambda record: _text_of(record, column), objects, b"", errors)
        documents = pa.array(texts, pa.large_string())
    kept = {name: _kept_column(objects, name, errors) for name in options.keep}
    return Records(documents, place, errors, kept, absent={column, *options.keep} - found if parsed else None)


def lossless_table(objects: list[dict[str, Any]]) -> pa.Table:
    """A column for each key. One that has a list or an object holds JSON text."""
    columns = {}
    for key in dict.fromkeys(key for record in objects for key in record):
        values = [record.get(key) for record in objects]
        if key in ("messages", "tools"):
            columns[key] = json_texts([*map(_parsed_if_json, values)])
        elif any(isinstance(value, list | dict) for value in values):
            columns[key] = json_texts(values)
        else:
            try:
                columns[key] = column_of(values)
            except UnicodeError:
                columns[key] = json_texts(values)
    return pa.table(columns)


def _parsed_if_json(value: Any) -> Any:
    """Data sets often hold messages or tools as JSON text within the JSON record."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return loads(value or "null")
    return value


def _document_of(record: dict[str, Any], column: str) -> Any:
    value = look_up(record, column)
    if value is MISSING:
        raise ValueError(f"no key {column!r}; name one of {list(record)[:20]} with --column")
    return value


def _chat_of(record: dict[str, Any], options: ReadOptions) -> Chat:
    tools = next(
        (tools for name in options.tools_columns if (tools := look_up(record, name, None)) is not None), None
    )
    return chat_of(_document_of(record, options.document_column), tools)


def _text_of(record: dict[str, Any], column: str) -> bytes:
    text = _document_of(record, column)
    if not isinstance(text, str):
        hint = "; chats need encode --chats" if isinstance(text, list) else ""
        raise ValueError(f"{column!r} is {_JSON_KINDS[type(text)]}, not text{hint}")
    return _utf8(text, column)


def _utf8(text: str, column: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        was_a_byte = "\udc80" <= text[error.start] <= "\udcff"  # readers decode with surrogateescape
        problem = "is not UTF-8" if was_a_byte else "holds half of a surrogate pair"
        raise ValueError(f"{column!r} {problem}") from None


def _kept_column(objects: list[dict[str, Any]], name: str, errors: RowErrors) -> pa.Array:
    def values() -> list[Any]:
        return [None if row in errors else look_up(record, name, None) for row, record in enumerate(objects)]

    try:
        return column_of(values())
    except UnicodeError:
        convert_each(lambda value: _utf8(json.dumps(value, ensure_ascii=False), name), values(), None, errors)
        return column_of(values())
