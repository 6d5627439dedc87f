"""The tokenizer of a `fasttok` mode: what the stock mode loads, accelerated beneath vLLM's own wrappers.

TokenizerPool...                  in a renderer only: hands calls to a copy that later edits do not reach
  Served                          keeps calls from no known request out of the shared caches
    Cached..., DSV32...           vLLM's wrappers, rebuilt by their own recipes
      the accelerated tokenizer   the model's transformers class
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

from vllm.tokenizers import get_tokenizer
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok.hf import accelerate_loaded
from vllm_fasttok.vllm.modes import STOCK_MODES
from vllm_fasttok.vllm.request import private_by_default
from vllm_fasttok.vllm.tekken import accelerate_tekken

# The methods that vLLM's pool of copies takes over.
POOLED_METHODS = (
    "__call__",
    "apply_chat_template",
    "batch_decode",
    "batch_encode",
    "convert_ids_to_tokens",
    "convert_tokens_to_ids",
    "convert_tokens_to_string",
    "decode",
    "encode",
)

served_tokenizers: WeakSet[Any] = WeakSet()  # all that this process has


@dataclass
class Loader:
    """What the registry takes for a tokenizer class."""

    stock_mode: str

    def from_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        return upgrade(get_tokenizer(*args, tokenizer_mode=self.stock_mode, **kwargs))


def __getattr__(mode: str) -> Loader:
    """The registry asks this module for each mode by name."""
    if mode not in STOCK_MODES:
        raise AttributeError(mode)
    return Loader(STOCK_MODES[mode])


def upgrade(stock: Any) -> Any:
    """Takes over a tokenizer that a stock mode has just loaded."""
    if is_mistral_tokenizer(stock):
        return accelerate_tekken(stock)
    tokenizer, wrappers = unwrap(stock)
    tokenizer = accelerate_loaded(tokenizer)
    for wrap in reversed(wrappers):
        tokenizer = wrap(tokenizer)
    tokenizer = served(tokenizer)
    tokenizer.name_or_path = stock.name_or_path
    return tokenizer


def unwrap(tokenizer: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The tokenizer beneath the wrappers, and the functions that put them back, outermost first."""
    wrappers = []
    while _is_wrapper(type(tokenizer)):
        wrap, (inner, *more) = tokenizer.__reduce__()
        if more:
            break
        wrappers.append(wrap)
        tokenizer = inner
    return tokenizer, wrappers


def _is_wrapper(kind: type) -> bool:
    return kind.__module__.startswith(("vllm.", __name__)) and "__reduce__" in vars(kind)


class Served:
    """A call that encodes is private unless it is made for a request that the renderer has announced."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return private_by_default(super().__call__, args, kwargs)  # type: ignore[misc]

    def encode(self, *args: Any, **kwargs: Any) -> Any:
        return private_by_default(super().encode, args, kwargs)  # type: ignore[misc]

    def tokenize(self, *args: Any, **kwargs: Any) -> Any:
        return private_by_default(super().tokenize, args, kwargs)  # type: ignore[misc]


def served(inner: Any) -> Any:
    """A copy of the tokenizer with Served in front. Stored pickles call this by its module and name."""
    tokenizer = copy.copy(inner)
    members = {"__module__": __name__, "__reduce__": lambda _: (served, (inner,))}
    tokenizer.__class__ = type(type(inner).__name__, (Served, type(tokenizer)), members)
    served_tokenizers.add(tokenizer)
    return tokenizer


def encoding_copy(tokenizer: Any) -> Any:
    """The tokenizer that does a renderer's encoding: its frozen copy if it has one, or else itself."""
    return getattr(type(tokenizer), "frozen_copy", tokenizer)
