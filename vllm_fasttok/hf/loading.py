"""Gives a loaded tokenizer its accelerated class.

    Outer -> the model's classes and vLLM's wrappers -> NativeEncoding, NativeDecoding -> TokenizersBackend

The core sits beneath the model's own class, so whatever that overrides still runs, and reaches the core
through super(). The class keeps stock's name and module, which save_pretrained writes down.
"""

import copy
import weakref
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import tokenizers
from transformers import TokenizersBackend

from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.hf.backend import copy_backend, read_stages
from vllm_fasttok.hf.decoding import NativeDecoding
from vllm_fasttok.hf.encoding import NativeEncoding
from vllm_fasttok.hf.pipeline import EVERYTHING, Pipeline, attach_pipeline
from vllm_fasttok.hf.report import log_stock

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
    """An accelerated copy that shares nothing with the argument.

    A tokenizer that is accelerated already, or that cannot be, is returned as it is.
    """
    if isinstance(tokenizer, Outer):
        return tokenizer
    try:
        backend = _backend_of(tokenizer)
        memo = {id(backend): copy_backend(backend)}
    except Unsupported as error:
        log_stock(str(error))
        return tokenizer
    return accelerate_in_place(_with_state(type(tokenizer), _copy_state(vars(tokenizer), memo)))


def accelerate_in_place(tokenizer: T) -> T:
    """Like accelerate, without the copy, for a tokenizer to whose backend no one else holds a handle."""
    if isinstance(tokenizer, Outer):
        return tokenizer
    try:
        backend = _backend_of(tokenizer)
    except Unsupported as error:
        log_stock(str(error))
        return tokenizer
    pipeline = attach_pipeline(backend)
    if sum(isinstance(value, _HANDLES) for value in vars(tokenizer).values()) > 1:
        pipeline.watch(EVERYTHING)
    tokenizer.__class__ = _accelerated_class(type(tokenizer))
    return tokenizer


def engine_of(tokenizer: Any) -> Engine | None:
    """The engine that serves the tokenizer as it is now, compiled if need be, or None if stock does."""
    snapshot = _pipeline_of(tokenizer).current(insist=True) if isinstance(tokenizer, Outer) else None
    return snapshot.engine if snapshot else None


def describe(tokenizer: Any) -> str:
    """What is native and on which instruction set, or why not."""
    if engine := engine_of(tokenizer):
        own = _overridden(tokenizer._stock_class, "__call__", "_encode_plus", "_decode")
        return engine.describe() + (f"; its class has its own {', '.join(own)}" if own else "")
    if isinstance(tokenizer, Outer):
        return f"stock: {_pipeline_of(tokenizer).why_stock}"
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
        _pipeline_of(self).apply_settings()
        return _rebuild, (_stock_twin(self._stock_class, vars(self)),)


class Serialized(Outer):
    """For model classes that set the backend up and then use it, such as NLLB's and LayoutLM's."""

    @wraps(TokenizersBackend.__call__)
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with _pipeline_of(self).lock:
            return super().__call__(*args, **kwargs)  # type: ignore[misc]

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        with _pipeline_of(self).lock:
            return super()._encode_plus(*args, **kwargs)  # type: ignore[misc]


class Native(NativeEncoding, NativeDecoding):
    """What comes after the model's class."""


_classes: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def _accelerated_class(stock: type) -> type:
    if (known := _classes.get(stock)) is not None:
        return known
    plain = not _overridden(
        stock, "__call__", "_encode_plus", "_get_padding_truncation_strategies", "_switch_to_input_mode"
    )
    namespace = {
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "__doc__": stock.__doc__,
        "_stock_class": stock,
        "_has_plain_encode": plain,
        "_has_own_conversion": bool(_overridden(stock, "_convert_encoding", "set_truncation_and_padding")),
        "_has_plain_decode": not _overridden(stock, "decode", "_decode"),
    }
    model = () if stock is TokenizersBackend else (stock,)
    accelerated = type(stock.__name__, (Outer if plain else Serialized, *model, Native), namespace)
    return _classes.setdefault(stock, accelerated)


def _overridden(stock: type, *names: str) -> list[str]:
    return [
        name for name in names if getattr(stock, name, None) is not getattr(TokenizersBackend, name, None)
    ]


def _backend_of(tokenizer: Any) -> tokenizers.Tokenizer:
    backend = vars(tokenizer).get("_tokenizer") if isinstance(tokenizer, TokenizersBackend) else None
    if not isinstance(backend, tokenizers.Tokenizer):
        raise Unsupported(f"{type(tokenizer).__name__} is not backed by the tokenizers library")
    read_stages(backend)
    return backend


def _pipeline_of(tokenizer: Any) -> Pipeline:
    return vars(tokenizer)["_tokenizer"]._fasttok


def _copy_state(state: dict[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    """What a tokenizer was built from is large and never changed, so it is copied shallowly."""
    shallow = {"init_kwargs", "_vocab", "_merges", "_vocab_scores"}
    return {
        name: copy.copy(value) if name in shallow else copy.deepcopy(value, memo)
        for name, value in state.items()
    }


def _with_state(kind: Any, state: dict[str, Any]) -> Any:
    tokenizer = object.__new__(kind)
    vars(tokenizer).update(state)
    return tokenizer


class _Wrapped(NamedTuple):
    """A tokenizer that is made by wrap(*args)."""

    wrap: Any
    args: list[Any]


def _stock_twin(kind: Any, state: dict[str, Any]) -> Any:
    """A stock tokenizer over this state, to be copied or pickled by stock's rules.

    vLLM's wrappers are local classes that reduce to (wrap, (the tokenizer that they wrapped,)). That one
    knows nothing of later changes, so it is replaced by a twin too.
    """
    twin = _with_state(kind, state)
    match twin.__reduce__() if kind.__reduce__ is not object.__reduce__ else None:
        case (wrap, (TokenizersBackend() as inner, *others)):
            return _Wrapped(wrap, [_stock_twin(type(inner), state), *others])
    return twin


def _unwrap(twin: Any) -> Any:
    return twin.wrap(_unwrap(twin.args[0]), *twin.args[1:]) if isinstance(twin, _Wrapped) else twin


def _rebuild(twin: Any) -> Any:
    return accelerate_in_place(_unwrap(twin))
