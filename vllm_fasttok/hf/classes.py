"""The accelerated twin of each of transformers' classes.

    Outer -> the model's classes and vLLM's wrappers -> Native -> TokenizersBackend

The core sits beneath the model's own class, so whatever that overrides still runs, and reaches the core
through super(). The class keeps stock's name and module, which save_pretrained writes down.
"""

import weakref
from functools import wraps
from typing import Any

from transformers import TokenizersBackend

from vllm_fasttok.hf.calls.decoding import NativeDecoding
from vllm_fasttok.hf.calls.encoding import NativeEncoding
from vllm_fasttok.hf.calls.masks import NativeMasks
from vllm_fasttok.hf.calls.padding import NativePadding
from vllm_fasttok.hf.calls.vocabulary import DirectVocabulary
from vllm_fasttok.hf.chatting import NativeChatting
from vllm_fasttok.hf.tiktoken.kimi import NativeKimi
from vllm_fasttok.hf.tiktoken.tekken import NativeTekken
from vllm_fasttok.hf.tracking.tracker import tracker_of


class Serialized:
    """For model classes that set the backend up and then use it, such as NLLB's and LayoutLM's."""

    @wraps(TokenizersBackend.__call__)
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with tracker_of(self).lock:
            return super().__call__(*args, **kwargs)  # type: ignore[misc]

    def _encode_plus(self, *args: Any, **kwargs: Any) -> Any:
        with tracker_of(self).lock:
            return super()._encode_plus(*args, **kwargs)  # type: ignore[misc]


class Native(NativeEncoding, NativeDecoding, DirectVocabulary, NativePadding, NativeMasks, NativeChatting):
    """What comes after the model's class."""


_classes: weakref.WeakValueDictionary[type, type] = weakref.WeakValueDictionary()


def accelerated_class(stock: type, outer: type) -> type:
    """The subclass of a tokenizer class that runs on the core, made once."""
    if (known := _classes.get(stock)) is not None:
        return known
    namespace: dict[str, Any] = {
        name: getattr(stock, name) for name in ("__module__", "__qualname__", "__doc__")
    }
    namespace["_stock_class"] = stock
    bases: tuple[type, ...] = (outer, NativeKimi, stock, NativeChatting)
    if any(kind.__name__ == "MistralCommonBackend" for kind in stock.__mro__):
        bases = (outer, NativeTekken, stock)
    elif issubclass(stock, TokenizersBackend):
        plain = not overridden(
            stock, "__call__", "_encode_plus", "_get_padding_truncation_strategies", "_switch_to_input_mode"
        )
        namespace.update(
            _has_plain_encode=plain,
            _has_own_conversion=bool(overridden(stock, "_convert_encoding", "set_truncation_and_padding")),
            _has_plain_decode=not overridden(stock, "decode", "_decode"),
            _has_plain_vocabulary=not overridden(
                stock, "added_tokens_decoder", "_convert_token_to_id_with_added_voc"
            ),
            _has_plain_pad=not overridden(stock, "_pad", "_get_padding_truncation_strategies"),
        )
        model = () if stock is TokenizersBackend else (stock,)
        bases = (outer, *model, Native) if plain else (outer, Serialized, *model, Native)
    return _classes.setdefault(stock, type(stock.__name__, bases, namespace))


def overridden(stock: type, *names: str) -> list[str]:
    """Those of the methods for which the class has its own version."""
    return [
        name for name in names if getattr(stock, name, None) is not getattr(TokenizersBackend, name, None)
    ]
