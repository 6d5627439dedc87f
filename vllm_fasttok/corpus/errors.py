"""Faults of a whole file, and faults of single rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa


class CorpusError(ValueError):
    """A file or an option that the user can mend. The message names it."""


RowErrors = dict[int, Exception]
"""Why each bad row of a batch is bad, by its index. A placeholder stands in for its value, so that the other
rows keep their indices. The errors have no traceback, whose frames would keep the whole batch alive."""


def convert_each(
    convert: Callable[[Any], Any], values: Iterable[Any], placeholder: Any, errors: RowErrors
) -> list[Any]:
    """convert(value) for each value. A row's first error is the one that is kept."""
    return [*convert_lazily(convert, values, placeholder, errors)]


def convert_lazily(
    convert: Callable[[Any], Any], values: Iterable[Any], placeholder: Any, errors: RowErrors
) -> Iterator[Any]:
    """convert_each, one row at a time."""
    for row, value in enumerate(values):
        try:
            result = convert(value)
        except Exception as error:
            errors.setdefault(row, error.with_traceback(None))
            result = placeholder
        yield result


def convert_all(
    convert: Callable[[pa.Array], pa.Array], rows: pa.Array, kind: pa.DataType, errors: RowErrors
) -> pa.Array:
    """convert(rows), of type `kind`. If it fails, halving finds the rows at fault, which become empty."""

    placeholder: Any = "" if pa.types.is_string(kind) else []
    parts = []
    to_do = [(0, len(rows))]  # ranges of rows, the next one last
    while to_do:
        start, end = to_do.pop()
        try:
            parts.append(convert(rows[start:end]))
        except MemoryError:
            raise
        except Exception as error:
            if end - start > 1:
                middle = (start + end) // 2
                to_do += [(middle, end), (start, middle)]
            elif end - start == 1:
                errors.setdefault(start, error.with_traceback(None))
                parts.append(pa.array([placeholder], kind))
            else:
                parts.append(pa.array([], kind))
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
