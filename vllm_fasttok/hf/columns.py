"""The columns of a BatchEncoding, padded, as lists or as tensors filled from the core's arrays."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers.utils import is_torch_available

from vllm_fasttok.core.batch import Batch
from vllm_fasttok.core.engine import Options
from vllm_fasttok.hf.plan import Plan
from vllm_fasttok.hf.snapshot import Snapshot

Columns = dict[str, Any]


def encode_columns(
    snapshot: Snapshot, plan: Plan, options: Options, texts: Sequence[str], pairs: Sequence[str] | None
) -> Columns:
    """Lists, or the tensors asked for if the rows make a rectangle. Stock converts or refuses the rest."""
    wrap = _tensor_wrapper(plan.tensors)
    if wrap is None and not needs_arrays(snapshot, plan, pairs is not None):
        rows = snapshot.engine.encode_lists(texts, options, pairs)
        return _lists(plan, rows, None)
    batch = snapshot.engine.encode_batch(texts, options, pairs)
    if wrap is not None and len(batch.ids):
        lengths = batch.offsets[1:] - batch.offsets[:-1]
        longest = int(lengths.max()) if len(batch) > 1 else len(batch.ids)
        width = _padded_width(plan, longest)
        if width >= longest or longest * len(batch) == len(batch.ids):
            arrays = _arrays(plan, batch, lengths, max(width, longest))
            return {name: wrap(array) for name, array in arrays.items()}
    return _lists(plan, _rows(batch.ids.tolist(), batch), batch)


def needs_arrays(snapshot: Snapshot, plan: Plan, is_pair: bool) -> bool:
    """Whether a column depends on more than the number of ids."""
    return plan.special_mask or plan.offsets or (plan.type_ids and (is_pair or not snapshot.has_zero_types))


def _tensor_wrapper(tensors: Any) -> Callable[[NDArray[np.int64]], Any] | None:
    if tensors == "np":
        return np.asarray
    if tensors == "pt" and is_torch_available():
        import torch

        return torch.asarray  # shares the array's memory, and follows the default device as stock does
    return None


def _padded_width(plan: Plan, longest: int) -> int:
    """Shorter rows are filled to this width; longer ones stay as they are."""
    padding = plan.settings.padding
    if padding is None:
        return 0
    width = longest if padding["length"] is None else int(padding["length"])
    return width + -width % int(padding["pad_to_multiple_of"] or 1)


def _pad_values(plan: Plan) -> Columns:
    padding = plan.settings.padding or {}
    return {
        "input_ids": padding.get("pad_id", 0),
        "token_type_ids": padding.get("pad_type_id", 0),
        "attention_mask": 0,
        "special_tokens_mask": 1,
        "offset_mapping": (0, 0),
    }


def _pads_left(plan: Plan) -> bool:
    return plan.settings.padding is not None and plan.settings.padding["direction"] == "left"


def _rows(flat: list[Any], batch: Batch) -> list[list[Any]]:
    if len(batch) == 1:
        return [flat]
    return [flat[start:end] for start, end in pairwise(batch.offsets.tolist())]


def _lists(plan: Plan, ids: list[list[int]], batch: Any) -> Columns:
    columns: Columns = {"input_ids": ids}
    if plan.type_ids:
        columns["token_type_ids"] = (
            [[0] * len(row) for row in ids] if batch is None else _rows(batch.type_ids.tolist(), batch)
        )
    if plan.attention_mask:
        columns["attention_mask"] = [[1] * len(row) for row in ids]
    if plan.special_mask:
        columns["special_tokens_mask"] = _rows(batch.special_mask.tolist(), batch)
    if plan.offsets:
        columns["offset_mapping"] = _rows(list(zip(*batch.spans.T.tolist(), strict=True)), batch)
    if plan.settings.padding is not None:
        width, values, left = _padded_width(plan, max(map(len, ids))), _pad_values(plan), _pads_left(plan)
        for name, rows in columns.items():
            filler = [values[name]]
            for row in rows:
                at = 0 if left else len(row)
                row[at:at] = filler * (width - len(row))
    if plan.length:
        columns["length"] = list(map(len, ids))
    return columns


def _arrays(plan: Plan, batch: Any, lengths: NDArray[np.int64], width: int) -> Columns:
    shape = (len(lengths), width)
    is_full = shape[0] * width == len(batch.ids)
    if is_full:
        is_token = np.ones(shape, bool)
    else:
        places = np.arange(width)
        is_token = (places[::-1] if _pads_left(plan) else places) < lengths[:, None]
    columns: Columns = {}

    def spread(name: str, flat: NDArray[np.integer]) -> None:
        if is_full:
            columns[name] = flat.reshape(shape + flat.shape[1:]).astype(np.int64)
        else:
            columns[name] = np.full(shape + flat.shape[1:], _pad_values(plan)[name], np.int64)
            columns[name][is_token] = flat

    spread("input_ids", batch.ids)
    if plan.type_ids:
        spread("token_type_ids", batch.type_ids)
    if plan.attention_mask:
        columns["attention_mask"] = is_token.astype(np.int64)
    if plan.special_mask:
        spread("special_tokens_mask", batch.special_mask)
    if plan.offsets:
        spread("offset_mapping", batch.spans)
    if plan.length:
        columns["length"] = np.full(len(lengths), width, np.int64)
    return columns
