"""Reading and copying a tokenizers.Tokenizer, with the state that to_str() does not show."""

import copy
import json
from operator import attrgetter
from typing import Any, NamedTuple

from tokenizers import Tokenizer
from tokenizers.models import BPE, Model, Unigram, WordLevel, WordPiece
from transformers import TokenizersBackend

from vllm_fasttok.core.assembly import assemble, read_stages
from vllm_fasttok.core.backends import decode_wrapper, exact_unigram
from vllm_fasttok.core.binding import ffi
from vllm_fasttok.core.compile.added import read_added_tokens
from vllm_fasttok.core.errors import Unsupported

# All that Python can set on a model in place.
MODEL_OPTIONS = {
    BPE: (
        "dropout",
        "unk_token",
        "continuing_subword_prefix",
        "end_of_word_suffix",
        "fuse_unk",
        "byte_fallback",
        "ignore_merges",
    ),
    Unigram: ("alpha", "nbest_size"),
    WordLevel: ("unk_token",),
    WordPiece: ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word"),
}
_option_getters = {kind: attrgetter("__class__", *names) for kind, names in MODEL_OPTIONS.items()}


def read_options(model: Model) -> tuple[Any, ...]:
    """The model's class, then its MODEL_OPTIONS."""
    if type(model) not in _option_getters:
        raise Unsupported(f"the {type(model).__name__} model")
    return _option_getters[type(model)](model)


def is_same_model(known: Model, live: Model) -> bool:
    """Whether two handles lead to one model. Nothing is written to it, since other threads may be using it.

    tokenizers makes a new handle on each read, and comparing vocabularies takes a tenth of a second. But what
    leads a handle to its model lies within the handle's own bytes, so equal bytes mean the same model. While
    `known` lives, its model's address cannot pass to another. If two handles to one model ever differed, the
    cost would be a compile.
    """
    return type(known) is type(live) and _own_bytes(known) == _own_bytes(live)


def _own_bytes(handle: Model) -> bytes:
    """All that follows the header that every Python object has."""
    return ffi.buffer(ffi.cast("char *", id(handle)), type(handle).__basicsize__)[object.__basicsize__ :]


def copy_model(model: Model, options: tuple[Any, ...]) -> Model:
    twin = exact_unigram(json.loads(model.__getstate__())) if type(model) is Unigram else copy.copy(model)
    for name, value in zip(MODEL_OPTIONS[type(model)], options[1:], strict=True):
        setattr(twin, name, value)
    return twin


def copy_backend(backend: Tokenizer) -> Tokenizer:
    """A copy that shares nothing and answers exactly alike, which copy.deepcopy's does not."""
    stages, model = read_stages(backend), backend.model
    twin = assemble(copy_model(model, read_options(model)), stages, read_added_tokens(backend))
    twin.add_tokens(
        [*backend.get_added_tokens_decoder().values()]
    )  # restores flags that were taken off later
    Settings(backend.truncation, backend.padding, backend.encode_special_tokens).apply(twin)
    if wrap := decode_wrapper(backend):
        wrap(twin)
    return twin


class Settings(NamedTuple):
    """What a stock call sets on the backend, and leaves there."""

    truncation: dict[str, Any] | None
    padding: dict[str, Any] | None
    split_special_tokens: bool

    def apply(self, backend: Tokenizer) -> None:
        truncation, padding, split_special_tokens = self
        if backend.truncation != truncation:
            if truncation:
                backend.enable_truncation(**truncation)
            else:
                backend.no_truncation()
        if backend.padding != padding:
            if padding:
                backend.enable_padding(**padding)
            else:
                backend.no_padding()
        if backend.encode_special_tokens != split_special_tokens:
            backend.encode_special_tokens = split_special_tokens


def backend_of(tokenizer: Any) -> Tokenizer:
    """The backend of a transformers tokenizer whose edits can be tracked, or Unsupported."""
    backend = vars(tokenizer).get("_tokenizer") if isinstance(tokenizer, TokenizersBackend) else None
    if not isinstance(backend, Tokenizer):
        raise Unsupported(f"{type(tokenizer).__name__} is not backed by the tokenizers library")
    if any("_tokenizer" in vars(kind) for kind in type(tokenizer).__mro__ if kind is not TokenizersBackend):
        raise Unsupported("a class that keeps its backend in its own way")  # edits would go unseen
    read_stages(backend)
    return backend
