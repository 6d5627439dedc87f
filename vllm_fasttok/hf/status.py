"""What serves a tokenizer: the engine, or stock and why."""

from typing import Any

from vllm_fasttok.core.backends import has_own_decode
from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.hf.classes import Native, overridden
from vllm_fasttok.hf.tiktoken.kimi import NativeKimi
from vllm_fasttok.hf.tiktoken.tekken import NativeTekken
from vllm_fasttok.hf.tracking.backend import backend_of
from vllm_fasttok.hf.tracking.tracker import tracker_of


def engine_of(tokenizer: Any) -> Engine | None:
    """The engine that serves the tokenizer as it is now, compiled if need be, or None if stock does."""
    if isinstance(tokenizer, NativeKimi):
        return tokenizer._compile()
    if isinstance(tokenizer, NativeTekken):
        return core.engine if (core := tokenizer._core()) else None
    snapshot = tracker_of(tokenizer).current(insist=True) if isinstance(tokenizer, Native) else None
    return snapshot.engine if snapshot else None


def plain_encoder(tokenizer: Any) -> Engine | None:
    """The engine, if the tokenizer's class and settings add nothing to its ids."""
    if isinstance(tokenizer, Native) and tokenizer._has_plain_encode and not tokenizer._has_own_conversion:
        return None if tokenizer.split_special_tokens else engine_of(tokenizer)
    return None


def plain_decoder(tokenizer: Any) -> Engine | None:
    """The engine, if the tokenizer's class and settings add nothing to its text."""
    if isinstance(tokenizer, Native) and tokenizer._has_plain_decode:
        snapshot = tracker_of(tokenizer).current(insist=True)
        if snapshot and not (tokenizer._cleans_up(snapshot) or has_own_decode(vars(tokenizer)["_tokenizer"])):
            return snapshot.engine
    return None


def describe(tokenizer: Any) -> str:
    """What is native and on which instruction set, or why not."""
    engine = engine_of(tokenizer)
    if isinstance(tokenizer, NativeKimi):
        return f"{tokenizer.model.core.describe()}; decoding stays on tiktoken"
    if isinstance(tokenizer, NativeTekken) and (core := tokenizer._core()):
        return f"{core.describe()}; decoding stays on tiktoken"
    if engine:
        own = overridden(tokenizer._stock_class, "__call__", "_encode_plus", "_decode")
        return engine.describe() + (f"; its class has its own {', '.join(own)}" if own else "")
    if isinstance(tokenizer, Native):
        return f"stock: {tracker_of(tokenizer).why_stock}"
    try:
        backend_of(tokenizer)
    except Unsupported as error:
        return f"stock: {error}"
    return "stock: not accelerated"
