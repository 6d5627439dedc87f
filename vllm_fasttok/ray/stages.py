"""Tokenize and Detokenize, for Dataset.map_batches. Their results are those of the model's AutoTokenizer."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from transformers import PreTrainedTokenizerBase

from vllm_fasttok import arrow
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.hf import AutoTokenizer, plain_decoder, plain_encoder
from vllm_fasttok.ray.columns import ColumnStage, Errors, all_rows, each_row, expect

_SEQUENCES = (list, tuple, np.ndarray)


@dataclass(frozen=True)
class _Source:
    """Where a stage's tokenizer comes from. A stage that Ray copies to tasks loads it once a process."""

    model: Any = field(compare=False)
    options: Mapping[str, Any] = field(compare=False)
    identity: uuid.UUID = field(default_factory=uuid.uuid4)


@lru_cache(maxsize=8)
def _load(source: _Source) -> Any:
    return AutoTokenizer.from_pretrained(source.model, **source.options)


class Tokenize(ColumnStage):
    """Adds the ids of `prompt`, or else of `messages` through the chat template.

    Name one of prompt_column and messages_column to read that column. add_special_tokens is for prompts:
    a chat's template writes its own. A bad row raises ValueError,
    unless error_column is given: then its ids are null and that column says why.
    """

    output_type = arrow.IDS

    def __init__(
        self,
        model: str,
        *,
        prompt_column: str | None = None,
        messages_column: str | None = None,
        output_column: str = "tokenized_prompt",
        error_column: str | None = None,
        max_length: int | None = None,
        truncation_side: Literal["left", "right"] | None = None,
        add_special_tokens: bool = True,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(output_column, error_column)
        if prompt_column and messages_column:
            raise ValueError("give prompt_column or messages_column, not both")
        if max_length is not None and (not isinstance(max_length, int) or max_length < 1):
            raise ValueError(f"max_length must be a whole number of at least 1, not {max_length!r}")
        named = prompt_column or messages_column
        self._is_chat = {named: bool(messages_column)} if named else {"prompt": False, "messages": True}
        self._max_length = max_length
        self._truncation = {"truncation": max_length is not None, "max_length": max_length}
        self._add_special_tokens = bool(add_special_tokens)
        template = dict(chat_template_kwargs or {})
        self._template = {"add_generation_prompt": not template.get("continue_final_message"), **template}
        side = {"truncation_side": truncation_side} if truncation_side else {}
        self._source = _Source(model, {**(tokenizer_kwargs or {}), **side})
        _load(self._source)

    def input_columns(self) -> list[str]:
        return list(self._is_chat)

    def process(self, name: str, values: Any, errors: Errors) -> pa.Array:
        if self._is_chat[name]:
            return self._process_chats(values, errors)
        if isinstance(values, pa.ChunkedArray) and arrow.is_text(values.type) and not values.null_count:
            texts = arrow.as_texts(values)
        else:
            texts = pa.array(each_row(_text, values, b"", errors), pa.large_string())
        return all_rows(partial(self._encode, self._add_special_tokens), texts, self.output_type, errors)

    def _process_chats(self, chats: Any, errors: Errors) -> pa.Array:
        tokenizer, template = _load(self._source), self._template
        apply = partial(tokenizer.apply_chat_template, **template)
        uses_jinja = type(tokenizer).apply_chat_template is PreTrainedTokenizerBase.apply_chat_template
        if uses_jinja:  # a missing template is no row's fault
            tokenizer.get_chat_template(template.get("chat_template"), template.get("tools"))
        sanitize = "sanitize_control_tokens"
        if uses_jinja and not (template.get(sanitize) or getattr(tokenizer, sanitize, False)):
            texts = each_row(lambda chat: _text(apply(_messages(chat), tokenize=False)), chats, b"", errors)
            encode = partial(self._encode, False)
            return all_rows(encode, pa.array(texts, pa.large_string()), self.output_type, errors)
        # Here, as with mistral_common, a chat's ids are not the ids of its text.
        apply = partial(apply, return_dict=False, **self._truncation)
        return pa.array(each_row(lambda chat: apply(_messages(chat)), chats, None, errors), self.output_type)

    def _encode(self, add_special_tokens: bool, texts: pa.LargeStringArray) -> pa.ListArray:
        tokenizer, limit = _load(self._source), self._max_length
        if engine := plain_encoder(tokenizer):
            left = tokenizer.truncation_side == "left"
            options = Options(add_special_tokens=add_special_tokens, max_length=limit, truncate_left=left)
            with suppress(Declined):
                return arrow.id_lists(engine.encode_utf8(*arrow.utf8_of(texts), options))
        encoded = tokenizer(
            texts.to_pylist(),
            add_special_tokens=add_special_tokens,
            **self._truncation,
        )
        return pa.array(encoded["input_ids"], self.output_type)


class Detokenize(ColumnStage):
    """Adds the text of each row of ids. A bad row is treated as in Tokenize."""

    output_type = pa.string()

    def __init__(
        self,
        model: str,
        *,
        input_column: str = "generated_tokens",
        output_column: str = "generated_text",
        error_column: str | None = None,
        skip_special_tokens: bool = True,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(output_column, error_column)
        self._input_column = input_column
        self._skip_special_tokens = bool(skip_special_tokens)
        self._source = _Source(model, dict(tokenizer_kwargs or {}))
        _load(self._source)

    def input_columns(self) -> list[str]:
        return [self._input_column]

    def process(self, name: str, values: Any, errors: Errors) -> pa.Array:
        if _is_whole_id_lists(values):
            rows = values.cast(pa.large_list(values.type.value_type)).combine_chunks()
        else:
            rows = pa.array(each_row(_ids, values, np.empty(0, np.int64), errors), pa.large_list(pa.int64()))
        return all_rows(self._decode, rows, self.output_type, errors)

    def _decode(self, rows: pa.LargeListArray) -> pa.StringArray:
        tokenizer, skip = _load(self._source), self._skip_special_tokens
        if engine := plain_decoder(tokenizer):
            offsets = rows.offsets.to_numpy()
            with suppress(Declined):
                texts = engine.decode_utf8(rows.flatten().to_numpy(), offsets - offsets[0], skip)
                return arrow.texts_of(*texts).cast(self.output_type)
        decode = partial(tokenizer.decode, skip_special_tokens=skip)
        return pa.array(map(decode, rows.to_pylist()), self.output_type)


def _text(value: Any) -> bytes:
    expect(value, str, "text")
    return value.encode()


def _messages(value: Any) -> list[Any]:
    expect(value, _SEQUENCES, "a list of messages")
    for message in value:
        expect(message, dict, "a message")
    return [_without_nulls(message, keep="content") for message in value]


def _ids(value: Any) -> np.ndarray:
    expect(value, _SEQUENCES, "a list of ids")
    # One null id in a batch makes floats of all its ids in numpy.
    ids = pa.array(value, pa.int64(), from_pandas=True) if len(value) else pa.array([], pa.int64())
    if ids.null_count:
        raise TypeError("expected an id, found null")
    return ids.to_numpy()


def _is_whole_id_lists(values: Any) -> bool:
    return (
        isinstance(values, pa.ChunkedArray)
        and isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        and pa.types.is_integer(values.type.value_type)
        and not values.null_count
        and not pc.list_flatten(values).null_count
    )


def _without_nulls(value: Any, keep: str | None = None) -> Any:
    """Arrow gives each message every key that any message has, and templates ask which keys are there."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None or key == keep}
    if isinstance(value, _SEQUENCES):
        return [*map(_without_nulls, value.tolist() if isinstance(value, np.ndarray) else value)]
    return value
