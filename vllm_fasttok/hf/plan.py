"""Turns the options of a transformers call into the core's, once per combination."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from vllm_fasttok.core.engine import Options
from vllm_fasttok.hf.backend import Settings

_reuse: ContextVar[tuple[bool, str | None] | None] = ContextVar("fasttok_reuse", default=None)


@contextmanager
def reusing(cache_salt: str | None, enabled: bool = True) -> Iterator[None]:
    """Make the calls inside pass `reuse=enabled` and `cache_salt` to the core."""
    token = _reuse.set((enabled, cache_salt))
    try:
        yield
    finally:
        _reuse.reset(token)


def in_scope(options: Options) -> Options:
    scope = _reuse.get()
    return options if scope is None else options._replace(reuse=scope[0], cache_salt=scope[1])


class Plan(NamedTuple):
    options: Options
    settings: Settings
    tensors: Any  # return_tensors
    # The columns that the call asks for, beside input_ids.
    type_ids: bool
    attention_mask: bool
    special_mask: bool
    offsets: bool
    length: bool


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
    type_ids: Any,
    attention_mask: Any,
    special_mask: Any,
    offsets: Any,
    length: Any,
) -> Plan | None:
    """None where a value is out of the ordinary: stock then gives its own answer or error."""
    if type(add_special_tokens) is not bool or type(split_special_tokens) is not bool:
        return None
    if not isinstance(truncation, TruncationStrategy) or not isinstance(padding, PaddingStrategy):
        return None
    options = Options(
        add_special_tokens,
        split_special_tokens,
        with_layout=bool(type_ids or special_mask),
        with_spans=bool(offsets),
    )
    cut = fill = None

    if truncation is not TruncationStrategy.DO_NOT_TRUNCATE:
        # A stride shapes only the overflow, but stock checks it against each sequence's share of max_length.
        if (
            not _is_count(max_length, 63)
            or not _is_count(stride, 0)
            or truncation_side not in ("left", "right")
        ):
            return None
        options = options._replace(
            max_length=int(max_length), truncation=truncation.value, truncate_left=truncation_side == "left"
        )
        cut = {
            "max_length": int(max_length),
            "stride": 0,
            "strategy": truncation.value,
            "direction": truncation_side,
        }

    if padding is not PaddingStrategy.DO_NOT_PAD:
        side, pad_token, pad_id, pad_type_id = pad
        width = max_length if padding is PaddingStrategy.MAX_LENGTH else None
        counts = (pad_id, pad_type_id, *(count for count in (width, pad_to_multiple_of) if count is not None))
        if side not in ("left", "right") or not all(_is_count(count, 32) for count in counts):
            return None
        fill = {
            "length": width,
            "pad_to_multiple_of": pad_to_multiple_of,
            "pad_id": pad_id,
            "pad_token": pad_token,
            "pad_type_id": pad_type_id,
            "direction": side,
        }

    columns = map(bool, (type_ids, attention_mask, special_mask, offsets, length))
    return Plan(options, Settings(cut, fill, split_special_tokens), tensors, *columns)
