"""Mistral's Tekken tokenizers, which `mistral_common` runs on tiktoken with no `tokenizers` backend."""

from typing import Any

from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.hf.tiktoken import FastEncoding
from vllm_fasttok.vllm.request import private_by_default


class ServedEncoding(FastEncoding):
    """Shares no cache between requests unless the renderer has allowed it."""

    def encode(self, text: str, **kwargs: Any) -> list[int]:
        return private_by_default(super().encode, (text,), kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return ServedEncoding, (self.stock,)


def accelerate_tekken(tokenizer: Any) -> Any:
    """Upgrade vLLM's MistralTokenizer in place. Its SentencePiece versions stay as they are."""
    model = getattr(tokenizer.tokenizer, "_model", None)
    if type(model).__module__ == "tiktoken.core":
        tokenizer.tokenizer._model = ServedEncoding(model)
    return tokenizer


def restore_tekken(tokenizer: Any) -> None:
    """Give an upgraded MistralTokenizer its tiktoken back."""
    if tekken_core(tokenizer):
        tokenizer.tokenizer._model = tokenizer.tokenizer._model.stock


def tekken_core(tokenizer: Any) -> Tokenizer | None:
    """The lean tokenizer beneath an upgraded MistralTokenizer."""
    model = getattr(tokenizer.tokenizer, "_model", None)
    return model.core if isinstance(model, ServedEncoding) else None
