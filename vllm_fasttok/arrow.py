"""Arrow arrays to and from the core's flat buffers, without copying text or ids. No array here has nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vllm_fasttok.core.batch import Batch

IDS = pa.list_(pa.int32())  # signed, which every reader of Parquet supports; ids have 21 bits
MASKS = pa.list_(pa.int8())


def is_text(kind: pa.DataType) -> bool:
    """Whether this is one of Arrow's layouts of strings."""
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_blank(texts: pa.Array | pa.ChunkedArray) -> pa.BooleanArray:
    """Which texts are empty, or only ASCII whitespace."""
    return pc.or_(pc.ascii_is_space(texts), pc.equal(pc.binary_length(texts), 0))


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


def texts_of(data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> pa.LargeStringArray:
    """The texts data[offsets[i] : offsets[i + 1]]."""
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


def id_lists(batch: Batch) -> pa.ListArray:
    """The batch's ids, one list a row."""
    return pa.ListArray.from_arrays(pa.array(batch.offsets, pa.int32()), batch.ids.view(np.int32), IDS)


def flat_ids(rows: pa.ListArray) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """The ids of just these rows, and offsets that start at zero."""
    offsets = rows.offsets.to_numpy().astype(np.int64)
    return rows.values.to_numpy()[offsets[0] : offsets[-1]].view(np.uint32), offsets - offsets[0]
