"""Tokenizers that wrap tiktoken, such as Kimi's and Mistral's, get a stand-in for their tiktoken.Encoding."""

from functools import cached_property
from typing import Any

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.scope import in_scope
from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.hf.report import count_fallback

_WITH_SPECIAL, _ORDINARY = Options(False), Options(False, split_special_tokens=True)


class FastEncoding:
    """Encodes on the core, and leaves the rest to tiktoken."""

    def __init__(self, stock: Any) -> None:
        self.stock = stock
        self.decode = stock.decode

    @classmethod
    def of(cls, encoding: Any) -> "FastEncoding":
        return encoding if isinstance(encoding, cls) else cls(encoding)

    @cached_property
    def core(self) -> Tokenizer:
        return Tokenizer.from_tiktoken(self.stock)

    def encode(self, text: str, **kwargs: Any) -> list[int]:
        reason = "option"
        is_ordinary = kwargs == {"disallowed_special": ()} or not (kwargs or self.stock.special_tokens_set)
        if is_ordinary or kwargs == {"allowed_special": "all"}:
            reason = "pipeline"
            if engine := self.core.engine:
                try:
                    return engine.encode(text, in_scope(_ORDINARY if is_ordinary else _WITH_SPECIAL))
                except (Declined, TypeError):  # tiktoken mends lone surrogates
                    reason = "bad input"
        count_fallback(reason)
        return self.stock.encode(text, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def __deepcopy__(self, memo: Any) -> "FastEncoding":
        return self  # immutable, so copies share the tables

    def __reduce__(self) -> tuple[Any, ...]:
        return FastEncoding, (self.stock,)
