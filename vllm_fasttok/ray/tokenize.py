"""Tokenize, for Dataset.map_batches. Its results are those of the model's AutoTokenizer."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.corpus.chats import chats_of_columns, expect
from vllm_fasttok.corpus.encoding import MASK_COLUMN
from vllm_fasttok.corpus.eos import end_with
from vllm_fasttok.corpus.errors import RowErrors, convert_all
from vllm_fasttok.corpus.pretrained import ChatEncoder, encode_texts, eos_id_of
from vllm_fasttok.ray.column_stage import ColumnStage, InputBatch, read_each
from vllm_fasttok.ray.stage_tokenizer import StageTokenizer


class Tokenize(ColumnStage):
    """Adds the ids of `prompt`, or else of `messages` and `tools` through the chat template.

        dataset.map_batches(Tokenize("openai-community/gpt2"), batch_format="pyarrow")

    Name one of prompt_column and messages_column to read that column. add_special_tokens is for prompts: a
    chat's template writes its own. So is split_special_tokens, with which a literal <|endoftext|> stays text.
    eos or eos_token ends each row with that token, once. assistant_mask adds the column `assistant_masks`.

    A bad row raises ValueError, unless error_column is given: then its ids
    are null and that column says why.
    """

    def __init__(
        self,
        model: str,
        *,
        prompt_column: str | None = None,
        messages_column: str | None = None,
        tools_column: str | None = "tools",
        output_column: str = "tokenized_prompt",
        error_column: str | None = None,
        max_length: int | None = None,
        truncation_side: Literal["left", "right"] | None = None,
        add_special_tokens: bool = True,
        split_special_tokens: bool = False,
        eos: bool = False,
        eos_token: str | None = None,
        assistant_mask: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if prompt_column and messages_column:
            raise ValueError("give prompt_column or messages_column, not both")
        if max_length is not None and (not isinstance(max_length, int) or max_length < 1):
            raise ValueError(f"max_length must be a whole number of at least 1, not {max_length!r}")
        if (assistant_mask and prompt_column) or (
            split_special_tokens and (messages_column or assistant_mask)
        ):
            raise ValueError("assistant_mask is for chats, and split_special_tokens is for prompts")
        if not prompt_column and not messages_column:
            prompt_column = None if assistant_mask else "prompt"
            messages_column = None if split_special_tokens else "messages"
        input_columns = [name for name in (prompt_column, messages_column) if name]
        output_types = {output_column: arrow.IDS}
        if assistant_mask:
            output_types[MASK_COLUMN] = arrow.MASKS
        super().__init__(input_columns, output_types, error_column)
        self._messages_column = messages_column
        self._tools_column = tools_column
        self._max_length = max_length
        self._add_special_tokens = bool(add_special_tokens)
        self._split_special_tokens = bool(split_special_tokens)
        self._assistant_mask = bool(assistant_mask)

        self._template_options = dict(chat_template_kwargs or {})
        is_for_training = eos or eos_token is not None or assistant_mask
        continues = self._template_options.get("continue_final_message")
        self._template_options.setdefault("add_generation_prompt", not (is_for_training or continues))

        load_options = dict(tokenizer_kwargs or {})
        if truncation_side:
            load_options["truncation_side"] = truncation_side
        self._tokenizer = StageTokenizer(model, load_options)
        self._eos_id = eos_id_of(self._tokenizer.get(), eos_token) if eos or eos_token is not None else None
        if self._eos_id is not None and max_length == 1:
            raise ValueError("max_length=1 leaves no room for anything but the EOS")
        if assistant_mask:
            self._chat_encoder().check_template()

    def process(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        if name == self._messages_column:
            columns = self._encode_chats(batch, name, errors)
        else:
            columns = [self._encode_prompts(batch.column(name), errors)]
        return columns if self._eos_id is None else end_with(self._eos_id, *columns)

    def _length_before_eos(self, is_chat: bool) -> int | None:
        """max_length counts the EOS too, so it needs room, unless the model's special tokens end with it."""
        if self._max_length is None or self._eos_id is None:
            return self._max_length
        if (
            self._add_special_tokens
            and not is_chat
            and self._tokenizer.get().encode("a")[-1:] == [self._eos_id]
        ):
            return self._max_length
        return self._max_length - 1

    def _chat_encoder(self) -> ChatEncoder:
        max_length = self._length_before_eos(is_chat=True)
        return ChatEncoder(self._tokenizer.get(), self._template_options, max_length, self._assistant_mask)

    def _encode_prompts(self, column: Any, errors: RowErrors) -> pa.ListArray:
        if isinstance(column, pa.ChunkedArray) and arrow.is_text(column.type) and not column.null_count:
            texts = arrow.as_texts(column)
        else:
            texts = pa.array(read_each(_utf8, column, b"", errors), pa.large_string())
        encode = partial(
            encode_texts,
            self._tokenizer.get(),
            add_special_tokens=self._add_special_tokens,
            max_length=self._length_before_eos(is_chat=False),
            split_special_tokens=self._split_special_tokens,
        )
        return convert_all(encode, texts, arrow.IDS, errors)

    def _encode_chats(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        encoder = self._chat_encoder()
        encoder.check_template()
        tools = None
        if self._tools_column and self._tools_column in batch.table.column_names:
            tools = batch.column(self._tools_column)
        elif self._tools_column not in (None, "tools"):
            raise ValueError(f"no column {self._tools_column!r}; the columns are {batch.table.column_names}")
        return encoder.encode(chats_of_columns(batch.column(name), tools, errors), errors)


def _utf8(value: Any) -> bytes:
    expect(value, str, "text")
    return value.encode()
