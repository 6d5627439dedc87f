"""Gives a loaded tokenizer its accelerated class.

    Outer -> the model's classes and vLLM's wrappers -> NativeEncoding, NativeDecoding -> TokenizersBackend

The core sits beneath the model's own class, so whatever that overrides still runs, and reaches the core
through super(). The class keeps stock's name and module, which save_pretrained writes down.
"""

import weakref
from functools import wraps
from typing import Any, TypeVar

import tokenizers
from transformers import TokenizersBackend

from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.loading import has_own_decode
from vllm_fasttok.hf.backend import copy_backend, read_stages
from vllm_fasttok.hf.copying import copy_tokenizer, rebuild, stock_recipe
from vllm_fasttok.hf.decoding import NativeDecoding
from vllm_fasttok.hf.encoding import NativeEncoding
from vllm_fasttok.hf.kimi import NativeKimi, is_like_kimi
from vllm_fasttok.hf.pipeline import EVERYTHING, attach_pipeline, pipeline_of
from vllm_fasttok.hf.report import log_stock
from vllm_fasttok.hf.tiktoken import FastEncoding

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
    """
    if isinstance(tokenizer, Outer):
        return tokenizer
    try:
        if is_like_kimi(tokenizer):
            ready = {"model": vars(tokenizer)["model"]}  # immutable
        else:
            ready = {"_tokenizer": copy_backend(_backend_of(tokenizer))}
    except Unsupported as error:
        log_stock(str(error))
        return tokenizer
    copy: Any = copy_tokenizer(tokenizer, ready)
    if hasattr(copy, "_wrap_decode_method_backend_tokenizer") and has_own_decode(_backend_of(tokenizer)):
        copy._wrap_decode_method_backend_tokenizer()  # CLIP's, which a copy of the backend loses
    return accelerate_in_place(copy)


def accelerate_in_place(tokenizer: T) -> T:
    """Like accelerate, without the copy, for a tokenizer to whose backend no one else holds a handle."""
    if isinstance(tokenizer, Outer):
        return tokenizer
    state = getattr(tokenizer, "__dict__", {})
    if is_like_kimi(tokenizer):
        state["model"] = FastEncoding.of(state["model"])
    else:
        try:
            pipeline = attach_pipeline(_backend_of(tokenizer))
        except Unsupported as error:
            log_stock(str(error))
            return tokenizer
        if sum(isinstance(value, _HANDLES) for value in state.values()) > 1:
            pipeline.watch(EVERYTHING)
    tokenizer.__class__ = _accelerated_class(type(tokenizer))
    return tokenizer


def engine_of(tokenizer: Any) -> Engine | None:
    """The engine that serves the tokenizer as it is now, compiled if need be, or None if stock does."""
    if isinstance(tokenizer, NativeKimi):
        return tokenizer._compile()
    snapshot = pipeline_of(tokenizer).current(insist=True) if isinstance(tokenizer, Native) else None
    return snapshot.engine if snapshot else None


def plain_encoder(tokenizer: Any) -> Engine | None:
    """The engine, if the tokenizer's class and settings add nothing to its ids."""
    if isinstance(tokenizer, Native) and tokenizer._has_plain_encode and not tokenizer._has_own_conversion:
        return None if tokenizer.split_special_tokens else engine_of(tokenizer)
    return None


def plain_decoder(tokenizer: Any) -> Engine | None:
    """The engine, if the tokenizer's class and settings add nothing to its text."""
    if isinstance(tokenizer, Native) and tokenizer._has_plain_decode:
        snapshot = pipeline_of(tokenizer).current(insist=True)
        if snapshot and not (tokenizer._cleans_up(snapshot) or has_own_decode(vars(tokenizer)["_tokenizer"])):
            return snapshot.engine
    return None


def describe(tokenizer: Any) -> str:
    """What is native and on which instruction set, or why not."""
    engine = engine_of(tokenizer)
    if isinstance(tokenizer, NativeKimi):
        return f"{tokenizer.model.core.describe()}; decoding stays on tiktoken"
    if engine:
        own = _overridden(tokenizer._stock_class, "__call__", "_encode_plus", "_decode")
        return engine.describe() + (f"; its class has its own {', '.join(own)}" if own else "")
    if isinstance(tokenizer, Native):
        return f"stock: {pipeline_of(tokenizer).why_stock}"
    try:
        _backend_of(tokenizer)
    except Unsupported as error:
        return f"stock: {error}"
    return "stock: not accelerated"


class Outer:
    """What must come before the model's class."""

    _stock_class: Any

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        # Stock builds another pipeline for a class that has no __init__ of its own, as this one has not.
        return accelerate_in_place(cls._stock_class.from_pretrained(*args, **kwargs))

    def __reduce__(self) -> Any:
        if isinstance(self, Native):
            pipeline_of(self).apply_settings()
        return _restore, (stock_recipe(self._stock_class, vars(self)),)


def _restore(recipe: Any) -> Any:
    return accelerate_in_place(rebuild(recipe))


class Serialized(Outer):
    """For model classes that set the backend up and then use it, such as NLLB's and LayoutLM's."""

    @wraps(TokenizersBackend.__call__)
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with pipeline_of(self).lock:
            return super().__call__(*args, **kwargs)  # type: ignore[misc]

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        with pipeline_of(self).lock:
            return super()._encode_plus(*args, **kwargs)  # type: ignore[misc]


class Native(NativeEncoding, NativeDecoding):
    """What comes after the model's class."""


_classes: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _accelerated_class(stock: type) -> type:
    if (known := _classes.get(stock)) is not None:
        return known
    namespace: dict[str, Any] = {
        name: getattr(stock, name) for name in ("__module__", "__qualname__", "__doc__")
    }
    namespace["_stock_class"] = stock
    bases: tuple[type, ...] = (Outer, NativeKimi, stock)
    if issubclass(stock, TokenizersBackend):
        plain = not _overridden(
            stock, "__call__", "_encode_plus", "_get_padding_truncation_strategies", "_switch_to_input_mode"
        )
        namespace.update(
            _has_plain_encode=plain,
            _has_own_conversion=bool(_overridden(stock, "_convert_encoding", "set_truncation_and_padding")),
            _has_plain_decode=not _overridden(stock, "decode", "_decode"),
        )
        model = () if stock is TokenizersBackend else (stock,)
        bases = (Outer if plain else Serialized, *model, Native)
    return _classes.setdefault(stock, type(stock.__name__, bases, namespace))


def _overridden(stock: type, *names: str) -> list[str]:
    return [
        name for name in names if getattr(stock, name, None) is not getattr(TokenizersBackend, name, None)
    ]


def _backend_of(tokenizer: Any) -> tokenizers.Tokenizer:
    backend = vars(tokenizer).get("_tokenizer") if isinstance(tokenizer, TokenizersBackend) else None
    if not isinstance(backend, tokenizers.Tokenizer):
        raise Unsupported(f"{type(tokenizer).__name__} is not backed by the tokenizers library")
    if any("_tokenizer" in vars(kind) for kind in type(tokenizer).__mro__ if kind is not TokenizersBackend):
        raise Unsupported("a class that keeps its backend in its own way")  # edits would go unseen
    read_stages(backend)
    return backend
