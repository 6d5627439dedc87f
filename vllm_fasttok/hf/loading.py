"""Accelerates a loaded tokenizer."""

from typing import Any, TypeVar

import tokenizers

from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.tekken import tekkenizer_of
from vllm_fasttok.hf.classes import Native, accelerated_class
from vllm_fasttok.hf.copying import copy_tokenizer, rebuild, stock_recipe
from vllm_fasttok.hf.probe import find_difference
from vllm_fasttok.hf.report import log_stock
from vllm_fasttok.hf.tiktoken import FastEncoding
from vllm_fasttok.hf.tiktoken.kimi import is_like_kimi
from vllm_fasttok.hf.tiktoken.tekken import FastEncode
from vllm_fasttok.hf.tracking.backend import backend_of, copy_backend
from vllm_fasttok.hf.tracking.tracker import attach_tracker, tracker_of

T = TypeVar("T")


_HANDLES = (
    tokenizers.Tokenizer,
    tokenizers.models.Model,
    tokenizers.normalizers.Normalizer,
    tokenizers.pre_tokenizers.PreTokenizer,
    tokenizers.processors.PostProcessor,
    tokenizers.decoders.Decoder,
)


def accelerate(tokenizer: T) -> T:
    """An accelerated copy, whose edits do not reach the argument.

    A tokenizer that is accelerated already, or that cannot be, is returned as it is.

    >>> fast = accelerate(transformers.AutoTokenizer.from_pretrained("openai-community/gpt2"))
    >>> fast.encode("Hello, world")
    [15496, 11, 995]
    """
    if isinstance(tokenizer, Outer) or not _hosts_are_as_known():
        return tokenizer
    try:
        if is_like_kimi(tokenizer):
            ready = {"model": vars(tokenizer)["model"]}  # immutable
        elif tekkenizer_of(tokenizer):
            ready = {}
        else:
            ready = {"_tokenizer": copy_backend(backend_of(tokenizer))}
    except Unsupported as error:
        log_stock(str(error))
        return tokenizer
    return _convert(copy_tokenizer(tokenizer, ready))


def accelerate_in_place(tokenizer: T) -> T:
    """Like accelerate, without the copy, for a tokenizer that a library has loaded and keeps.

    It returns its argument. Edits through a handle to the backend that was taken earlier are noticed too.

    >>> model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    >>> tokenizer = accelerate_in_place(model.tokenizer)
    """
    if not isinstance(tokenizer, Outer) and isinstance(accelerate_loaded(tokenizer), Native):
        tracker_of(tokenizer).watch()
    return tokenizer


def accelerate_loaded(tokenizer: T) -> T:
    """The same for a tokenizer that has just been loaded, so that no one holds a handle to its backend."""
    return _convert(tokenizer) if _hosts_are_as_known() else tokenizer


def _hosts_are_as_known() -> bool:
    if difference := find_difference(_convert):
        log_stock(difference)
    return not difference


def _convert(tokenizer: T) -> T:
    if isinstance(tokenizer, Outer):
        return tokenizer
    state = getattr(tokenizer, "__dict__", {})
    if is_like_kimi(tokenizer):
        state["model"] = FastEncoding.of(state["model"])
    elif tekkenizer := tekkenizer_of(tokenizer):
        tekkenizer.encode = FastEncode(tekkenizer)
    else:
        try:
            tracker = attach_tracker(backend_of(tokenizer))
        except Unsupported as error:
            log_stock(str(error))
            return tokenizer
        if sum(isinstance(value, _HANDLES) for value in state.values()) > 1:  # the class keeps a handle
            tracker.watch()
    tokenizer.__class__ = accelerated_class(type(tokenizer), Outer)
    return tokenizer


def _shallow_copy(tokenizer: Any) -> Any:
    twin = object.__new__(type(tokenizer))
    vars(twin).update(vars(tokenizer))
    return twin


class Outer:
    """What must come before the model's class."""

    _stock_class: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A shallow copy need not go through __reduce__, unless the model's class or a wrapper has a say."""
        super().__init_subclass__(**kwargs)
        hooks = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
        if getattr(cls, "__copy__", None) in (None, _shallow_copy):
            has_say = any(
                hook in vars(kind) for kind in cls.__mro__[:-1] if kind is not Outer for hook in hooks
            )
            cls.__copy__ = None if has_say else _shallow_copy  # type: ignore[attr-defined]

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        # Stock builds another pipeline for a class that has no __init__ of its own, as this one has not.
        return accelerate_loaded(cls._stock_class.from_pretrained(*args, **kwargs))

    def __reduce__(self) -> Any:
        if isinstance(self, Native):
            tracker_of(self).apply_settings()
        return _restore, (stock_recipe(self._stock_class, vars(self)),)


def _restore(recipe: Any) -> Any:
    """Stored pickles call this by its module and name."""
    return accelerate_loaded(rebuild(recipe))
