"""The compiled pipeline that every interface calls. It is immutable, and any thread may use it.

A call raises TypeError for a text that is not a valid str, what stock raises for a bad id, and Declined where
stock itself fails (a truncation that cannot be met, an unknown character with no unk token). The caller then
repeats a declined call on stock, to give stock's own answer or error.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from vllm_fasttok.core.batch import Batch
from vllm_fasttok.core.errors import Unsupported


class Options(NamedTuple):
    """The settings of one call. The glue reads them by position; build them once and keep them."""

    add_special_tokens: bool = True
    split_special_tokens: bool = False
    max_length: int | None = None  # as in tokenizers: counts the template's tokens too
    truncation: Literal["longest_first", "only_first", "only_second"] = "longest_first"
    truncate_left: bool = False
    reuse: bool = False  # keep and reuse the segments between added tokens
    cache_salt: str | None = None
    with_layout: bool = False  # fill Batch.type_ids and Batch.special_mask
    with_spans: bool = False  # fill Batch.spans


class Engine:
    def encode(self, text: str, options: Options, pair: str | None = None, /) -> list[int]: ...

    def encode_batch(
        self, texts: Sequence[str], options: Options, pairs: Sequence[str | None] | None = None
    ) -> Batch: ...

    def encode_lists(
        self, texts: Sequence[str], options: Options, pairs: Sequence[str | None] | None = None
    ) -> list[list[int]]: ...

    def encode_utf8(self, data: Any, offsets: NDArray[np.integer], options: Options) -> Batch:
        """Encode the texts data[offsets[i] : offsets[i + 1]] of any buffer, as Arrow stores strings."""

    def decode(self, ids: Any, skip_special_tokens: bool, /) -> str:
        """Ids are a sequence of ints or an integer array."""

    def decode_batch(self, rows: Sequence[Any], skip_special_tokens: bool) -> list[str]: ...

    def decode_utf8(
        self, ids: NDArray[np.integer], offsets: NDArray[np.integer], skip_special_tokens: bool
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Decode the rows ids[offsets[i] : offsets[i + 1]] to UTF-8 and offsets, as Arrow stores strings."""

    def describe(self) -> str:
        """The stages and the instruction set, on one line."""


def load_engine(backend: tokenizers.Tokenizer) -> Engine:
    """Compile the backend as it is now, without its padding and truncation, or raise Unsupported.

    Equal pipelines share one engine. The backend is neither changed nor kept, and nothing is logged.
    """
    raise Unsupported("the core is not built yet")


def statistics() -> dict[str, int]:
    """The process's running totals: calls, bytes, tokens, nanoseconds, words, word_misses, reused_bytes."""
