"""Builds the columns of a BatchEncoding, padded, as lists or as tensors filled from the core's arrays."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers.utils import is_torch_available

from vllm_fasttok.core._glue import split_column
from vllm_fasttok.core.batch import Batch
from vllm_fasttok.core.engine import Options, detailed
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.hf.calls.columns import INPUT_IDS, Column
from vllm_fasttok.hf.calls.inputs import Inputs
from vllm_fasttok.hf.calls.plan import Plan
from vllm_fasttok.hf.tracking.snapshot import Snapshot

Columns = dict[str, Any]

_SOURCES = "overflow_to_sample_mapping"


def encode_columns(
    snapshot: Snapshot, plan: Plan, options: Options, inputs: Inputs
) -> tuple[Columns, list[bytes] | None]:
    """Lists, or the tensors asked for if the rows make a rectangle. Stock converts or refuses the rest.

    Tagging and question answering ask for the mappings next, so their records come from the same pass.
    """
    texts, pairs, pre_split = inputs
    engine, records = snapshot.engine, None
    if (pre_split or (options.with_overflow and options.with_spans)) and snapshot.numbers_texts_only:
        with suppress(Declined):  # offsets may be declined where ids are not
            batch = engine.encode_batch(texts, detailed(options), pairs, pre_split)
            records = batch.records
            if options.with_overflow:
                return _columns_of(plan, batch), records
            if len(batch) == len(texts):
                return _columns_of(plan, replace(batch, sources=None)), records
    if tensor_maker(plan.tensors) is None and not needs_arrays(snapshot, plan, pairs is not None):
        return _constant_lists(plan, engine.encode_lists(texts, options, pairs, pre_split)), records
    return _columns_of(plan, engine.encode_batch(texts, options, pairs, pre_split)), records


def _columns_of(plan: Plan, batch: Batch) -> Columns:
    to_tensor = tensor_maker(plan.tensors)
    if to_tensor is None and plan.settings.padding is None:
        return _lists(plan, batch, 0)
    lengths = batch.offsets[1:] - batch.offsets[:-1]
    longest = int(lengths.max()) if len(batch) > 1 else len(batch.ids)
    width = padded_width(
        plan, longest if batch.sources is None else _longest_first_row(batch.sources, lengths)
    )
    if to_tensor is not None and longest and (width >= longest or longest * len(batch) == len(batch.ids)):
        arrays = _arrays(plan, batch, lengths, max(width, longest))
        return {name: to_tensor(array) for name, array in arrays.items()}
    return _lists(plan, batch, width)


def _longest_first_row(sources: NDArray[np.int64], lengths: NDArray[np.int64]) -> int:
    """Stock leaves the overflow out when it seeks the longest row."""
    return int(lengths[1:].max(initial=lengths[0], where=sources[1:] != sources[:-1]))


def needs_arrays(snapshot: Snapshot, plan: Plan, is_pair: bool) -> bool:
    """Whether a column depends on more than the number of ids."""
    is_plain = snapshot.has_zero_types and not is_pair
    return plan.plain_text_needs_arrays if is_plain else plan.needs_arrays


def tensor_maker(tensors: Any) -> Callable[[NDArray[np.int64]], Any] | None:
    """What turns an array into the kind that `return_tensors` names, if that is numpy's or torch's."""
    if tensors == "np":
        return np.asarray
    if tensors == "pt" and is_torch_available():
        import torch

        # Follows the default device, as stock does. A tensor over numpy's memory could not be resized.
        return partial(torch.asarray, copy=True)
    return None


def padded_width(plan: Plan, longest: int) -> int:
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


def _lists(plan: Plan, batch: Batch, width: int) -> Columns:
    columns: Columns = {}
    pads_left = _pads_left(plan)
    for column in (INPUT_IDS, *plan.columns):
        if column.array:
            values = getattr(batch, column.array)
        else:
            values = np.full(len(batch.ids), column.constant, np.uint8)
        filler = _pad_value(plan, column) if width else None
        value_size = values.itemsize * values.ndim  # a span is two values
        columns[column.name] = split_column(values, value_size, batch.offsets, width, filler, pads_left)
    if plan.length:
        columns["length"] = list(map(len, columns[INPUT_IDS.name]))
    if batch.sources is not None:
        columns[_SOURCES] = batch.sources.tolist()
    return columns


def _constant_lists(plan: Plan, ids: list[list[int]]) -> Columns:
    """For a call in which every column but the ids is constant."""
    columns: Columns = {INPUT_IDS.name: ids}
    for column in plan.columns:
        constant = [column.constant]
        columns[column.name] = [constant * len(row) for row in ids]
    if plan.settings.padding is not None:
        _pad_lists(plan, columns, padded_width(plan, max(map(len, ids))))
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
    if batch.sources is not None:
        columns[_SOURCES] = batch.sources.copy()
    return columns
