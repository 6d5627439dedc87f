"""Detokenize, for Dataset.map_batches. Its results are those of the model's AutoTokenizer."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.corpus.chats import SEQUENCES, expect
from vllm_fasttok.corpus.errors import RowErrors, convert_all
from vllm_fasttok.hf import plain_decoder
from vllm_fasttok.ray.column_stage import ColumnStage, InputBatch, read_each
from vllm_fasttok.ray.stage_tokenizer import StageTokenizer


class Detokenize(ColumnStage):
    """Adds the text of each row of ids. A bad row is treated as in Tokenize.

    dataset.map_batches(Detokenize("openai-community/gpt2"), batch_format="pyarrow")
    """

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
        super().__init__([input_column], {output_column: pa.string()}, error_column)
        self._skip_special_tokens = bool(skip_special_tokens)
        self._tokenizer = StageTokenizer(model, tokenizer_kwargs or {})

    def process(self, batch: InputBatch, name: str, errors: RowErrors) -> list[pa.Array]:
        column = batch.column(name)
        if _is_id_lists_without_nulls(column):
            rows = column.cast(pa.large_list(column.type.value_type)).combine_chunks()
        else:
            rows = pa.array(read_each(_ids, column, np.empty(0, np.int64), errors), pa.large_list(pa.int64()))
        return [convert_all(self._decode, rows, pa.string(), errors)]

    def _decode(self, rows: pa.LargeListArray) -> pa.StringArray:
        tokenizer = self._tokenizer.get()
        if engine := plain_decoder(tokenizer):
            ids, offsets = rows.flatten().to_numpy(), rows.offsets.to_numpy()
            with suppress(Declined):
                texts = engine.decode_utf8(ids, offsets - offsets[0], self._skip_special_tokens)
                return arrow.texts_of(*texts).cast(pa.string())
        decode = partial(tokenizer.decode, skip_special_tokens=self._skip_special_tokens)
        return pa.array(map(decode, rows.to_pylist()), pa.string())


def _ids(value: Any) -> np.ndarray:
    expect(value, SEQUENCES, "a list of ids")
    # One null id in a batch makes floats of all its ids in numpy.
    ids = pa.array(value, pa.int64(), from_pandas=True) if len(value) else pa.array([], pa.int64())
    if ids.null_count:
        raise TypeError("expected an id, found null")
    return ids.to_numpy()


def _is_id_lists_without_nulls(values: Any) -> bool:
    return (
        isinstance(values, pa.ChunkedArray)
        and isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        and pa.types.is_integer(values.type.value_type)
        and not values.null_count
        and not pc.list_flatten(values).null_count
    )
