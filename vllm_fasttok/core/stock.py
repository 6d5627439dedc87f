"""The stock libraries behind one small interface, for what the core leaves to them."""

import pickle
from collections.abc import Sequence
from typing import Any

import tokenizers

from vllm_fasttok.core.backends import decode_wrapper, has_own_decode, restore_backend
from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.loading import load_engine, load_tiktoken_engine


class StockBackend:
    """A tokenizers.Tokenizer that has no padding or truncation."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend = backend
        self.has_own_decode = has_own_decode(backend)
        self.splits_special_tokens: bool = backend.encode_special_tokens

    def __getstate__(self) -> dict[str, Any]:
        try:
            wrap = decode_wrapper(self._backend)
        except Unsupported as reason:
            raise pickle.PicklingError(f"the tokenizer has {reason}") from None
        return {"json": self._backend.to_str(), "wrap": wrap, "split": self.splits_special_tokens}

    def __setstate__(self, state: dict[str, Any] | str) -> None:
        state = {"json": state} if isinstance(state, str) else state  # as 0.1.0 stored it
        backend = restore_backend(state["json"])
        backend.encode_special_tokens = state.get("split", False)
        if wrap := state.get("wrap"):
            wrap(backend)
        StockBackend.__init__(self, backend)

    def compile(self) -> Engine:
        return load_engine(self._backend)

    def encode(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        for text in texts:
            if not isinstance(text, str):  # tokenizers would take a tuple as a pair
                raise TypeError(f"text must be a str, not {type(text).__name__}")
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=bool(add_special_tokens))
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens)
        return text


class StockTiktoken:
    """A tiktoken.Encoding, with all of its special tokens allowed."""

    has_own_decode = splits_special_tokens = False

    def __init__(self, encoding: Any) -> None:
        self._encoding = encoding

    def compile(self) -> Engine:
        return load_tiktoken_engine(self._encoding)

    def encode(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        return [self._encoding.encode(text, allowed_special="all") for text in texts]

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        skipped = set(self._encoding._special_tokens.values()) if skip_special_tokens else ()
        text: str = self._encoding.decode([id_ for id_ in ids if id_ not in skipped])
        return text
