"""Mistral's Tekken tokenizers, which `mistral_common` runs on tiktoken with no `tokenizers` backend."""

from functools import cached_property
from typing import Any

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.request import current


def accelerate_tekken(tokenizer: Any) -> Any:
    """Upgrade vLLM's MistralTokenizer in place. Its SentencePiece versions stay as they are."""
    model = getattr(tokenizer.tokenizer, "_model", None)
    if type(model).__module__ == "tiktoken.core" and not model.special_tokens_set:  # type: ignore[union-attr]
        tokenizer.tokenizer._model = FastEncoding(model)
    return tokenizer


def tekken_core(tokenizer: Any) -> Tokenizer | None:
    model = getattr(tokenizer.tokenizer, "_model", None)
    return model.core if isinstance(model, FastEncoding) else None


class FastEncoding:
    """Stands in for the `tiktoken.Encoding` of a Tekkenizer, which has no special tokens."""

    def __init__(self, stock: Any) -> None:
        self.stock = stock

    @cached_property
    def core(self) -> Tokenizer:
        return Tokenizer.from_tiktoken(self.stock)

    def encode(self, text: str, **options: Any) -> list[int]:
        if options or self.core.engine is None:
            reason = "tiktoken options" if options else "pipeline"
        else:
            request = current.get()
            try:
                return self.core.engine.encode(
                    text, Options(False, reuse=request.reuse, cache_salt=request.cache_salt)
                )
            except (TypeError, Declined):  # tiktoken repairs lone surrogates
                reason = "text"
        metrics().stock_calls.labels(reason).inc()
        return self.stock.encode(text, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return FastEncoding, (self.stock,)
