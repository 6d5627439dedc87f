"""Builds the columns of a BatchEncoding, padded, as lists or as tensors filled from the core's arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers.utils import is_torch_available

from vllm_fasttok.core.batch import Batch
from vllm_fasttok.core.engine import Options
from vllm_fasttok.hf.calls.columns import INPUT_IDS, Column
from vllm_fasttok.hf.calls.plan import Plan
from vllm_fasttok.hf.tracking.snapshot import Snapshot

Columns = dict[str, Any]


def encode_columns(
    snapshot: Snapshot, plan: Plan, options: Options, texts: Sequence[str], pairs: Sequence[str] | None
) -> Columns:
    """Lists, or the tensors asked for if the rows make a rectangle. Stock converts or refuses the rest."""
    to_tensor = _tensor_maker(plan.tensors)
    if to_tensor is None and not needs_arrays(snapshot, plan, pairs is not None):
        return _lists(plan, snapshot.engine.encode_lists(texts, options, pairs), None)
    batch = snapshot.engine.encode_batch(texts, options, pairs)
    if to_tensor is not None and len(batch.ids):
        lengths = batch.offsets[1:] - batch.offsets[:-1]
        longest = int(lengths.max()) if len(batch) > 1 else len(batch.ids)
        width = _padded_width(plan, longest)
        if width >= longest or longest * len(batch) == len(batch.ids):
            arrays = _arrays(plan, batch, lengths, max(width, longest))
            return {name: to_tensor(array) for name, array in arrays.items()}
    return _lists(plan, _rows(batch.ids, batch), batch)


def needs_arrays(snapshot: Snapshot, plan: Plan, is_pair: bool) -> bool:
    """Whether a column depends on more than the number of ids."""
    is_plain = snapshot.has_zero_types and not is_pair
    return plan.plain_text_needs_arrays if is_plain else plan.needs_arrays


def _tensor_maker(tensors: Any) -> Callable[[NDArray[np.int64]], Any] | None:
    if tensors == "np":
        return np.asarray
    if tensors == "pt" and is_torch_available():
        import torch

        # Follows the default device, as stock does. A tensor over numpy's memory could not be resized.
        return partial(torch.asarray, copy=True)
    return None


def _padded_width(plan: Plan, longest: int) -> int:
    """Shorter rows are filled to this width; longer ones stay as they are."""
    padding = plan.settings.padding
    if padding is None:
        return 0
    width = longest if padding["length"] is None else int(padding["length"])
    return width + -width % int(padding["pad_to_multiple_of"] or 1)


def _pad_value(plan: Plan, column: Column) -> Any:
    assert plan.settings.padding is not None
    return plan.settings.padding[column.padding] if isinstance(column.padding, str) else column.padding


def _pads_left(plan: Plan) -> bool:
    return plan.settings.padding is not None and plan.settings.padding["direction"] == "left"


def _rows(array: NDArray[np.integer], batch: Batch) -> list[list[Any]]:
    """One of the batch's arrays as a list for each row. Pairs of values become tuples."""
    flat = array.tolist() if array.ndim == 1 else list(zip(*array.T.tolist(), strict=True))
    if len(batch) == 1:
        return [flat]
    return [flat[start:end] for start, end in pairwise(batch.offsets.tolist())]


def _lists(plan: Plan, ids: list[list[int]], batch: Batch | None) -> Columns:
    """With no batch, every column but the ids is constant."""
    columns: Columns = {INPUT_IDS.name: ids}
    for column in plan.columns:
        if batch is not None and column.array:
            columns[column.name] = _rows(getattr(batch, column.array), batch)
        else:
            constant = [column.constant]
            columns[column.name] = [constant * len(row) for row in ids]
    if plan.settings.padding is not None:
        _pad_lists(plan, columns, _padded_width(plan, max(map(len, ids))))
    if plan.length:
        columns["length"] = list(map(len, ids))
    return columns


def _pad_lists(plan: Plan, columns: Columns, width: int) -> None:
    pads_left = _pads_left(plan)
    for column in (INPUT_IDS, *plan.columns):
        filler = [_pad_value(plan, column)]
        for row in columns[column.name]:
            position = 0 if pads_left else len(row)
            row[position:position] = filler * (width - len(row))


def _arrays(plan: Plan, batch: Batch, lengths: NDArray[np.int64], width: int) -> Columns:
    shape = (len(lengths), width)
    is_token = None  # stays None if no row is padded
    if shape[0] * width != len(batch.ids):
        positions = np.arange(width)
        is_token = (positions[::-1] if _pads_left(plan) else positions) < lengths[:, None]

    columns: Columns = {}
    for column in (INPUT_IDS, *plan.columns):
        values = getattr(batch, column.array) if column.array else np.int64(column.constant or 0)
        array = columns[column.name] = np.empty(shape + values.shape[1:], np.int64)
        if is_token is None:
            array.reshape(-1, *values.shape[1:])[:] = values
        else:
            array[:] = _pad_value(plan, column)
            array[is_token] = values
    if plan.length:
        columns["length"] = np.full(len(lengths), width, np.int64)
    return columns
