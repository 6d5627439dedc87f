"""Turns the options of a transformers call into the core's, once per combination."""

from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from vllm_fasttok.core.engine import Options
from vllm_fasttok.hf.calls.columns import COLUMNS, Column
from vllm_fasttok.hf.tracking.backend import Settings

_SIDES = ("left", "right")


class Plan(NamedTuple):
    options: Options
    settings: Settings  # what stock would set on its backend for this call
    tensors: Any  # return_tensors
    columns: tuple[Column, ...]  # those that the call asks for, beside input_ids
    length: bool  # return_length
    # Whether the result needs more of the core than ids. See Column.constant for "plain".
    needs_arrays: bool
    plain_text_needs_arrays: bool


def _is_count(value: Any, bits: int) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 1 << bits


@lru_cache(maxsize=512, typed=True)
def make_plan(
    add_special_tokens: Any,
    split_special_tokens: Any,
    truncation: Any,
    max_length: Any,
    stride: Any,
    truncation_side: Any,
    padding: Any,
    pad: tuple[Any, ...],
    pad_to_multiple_of: Any,
    tensors: Any,
    length: Any,
    overflow: Any,
    model_input_names: tuple[str, ...],
    /,
    **column_arguments: Any,
) -> Plan | None:
    """None where a value is out of the ordinary: stock then gives its own answer or error.

    `pad` is the side, the token, its id and its type id.
    """
    if type(add_special_tokens) is not bool or type(split_special_tokens) is not bool:
        return None
    if not isinstance(truncation, TruncationStrategy) or not isinstance(padding, PaddingStrategy):
        return None
    if column_arguments.keys() - {column.argument for column in COLUMNS}:
        return None
    columns = tuple(column for column in COLUMNS if _is_asked(column, column_arguments, model_input_names))
    array_options: dict[str, Any] = {column.option: True for column in columns if column.option}
    options = Options(add_special_tokens, split_special_tokens, with_overflow=bool(overflow), **array_options)
    truncation_settings = padding_settings = None

    if truncation is not TruncationStrategy.DO_NOT_TRUNCATE:
        if not _is_count(max_length, 63) or not _is_count(stride, 63) or truncation_side not in _SIDES:
            return None
        options = options._replace(
            max_length=int(max_length),
            stride=int(stride),
            truncation=truncation.value,
            truncate_left=truncation_side == "left",
        )
        truncation_settings = {
            "max_length": int(max_length),
            "stride": int(stride),
            "strategy": truncation.value,
            "direction": truncation_side,
        }

    if padding is not PaddingStrategy.DO_NOT_PAD:
        side, pad_token, pad_id, pad_type_id = pad
        width = max_length if padding is PaddingStrategy.MAX_LENGTH else None
        counts = (pad_id, pad_type_id, *(count for count in (width, pad_to_multiple_of) if count is not None))
        if side not in _SIDES or not all(_is_count(count, 32) for count in counts):
            return None
        padding_settings = {
            "length": width,
            "pad_to_multiple_of": pad_to_multiple_of,
            "pad_id": pad_id,
            "pad_token": pad_token,
            "pad_type_id": pad_type_id,
            "direction": side,
        }

    return Plan(
        options,
        Settings(truncation_settings, padding_settings, split_special_tokens),
        tensors,
        columns,
        bool(length),
        needs_arrays=options.with_overflow or any(column.array for column in columns),
        plain_text_needs_arrays=options.with_overflow or any(column.constant is None for column in columns),
    )


def _is_asked(column: Column, arguments: dict[str, Any], model_input_names: tuple[str, ...]) -> bool:
    asked = arguments.get(column.argument)
    return column.follows_model and column.name in model_input_names if asked is None else bool(asked)
