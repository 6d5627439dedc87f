"""Arrow types for the columns that are carried along, whose type may differ from block to block.

A column gets the narrowest type that holds all of its values. If there is none, it holds JSON text.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

JSON = pa.json_()
_MAX_STRUCT_FIELDS = 256  # past this, the keys are data, and a struct would take quadratic room


def column_of(values: Sequence[Any]) -> pa.Array:
    """JSON values as a column. A string is never taken for a date."""
    with suppress(pa.ArrowException, OverflowError):
        kind = pa.infer_type(values) if values else pa.null()
        if _suits_parquet(kind):
            return pa.array(values)
    return json_texts(values).cast(JSON)


def json_texts(values: Sequence[Any]) -> pa.StringArray:
    """Each value as JSON text, and None as null."""
    try:
        return _json_texts(values, ensure_ascii=False)
    except UnicodeEncodeError:  # half of a surrogate pair can only be stored as an escape
        return _json_texts(values, ensure_ascii=True)


def common_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """For two schemas that have the same names."""
    return pa.schema(
        (one.name, _common_type(one.type, other.type)) for one, other in zip(first, second, strict=True)
    )


def widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a schema that `common_schema` made of its own."""
    columns = [_widened(column, field.type) for column, field in zip(table.columns, schema, strict=True)]
    return pa.table(columns, schema=schema)


def _json_texts(values: Sequence[Any], ensure_ascii: bool) -> pa.StringArray:
    dump = json.JSONEncoder(ensure_ascii=ensure_ascii, default=str).encode
    return pa.array([None if value is None else dump(value) for value in values], pa.string())


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    first, second = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (first, second))
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"column": first}), pa.schema({"column": second})]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        if _suits_parquet(kind):
            return kind
    return JSON


def _widened(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if column.type == kind:
        return column
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), kind)
    if kind == JSON:
        return json_texts(column.to_pylist()).cast(JSON)
    if pa.types.is_nested(kind):  # cast cannot add or reorder a struct's fields in every Arrow
        return pa.array(column.to_pylist(), kind)
    return column.cast(kind, safe=False)


def _suits_parquet(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and not 0 < kind.num_fields <= _MAX_STRUCT_FIELDS:
        return False
    return all(_suits_parquet(kind.field(i).type) for i in range(kind.num_fields))
