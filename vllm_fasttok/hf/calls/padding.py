"""tokenizer.pad, which the collators call.

Stock pads row by row and then has torch read every int. Here each column is copied into one matrix.
"""

from collections.abc import Mapping
from functools import wraps
from typing import Any

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerBase
from transformers.utils import PaddingStrategy, is_torch_tensor, to_py_obj

from vllm_fasttok.core._glue import fill_matrix
from vllm_fasttok.hf.calls.building import Columns, tensor_maker
from vllm_fasttok.hf.report import count_fallback

_MASK = "attention_mask"


class _LeftToStock(Exception):
    """The input is out of the ordinary. Nothing of it has been changed."""


class NativePadding(PreTrainedTokenizerBase):
    _has_plain_pad: bool  # the model's class pads nothing of its own

    @wraps(PreTrainedTokenizerBase.pad)
    def pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._has_plain_pad and not self._is_one_row(
            encoded_inputs, bool(args or kwargs.get("return_tensors"))
        ):
            try:
                return self._pad_batch(encoded_inputs, *args, **kwargs)
            except (_LeftToStock, LookupError, TypeError):
                count_fallback("pad")
        return super().pad(encoded_inputs, *args, **kwargs)

    def _is_one_row(self, inputs: Any, may_convert: bool) -> bool:
        """Stock pads one row of lists as quickly as it can be done."""
        if type(inputs) is list:
            return len(inputs) == 1 and not may_convert
        ids = inputs.get(self.model_input_names[0]) if isinstance(inputs, Mapping) else None
        return type(ids) is list and (not ids or type(ids[0]) is int)

    def _pad_batch(
        self,
        encoded_inputs: Any,
        padding: Any = True,
        max_length: Any = None,
        pad_to_multiple_of: Any = None,
        padding_side: Any = None,
        return_attention_mask: Any = None,
        return_tensors: Any = None,
        verbose: Any = True,
    ) -> BatchEncoding:
        main = self.model_input_names[0]
        columns, tensors = _read_columns(encoded_inputs, main)
        tensors = tensors if return_tensors is None else return_tensors
        lengths = [*map(len, columns[main])]
        side = self.padding_side if padding_side is None else padding_side
        if return_attention_mask is None:
            return_attention_mask = _MASK in self.model_input_names
        padded = {main, "token_type_ids", "special_tokens_mask", *([_MASK] if return_attention_mask else [])}
        if side not in ("left", "right") or not all(
            _has_lengths(columns[name], lengths) for name in padded & columns.keys()
        ):
            raise _LeftToStock
        if return_attention_mask and _MASK not in columns:
            columns[_MASK] = [[1] * length for length in lengths]

        width = self._width(lengths, padding, max_length, pad_to_multiple_of, verbose)
        if width is not None:
            fillers = {
                "token_type_ids": self.pad_token_type_id,
                "special_tokens_mask": 1,
                _MASK: 0,
                main: self.pad_token_id,
            }
            for name in padded & columns.keys():
                columns[name] = _padded(columns[name], lengths, width, fillers[name], side == "left", tensors)
        to_tensors(columns, tensors)
        return BatchEncoding(columns, tensor_type=tensors)  # which converts or refuses what is left

    def _width(
        self, lengths: list[int], padding: Any, max_length: Any, multiple: Any, verbose: Any
    ) -> int | None:
        """The length to which rows are filled, or None if they stay as they are."""
        if multiple is not None and (type(multiple) is not int or multiple < 1):
            raise _LeftToStock
        strategy, _, width, _ = self._get_padding_truncation_strategies(
            padding=padding, max_length=max_length, verbose=verbose
        )
        if width is not None and type(width) is not int and strategy is not PaddingStrategy.LONGEST:
            raise _LeftToStock
        if strategy is PaddingStrategy.DO_NOT_PAD:
            return None
        width = max(lengths) if strategy is PaddingStrategy.LONGEST else width
        return width + -width % (multiple or 1)


def to_tensors(columns: Columns, tensors: Any) -> None:
    """Converts the columns that are matrices of ints, as arrays or as lists, to this kind of tensors."""
    if to_tensor := tensor_maker(tensors):
        for name, rows in columns.items():
            matrix = _as_matrix(rows) if type(rows) is list else rows
            if isinstance(matrix, np.ndarray):
                columns[name] = to_tensor(matrix)


def _read_columns(inputs: Any, main: str) -> tuple[Columns, str | None]:
    """A new dict with a list for each key, and the kind of tensors that the main one came as."""
    tensors = None
    if isinstance(inputs, list | tuple) and isinstance(inputs[0], Mapping):
        examples = [example.data if type(example) is BatchEncoding else example for example in inputs]
        columns = {name: [example[name] for example in examples] for name in examples[0].keys()}  # noqa: SIM118
        first = columns[main][0]
        if isinstance(first, np.ndarray) or is_torch_tensor(first):
            if getattr(columns.get(_MASK, [None])[0], "ndim", 0) > 1:
                raise _LeftToStock
            tensors = "np" if isinstance(first, np.ndarray) else "pt"
            columns = {name: to_py_obj(rows) for name, rows in columns.items()}
    elif isinstance(inputs, Mapping):
        columns = dict(inputs)
    else:
        raise _LeftToStock
    rows = columns[main]
    if any(type(column) is not list or len(column) != len(rows) for column in columns.values()):
        raise _LeftToStock
    if set(map(type, rows)) != {list} or type(next((row[0] for row in rows if row), None)) is not int:
        raise _LeftToStock
    if getattr(columns.get(_MASK, [None])[0], "ndim", 0) > 1:  # stock stacks such masks
        raise _LeftToStock
    return {name: column.copy() for name, column in columns.items()}, tensors


def _has_lengths(rows: list[Any], lengths: list[int]) -> bool:
    return set(map(type, rows)) == {list} and [*map(len, rows)] == lengths


def _padded(rows: list[Any], lengths: list[int], width: int, filler: Any, left: bool, tensors: Any) -> Any:
    """A matrix if tensors are wanted and the rows fit one, and otherwise lists."""
    if tensor_maker(tensors) and type(filler) is int and width >= max(lengths):
        matrix = np.full((len(rows), width), filler, np.int64)
        if fill_matrix(matrix, rows, left):
            return matrix
    fillings = ([filler] * (width - length) for length in lengths)
    return [filling + row if left else row + filling for row, filling in zip(rows, fillings, strict=True)]


def _as_matrix(rows: list[Any]) -> Any:
    """None unless the rows are lists of ints, all of one length."""
    if type(rows[0]) is not list or not rows[0] or not _has_lengths(rows, [len(rows[0])] * len(rows)):
        return None
    matrix = np.empty((len(rows), len(rows[0])), np.int64)
    return matrix if fill_matrix(matrix, rows, False) else None
