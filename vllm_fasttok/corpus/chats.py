"""Chats from JSON and from Arrow, with their values as they were written.

A template prints tool arguments and schemas as JSON, so their key order, nulls and number types are part of
the ids. JSON text keeps those. Arrow structs do not: all rows share one set of keys in one order, a missing
key is null, 2 becomes 2.0 beside 2.5, and a reader may take "2031-03-09" for a date.
"""

import datetime
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vllm_fasttok.core.json_text import loads
from vllm_fasttok.corpus.errors import RowErrors, convert_each, convert_lazily

SEQUENCES = (list, tuple, np.ndarray)
_KEYS_OF_FREE_JSON = {"arguments", "args", "input", "parameters", "input_schema", "content", "response"}
_INFERRED_TYPES = (float, Decimal, datetime.date, datetime.time, np.datetime64)


class Chat(NamedTuple):
    """The arguments of apply_chat_template that differ from row to row."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None


def chat_of(messages: Any, tools: Any) -> Chat:
    """From JSON values. Each of the two may also be JSON text, or a list of JSON texts."""
    tools = None if is_null(tools) or tools == "" else _parsed(tools, "tools")
    return Chat(
        _objects(_parsed(messages, "messages"), "messages", "a message"),
        None if tools is None else _objects(tools, "tools", "a tool"),
    )


def chats_of_columns(messages: Any, tools: Any, errors: RowErrors) -> Iterator[Chat | None]:
    """From Arrow, numpy or pandas columns, whose dicts are or were structs. `tools` may be None.

    One at a time, since a whole batch of parsed chats would keep the garbage collector busy.
    """
    messages_type = messages.type if isinstance(messages, pa.ChunkedArray) else None

    def read(row: tuple[Any, Any]) -> Chat:
        messages, tools = row
        if type(messages) is str and (tools is None or type(tools) is str):  # the usual case, taken quickly
            return chat_of(messages, tools)
        if isinstance(tools, SEQUENCES):
            tools = [*tools]
        if any(isinstance(tool, dict) for tool in (tools if isinstance(tools, list) else [tools])):
            raise _changed_by_arrow("the tool schemas")
        if isinstance(messages, SEQUENCES):
            message_type = getattr(messages_type, "value_type", None)
            messages = [
                _from_struct(message, message_type, keep_null="content")
                if isinstance(message, dict)
                else message
                for message in messages
            ]
        return chat_of(messages, tools)

    all_tools = [None] * len(messages) if tools is None else _python_values(tools, errors)
    return convert_lazily(read, zip(_python_values(messages, errors), all_tools, strict=True), None, errors)


def expect(value: Any, kinds: Any, description: str) -> None:
    """Raises TypeError unless the value is of one of these kinds."""
    if not isinstance(value, kinds):
        raise TypeError(f"expected {description}, found {'null' if is_null(value) else type(value).__name__}")


def is_null(value: Any) -> bool:
    """Whether this is a missing value of Arrow, numpy or pandas."""
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)


def _python_values(column: Any, errors: RowErrors) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    try:
        return column.to_pylist()
    except UnicodeError:
        return convert_each(lambda scalar: scalar.as_py(), column, None, errors)


def _parsed(value: Any, what: str) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return loads(value)
    except json.JSONDecodeError as error:
        raise ValueError(f"{what}: text that is not JSON ({error.msg}: character {error.pos + 1})") from None


def _objects(values: Any, plural: str, singular: str) -> list[dict[str, Any]]:
    expect(values, list, f"a list of {plural}")
    if set(map(type, values)) == {dict}:
        return values
    objects = [_parsed(value, singular) for value in values]
    for value in objects:
        expect(value, dict, singular)
    return objects


def _from_struct(value: Any, kind: pa.DataType | None, keep_null: str | None = None) -> Any:
    """Undo what Arrow did to a part of a message, or refuse it. `kind` is its Arrow type, if known."""
    if isinstance(value, str):
        is_json = getattr(kind, "extension_name", None) == "arrow.json"
        return loads(value) if is_json else value
    if isinstance(value, SEQUENCES):
        item_kind = getattr(kind, "value_type", None)
        return [_from_struct(item, item_kind) for item in value]
    if isinstance(value, dict):
        restored = {}
        for key, item in value.items():
            if isinstance(item, dict) and key in _KEYS_OF_FREE_JSON:
                raise _changed_by_arrow(f"the values of {key!r}")
            if item is not None or key == keep_null:  # templates ask which keys are there
                item_kind = kind.field(key).type if isinstance(kind, pa.StructType) else None
                restored[key] = _from_struct(item, item_kind)
        return restored
    if isinstance(value, _INFERRED_TYPES):
        raise _changed_by_arrow(f"messages that hold a {type(value).__name__}")
    return value.item() if isinstance(value, np.generic) else value


def _changed_by_arrow(what: str) -> ValueError:
    return ValueError(
        f"{what} came as Arrow structs, which may have changed their key order, nulls, numbers and dates. "
        "Store them as JSON text, or read the JSONL with vllm_fasttok.ray.read_chats"
    )
