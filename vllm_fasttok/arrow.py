"""Arrow arrays to and from the core's flat buffers, without copying text or ids. No array here has nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vllm_fasttok.core.arrow_texts import as_texts as as_texts
from vllm_fasttok.core.arrow_texts import is_text as is_text
from vllm_fasttok.core.arrow_texts import utf8_of as utf8_of
from vllm_fasttok.core.batch import Batch

IDS = pa.list_(pa.int32())  # signed, which every reader of Parquet supports; ids have 21 bits
MASKS = pa.list_(pa.int8())


def is_blank(texts: pa.Array | pa.ChunkedArray) -> pa.BooleanArray:
    """Which texts are empty, or only ASCII whitespace."""
    return pc.or_(pc.ascii_is_space(texts), pc.equal(pc.binary_length(texts), 0))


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
