"""The tokenizer of a `fasttok` mode: what the stock mode loads, accelerated beneath vLLM's own wrappers.

Served                          knows the current request
  Cached..., DSV32...           vLLM's wrappers, rebuilt by their own recipes
    the accelerated tokenizer   the model's transformers class
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenizers.models import Unigram
from transformers import BatchEncoding, TokenizersBackend
from vllm.tokenizers import get_tokenizer, hf
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok.hf import accelerate_in_place
from vllm_fasttok.vllm.modes import STOCK_MODES
from vllm_fasttok.vllm.request import current, guarded
from vllm_fasttok.vllm.tekken import accelerate_tekken
from vllm_fasttok.vllm.templates import apply_chat_template


@dataclass
class Loader:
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
    backend = vars(tokenizer).get("_tokenizer")
    if isinstance(getattr(backend, "model", None), Unigram):
        # Stock encodes on deep copies. Copying moves some scores by one bit, which changes how ties fall.
        backend.model = copy.deepcopy(backend.model)
    tokenizer = accelerate_in_place(tokenizer)
    for wrap in reversed(wrappers):
        tokenizer = wrap(tokenizer)
    tokenizer = served(tokenizer)
    tokenizer.name_or_path = stock.name_or_path
    return tokenizer


def unwrap(tokenizer: Any) -> tuple[Any, list[Callable[[Any], Any]]]:
    """The tokenizer beneath the wrappers, and the functions that put them back, outermost first."""
    wrappers = []
    while type(tokenizer).__module__.startswith(("vllm.", __name__)) and "__reduce__" in vars(
        type(tokenizer)
    ):
        wrap, (inner, *more) = tokenizer.__reduce__()
        if more:
            break
        wrappers.append(wrap)
        tokenizer = inner
    return tokenizer, wrappers


class TemplateCall(NamedTuple):
    """A call of apply_chat_template that has not run yet."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Served:
    truncation_side: str
    unserved: Any  # the same tokenizer without this class

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and (ids := current.get().take(args[0], kwargs)) is not None:
            return BatchEncoding({"input_ids": ids})  # the renderer's call, which reads nothing else
        return guarded(super().__call__, args, kwargs)  # type: ignore[misc]

    def encode(self, *args: Any, **kwargs: Any) -> Any:
        return guarded(super().encode, args, kwargs)  # type: ignore[misc]

    def tokenize(self, *args: Any, **kwargs: Any) -> Any:
        return guarded(super().tokenize, args, kwargs)  # type: ignore[misc]


class ServedBackend(Served, getattr(hf, "ThreadSafeHFTokenizerMixin", object)):  # type: ignore[misc]
    """The second base tells vLLM to make no pool of deep copies. Like that pool's, this apply_chat_template
    shows no signature, which decides what vLLM passes on to it."""

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        request = current.get()
        if request.defers_template:
            return TemplateCall(args, kwargs)
        prompt = apply_chat_template(super().apply_chat_template, args, kwargs)
        if request.can_encode(prompt):  # while in this thread, which saves the renderer a second trip
            request.encode_ahead(self, [prompt])
        return prompt


def served(inner: Any) -> Any:
    mixin, name = Served, type(inner).__name__
    if isinstance(inner, TokenizersBackend):
        mixin, name = ServedBackend, f"TokenizerPool{name}"  # as /tokenizer_info shows it for stock
    members = {"__module__": __name__, "unserved": inner, "__reduce__": lambda _: (served, (inner,))}
    tokenizer = copy.copy(inner)
    tokenizer.__class__ = type(name, (mixin, type(tokenizer)), members)
    return tokenizer
