"""Faults of a whole file, and faults of single rows."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa


class CorpusError(ValueError):
    """A file or an option that the user can mend. The message names it."""


RowErrors = dict[int, Exception]
"""Why each bad row of a batch is bad, by its index. A placeholder stands in for its value, so that the other
rows keep their indices."""


def convert_each(
    convert: Callable[[Any], Any], values: Iterable[Any], placeholder: Any, errors: RowErrors
) -> list[Any]:
    """convert(value) for each value. A row's first error is the one that is kept."""
    results = []
    for row, value in enumerate(values):
        try:
            results.append(convert(value))
        except Exception as error:
            errors.setdefault(row, error)
            results.append(placeholder)
    return results


def convert_all(
    convert: Callable[[pa.Array], pa.Array], rows: pa.Array, kind: pa.DataType, errors: RowErrors
) -> pa.Array:
    """convert(rows), of type `kind`. If it fails, halving finds the rows at fault, which become empty."""

    placeholder: Any = "" if pa.types.is_string(kind) else []

    def convert_range(start: int, end: int) -> list[pa.Array]:
        try:
            return [convert(rows[start:end])]
        except MemoryError:
            raise
        except Exception as error:
            if end - start <= 1:
                errors.setdefault(start, error)
                return [pa.array([placeholder] * (end - start), kind)]
        middle = (start + end) // 2
        return convert_range(start, middle) + convert_range(middle, end)

    parts = convert_range(0, len(rows))
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
