"""A step of map_batches that adds columns, in any batch format, and accounts for every row."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from vllm_fasttok.corpus.errors import RowErrors, convert_each


class InputBatch:
    """A batch in any of Ray's formats."""

    def __init__(self, batch: Any) -> None:
        self._given = batch
        self.table = _as_table(batch)

    def column(self, name: str) -> Any:
        """As Arrow, or else as it was given, before Ray made strings, tensors or pickles of it."""
        column = self.table[name]
        if isinstance(self._given, dict):
            return self._given[name]
        if isinstance(column.type, pa.BaseExtensionType) and not isinstance(self._given, Mapping):
            return self._given[name]
        return column


class ColumnStage:
    """Returns an Arrow table whatever it is given, since Ray would store a dict's id arrays as tensors."""

    def __init__(
        self, input_columns: list[str], output_types: dict[str, pa.DataType], error_column: str | None
    ) -> None:
        """The first of `input_columns` that a batch has is read."""
        if error_column in output_types:
            raise ValueError("output_column and error_column must differ")
        self._input_columns = input_columns
        self._output_types = output_types
        self._error_column = error_column

    def process(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        """The output columns, for the input column of this name."""
        raise NotImplementedError

    def __call__(self, given: Any) -> pa.Table:
        batch = InputBatch(given)
        table = batch.table
        name = self._input_column_of(table)
        errors: RowErrors = {}
        if len(table):
            outputs = self.process(batch, name, errors)
        else:
            outputs = [pa.array([], kind) for kind in self._output_types.values()]

        if errors and self._error_column is None:
            row = min(errors)
            raise ValueError(f"column {name!r}, row {row} of the batch: {errors[row]}") from errors[row]
        if errors:
            good_rows = pa.array([None if row in errors else row for row in range(len(table))], "int64")
            outputs = [output.take(good_rows) for output in outputs]
        for output_name, output in zip(self._output_types, outputs, strict=True):
            table = _with_column(table, output_name, output)
        if self._error_column is not None:
            messages = {row: f"column {name!r}: {error}" for row, error in errors.items()}
            table = _with_column(table, self._error_column, self._marks(table, messages))
        return table

    def _input_column_of(self, table: pa.Table) -> str:
        for name in self._input_columns:
            count = table.column_names.count(name)
            if count > 1:
                raise ValueError(f"{count} columns are named {name!r}")
            if count:
                return name
        wanted = " or ".join(map(repr, self._input_columns))
        raise ValueError(f"{type(self).__name__} reads {wanted}, but the columns are {table.column_names}")

    def _marks(self, table: pa.Table, messages: dict[int, str]) -> pa.Array:
        """An earlier stage's mark stays: it names the first cause."""
        is_marked = self._error_column in table.column_names
        earlier = table[self._error_column].to_pylist() if is_marked else [None] * len(table)
        return pa.array([mark or messages.get(row) for row, mark in enumerate(earlier)], pa.string())


def read_each(read: Callable[[Any], Any], column: Any, placeholder: Any, errors: RowErrors) -> list[Any]:
    """read(value) for each value of an Arrow, numpy or pandas column."""

    def read_value(value: Any) -> Any:
        return read(value.as_py() if isinstance(value, pa.Scalar) else value)

    return convert_each(read_value, column, placeholder, errors)


def _as_table(batch: Any) -> pa.Table:
    if isinstance(batch, pa.Table):
        return batch
    if isinstance(batch, Mapping) and hasattr(batch, "pa_table"):  # from datasets.map, which needs no Ray
        return batch.pa_table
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
