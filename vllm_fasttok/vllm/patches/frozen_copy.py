"""vLLM gives a renderer's tokenizer a pool of deep copies, one for each thread, and hands some calls to them.

Those calls never see a later edit, such as PaliGemma's processor turning BOS off; all other calls and
attributes do. We take the copy at the same moment and in the same way, and hand it the same calls. One is
enough, since any number of threads may share an accelerated tokenizer.
"""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

from transformers import TokenizersBackend
from vllm.tokenizers import hf

from vllm_fasttok.hf import engine_of
from vllm_fasttok.vllm.tokenizer import POOLED_METHODS, Served


def with_one_copy(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Any other tokenizer gets vLLM's pool, and so does one on stock, whose threads would have to take
    turns."""

    @wraps(stock)
    def maybe_make_thread_pool(tokenizer: Any, copies: int = 1) -> Any:
        is_ours = isinstance(tokenizer, Served) and isinstance(tokenizer, TokenizersBackend)
        if not is_ours or isinstance(tokenizer, hf.ThreadSafeHFTokenizerMixin):
            return stock(tokenizer, copies)
        original = copy.copy(tokenizer)
        frozen = copy.deepcopy(original)
        if engine_of(frozen) is None:
            return stock(tokenizer, copies)
        members = {
            **{name: _handing_to(frozen, name) for name in POOLED_METHODS},
            "frozen_copy": frozen,
            "__reduce__": lambda _: (hf.maybe_make_thread_pool, (original, copies)),
        }
        bases = (type(tokenizer), hf.ThreadSafeHFTokenizerMixin)
        tokenizer.__class__ = type(f"TokenizerPool{type(original).__name__}", bases, members)
        return tokenizer

    return maybe_make_thread_pool


def _handing_to(frozen: Any, name: str) -> Callable[..., Any]:
    # Like the pool's methods it shows no signature, which decides what vLLM passes to apply_chat_template.
    def method(_: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(frozen, name)(*args, **kwargs)

    return method
