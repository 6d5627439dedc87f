"""Arrow's strings as the core's flat buffers. Only a caller that has pyarrow imports this."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def is_text(kind: pa.DataType) -> bool:
    """Whether this is one of Arrow's layouts of strings."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_texts(column: pa.Array | pa.ChunkedArray) -> pa.LargeStringArray:
    """Any text column as one array, with its nulls."""
    texts = column.cast(pa.large_string())
    if isinstance(texts, pa.ChunkedArray):
        return texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    return texts


def utf8_of(texts: pa.LargeStringArray) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of just these texts, and offsets that start at zero."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def read_column(column: pa.Array | pa.ChunkedArray) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """utf8_of for a caller's array, or a TypeError that says what is wrong with it."""
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        raise TypeError(f"a batch must be one column of texts, not a {type(column).__name__}")
    if len(column) and not is_text(column.type):
        raise TypeError(f"an Arrow batch must hold strings, not {column.type}")
    texts = as_texts(column)
    if texts.null_count:
        raise TypeError(f"text {texts.is_null().index(True)} of the batch is null")
    return utf8_of(texts)
