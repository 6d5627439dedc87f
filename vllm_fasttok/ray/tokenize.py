"""Tokenize, for Dataset.map_batches. Its results are those of the model's AutoTokenizer."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.corpus.chats import chats_of_columns, expect
from vllm_fasttok.corpus.errors import RowErrors, convert_all
from vllm_fasttok.corpus.pretrained import ChatEncoder, encode_texts
from vllm_fasttok.ray.column_stage import ColumnStage, InputBatch, read_each
from vllm_fasttok.ray.stage_tokenizer import StageTokenizer


class Tokenize(ColumnStage):
    """Adds the ids of `prompt`, or else of `messages` and `tools` through the chat template.

        dataset.map_batches(Tokenize("openai-community/gpt2"), batch_format="pyarrow")

    Name one of prompt_column and messages_column to read that column. add_special_tokens is for prompts: a
    chat's template writes its own. A bad row raises ValueError, unless error_column is given: then its ids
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
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenizer_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if prompt_column and messages_column:
            raise ValueError("give prompt_column or messages_column, not both")
        if max_length is not None and (not isinstance(max_length, int) or max_length < 1):
            raise ValueError(f"max_length must be a whole number of at least 1, not {max_length!r}")
        if not prompt_column and not messages_column:
            prompt_column, messages_column = "prompt", "messages"
        input_columns = [name for name in (prompt_column, messages_column) if name]
        super().__init__(input_columns, {output_column: arrow.IDS}, error_column)
        self._messages_column = messages_column
        self._tools_column = tools_column
        self._max_length = max_length
        self._add_special_tokens = bool(add_special_tokens)

        self._template_options = dict(chat_template_kwargs or {})
        continues = self._template_options.get("continue_final_message")
        self._template_options.setdefault("add_generation_prompt", not continues)

        load_options = dict(tokenizer_kwargs or {})
        if truncation_side:
            load_options["truncation_side"] = truncation_side
        self._tokenizer = StageTokenizer(model, load_options)

    def process(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        if name == self._messages_column:
            return self._encode_chats(batch, name, errors)
        return [self._encode_prompts(batch.column(name), errors)]

    def _encode_prompts(self, column: Any, errors: RowErrors) -> pa.ListArray:
        if isinstance(column, pa.ChunkedArray) and arrow.is_text(column.type) and not column.null_count:
            texts = arrow.as_texts(column)
        else:
            texts = pa.array(read_each(_utf8, column, b"", errors), pa.large_string())
        encode = partial(
            encode_texts,
            self._tokenizer.get(),
            add_special_tokens=self._add_special_tokens,
            max_length=self._max_length,
        )
        return convert_all(encode, texts, arrow.IDS, errors)

    def _encode_chats(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        encoder = ChatEncoder(self._tokenizer.get(), self._template_options, self._max_length)
        encoder.check_template()
        tools = None
        if self._tools_column and self._tools_column in batch.table.column_names:
            tools = batch.column(self._tools_column)
        elif self._tools_column not in (None, "tools"):
            raise ValueError(f"no column {self._tools_column!r}; the columns are {batch.table.column_names}")
        return [encoder.encode(chats_of_columns(batch.column(name), tools, errors), errors)]


def _utf8(value: Any) -> bytes:
    expect(value, str, "text")
    return value.encode()
