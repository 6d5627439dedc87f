"""Ending each document with an end-of-sequence token."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow


def end_with(eos_id: int, ids: pa.ListArray, masks: pa.ListArray | None = None) -> list[pa.ListArray]:
    """The ids with EOS after each row that does not end in it yet, and then the masks with a 0 for it."""
    values, offsets = arrow.flat_ids(ids)
    ends = offsets[1:]
    lacks_eos = ends == offsets[:-1]
    lacks_eos[~lacks_eos] = values[ends[~lacks_eos] - 1] != eos_id
    ended = _appended(ids, eos_id, lacks_eos)
    return [ended] if masks is None else [ended, _appended(masks, 0, lacks_eos)]


def _appended(rows: pa.ListArray, value: int, where: np.ndarray) -> pa.ListArray:
    """Each row is seen as a string of bytes, since joining those costs one copy a row, and no GIL."""
    values = rows.values.to_numpy()
    offsets = rows.offsets.to_numpy().astype(np.int64) * values.itemsize
    as_bytes = arrow.texts_of(values, offsets).view(pa.large_binary())
    suffix = pa.scalar(values.dtype.type(value).tobytes(), pa.large_binary())
    nothing = pa.scalar(b"", pa.large_binary())
    joined = pc.binary_join_element_wise(as_bytes, pc.if_else(where, suffix, nothing), nothing)
    data, offsets = arrow.utf8_of(joined)
    return pa.ListArray.from_arrays(
        pa.array(offsets // values.itemsize, pa.int32()), data.view(values.dtype), rows.type
    )
