"""The stock libraries behind one small interface, for what the core leaves to them."""

import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import tokenizers

from vllm_fasttok.core.backends import decode_wrapper, has_own_decode, restore_backend
from vllm_fasttok.core.engine import Engine, Options
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.tekken import TekkenBackend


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
        from vllm_fasttok.core.loading import load_engine  # here, since a cached engine needs no compiler

        return load_engine(self._backend)

    def encode(self, texts: Sequence[str], options: Options) -> list[list[int]]:
        for text in texts:
            if not isinstance(text, str):  # tokenizers would take a tuple as a pair
                raise TypeError(f"text must be a str, not {type(text).__name__}")
        is_usual = bool(options.split_special_tokens) == self.splits_special_tokens
        backend = self._backend if is_usual else self._twin
        encodings = backend.encode_batch_fast(texts, add_special_tokens=bool(options.add_special_tokens))
        return [encoding.ids for encoding in encodings]

    @cached_property
    def _twin(self) -> tokenizers.Tokenizer:
        """A backend over the same stages that treats special tokens the other way. No call changes it."""
        twin = tokenizers.Tokenizer(self._backend.model)
        for stage in ("normalizer", "pre_tokenizer", "post_processor"):
            setattr(twin, stage, getattr(self._backend, stage))
        twin.add_tokens([token for _, token in sorted(self._backend.get_added_tokens_decoder().items())])
        twin.encode_special_tokens = not self.splits_special_tokens
        return twin

    def vocab_size(self) -> int:
        return int(self._backend.get_vocab_size())

    def token_to_id(self, token: str | bytes) -> int | None:
        if not isinstance(token, str):
            raise TypeError(f"a token of this tokenizer is a str, not {type(token).__name__}")
        id_: int | None = self._backend.token_to_id(token)
        return id_

    def id_to_token(self, id_: int) -> str | bytes | None:
        token: str | None = self._backend.id_to_token(id_)
        return token

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens)
        return text

    def vocabulary(self) -> dict[str, int]:
        return dict(self._backend.get_vocab())

    def serialize(self) -> str:
        return str(self._backend.to_str())


class StockTekken(StockBackend):
    """A TekkenBackend, which stands in for the tokenizers.Tokenizer."""

    _backend: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return StockTekken, (self._backend,)

    def compile(self) -> Engine:
        from vllm_fasttok.core.loading import load_tekken_engine

        return load_tekken_engine(self._backend)

    @property
    def _twin(self) -> Any:
        return self._backend


def adapter_of(backend: Any) -> StockBackend:
    return StockTekken(backend) if isinstance(backend, TekkenBackend) else StockBackend(backend)  # type: ignore[arg-type]


class StockTiktoken:
    """A tiktoken.Encoding, with all of its special tokens allowed."""

    has_own_decode = splits_special_tokens = False

    def __init__(self, encoding: Any) -> None:
        self._encoding = encoding

    def compile(self) -> Engine:
        from vllm_fasttok.core.loading import load_tiktoken_engine

        return load_tiktoken_engine(self._encoding)

    def encode(self, texts: Sequence[str], options: Options) -> list[list[int]]:
        if options.split_special_tokens:
            return [self._encoding.encode_ordinary(text) for text in texts]
        return [self._encoding.encode(text, allowed_special="all") for text in texts]

    def vocab_size(self) -> int:
        return int(self._encoding.n_vocab)

    def token_to_id(self, token: str | bytes) -> int | None:
        try:
            return int(self._encoding.encode_single_token(token))
        except KeyError:
            return None

    def id_to_token(self, id_: int) -> str | bytes | None:
        try:
            return bytes(self._encoding.decode_single_token_bytes(id_))
        except KeyError:
            return None

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        skipped = set(self._encoding._special_tokens.values()) if skip_special_tokens else ()
        text: str = self._encoding.decode([id_ for id_ in ids if id_ not in skipped])
        return text
