"""A step of map_batches that adds one column, in any batch format, and accounts for every row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

Errors = dict[int, Exception]  # by row


class ColumnStage:
    """Returns an Arrow table whatever it is given, since Ray would store a dict's id arrays as tensors."""

    output_type: pa.DataType

    def __init__(self, output_column: str, error_column: str | None) -> None:
        if output_column == error_column:
            raise ValueError("output_column and error_column must differ")
        self._output_column = output_column
        self._error_column = error_column

    def input_columns(self) -> list[str]:
        """The first of these that a batch has is read."""
        raise NotImplementedError

    def process(self, name: str, values: Any, errors: Errors) -> pa.Array:
        """One result for each value, and any placeholder for a row that it enters in `errors`."""
        raise NotImplementedError

    def __call__(self, batch: Any) -> pa.Table:
        table = _as_table(batch)
        name = next((name for name in self.input_columns() if name in table.column_names), None)
        if name is None:
            wanted = " or ".join(map(repr, self.input_columns()))
            raise ValueError(
                f"{type(self).__name__} reads {wanted}, but the columns are {table.column_names}"
            )

        errors: Errors = {}
        column = table[name]
        if isinstance(batch, dict) or isinstance(column.type, pa.BaseExtensionType):
            column = batch[name]  # as given, before Ray made strings, tensors or pickles of it
        result = self.process(name, column, errors) if len(table) else pa.array([], self.output_type)

        if errors and self._error_column is None:
            row = min(errors)
            raise ValueError(f"column {name!r}, row {row} of the batch: {errors[row]}") from errors[row]
        if errors:
            result = result.take(
                pa.array([None if row in errors else row for row in range(len(table))], "int64")
            )
        table = _with_column(table, self._output_column, result)
        if self._error_column is not None:
            messages = {row: f"column {name!r}: {error}" for row, error in errors.items()}
            table = _with_column(table, self._error_column, self._marks(table, messages))
        return table

    def _marks(self, table: pa.Table, messages: dict[int, str]) -> pa.Array:
        """An earlier stage's mark stays: it names the first cause."""
        is_marked = self._error_column in table.column_names
        earlier = table[self._error_column].to_pylist() if is_marked else [None] * len(table)
        return pa.array([mark or messages.get(row) for row, mark in enumerate(earlier)], pa.string())


def each_row(read: Callable[[Any], Any], values: Any, placeholder: Any, errors: Errors) -> list[Any]:
    """read(value) for each value of an Arrow, numpy or pandas column."""
    results = []
    for row, value in enumerate(values):
        try:
            results.append(read(value.as_py() if isinstance(value, pa.Scalar) else value))
        except Exception as error:
            errors[row] = error
            results.append(placeholder)
    return results


def all_rows(
    convert: Callable[[pa.Array], pa.Array], rows: pa.Array, kind: pa.DataType, errors: Errors
) -> pa.Array:
    """convert(rows), repeated row by row if it fails, to find the rows at fault."""
    try:
        return convert(rows)
    except Exception:
        pass
    results = []
    for row in range(len(rows)):
        try:
            results.append(convert(rows[row : row + 1]))
        except Exception as error:
            errors.setdefault(row, error)
            results.append(pa.nulls(1, kind))
    return pa.concat_arrays(results)


def expect(value: Any, kinds: Any, description: str) -> None:
    if not isinstance(value, kinds):
        is_null = (
            value is None
            or type(value).__name__ == "NAType"
            or (isinstance(value, float) and np.isnan(value))
        )
        raise TypeError(f"expected {description}, found {'null' if is_null else type(value).__name__}")


def _as_table(batch: Any) -> pa.Table:
    if isinstance(batch, pa.Table):
        return batch
    from ray.data.block import BlockAccessor

    # Ray's own conversion, which it would apply to the other columns anyway. Only a dict's takes mixed types.
    if not isinstance(batch, dict):
        try:
            return BlockAccessor.for_block(batch).to_arrow()
        except pa.ArrowException:
            batch = {name: batch[name].to_numpy() for name in batch}
    return BlockAccessor.batch_to_arrow_block(batch)


def _with_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, column)
    return table.append_column(name, column)
