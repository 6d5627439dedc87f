"""Copies of a tokenizers.Tokenizer, with what its JSON loses."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import tokenizers
from tokenizers.models import Unigram

from vllm_fasttok.core.errors import Unsupported


def restore_backend(serialized: str) -> tokenizers.Tokenizer:
    """The backend that wrote this JSON, without its padding and truncation."""
    backend = tokenizers.Tokenizer.from_str(serialized)
    if isinstance(backend.model, Unigram):
        backend.model = exact_unigram(json.loads(serialized)["model"])
    return strip_settings(backend)


def exact_unigram(model: dict[str, Any]) -> Unigram:
    """tokenizers' JSON parser misses some scores by one bit, which breaks ties between splits otherwise."""
    return Unigram(list(map(tuple, model["vocab"])), model["unk_id"], model["byte_fallback"])


def strip_settings(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """Turn off the padding and truncation of a backend that is ours to change."""
    backend.no_padding()
    backend.no_truncation()
    return backend


def has_own_decode(backend: tokenizers.Tokenizer) -> bool:
    """Whether its decode is wrapped, as CLIP's class does. An engine decodes by the pipeline alone."""
    return "decode" in vars(backend)


def decode_wrapper(backend: tokenizers.Tokenizer) -> Callable[[tokenizers.Tokenizer], None] | None:
    """What gives a copy the same wrapper around decode, if the backend has one."""
    if not has_own_decode(backend):
        return None
    if getattr(backend.decode, "__module__", None) != "transformers.models.clip.tokenization_clip":
        raise Unsupported("a wrapper around the backend's decode that cannot be copied")
    return _wrap_as_clip


def _wrap_as_clip(backend: tokenizers.Tokenizer) -> None:
    from transformers import CLIPTokenizer

    holder: Any = SimpleNamespace(backend_tokenizer=backend)
    CLIPTokenizer._wrap_decode_method_backend_tokenizer(holder)
