"""Sees who takes the stock backend, and so what must be checked before the engine answers again."""

import sys
from typing import Any

from tokenizers import Tokenizer
from transformers import TokenizersBackend

from vllm_fasttok.hf.tracking.tracker import attach_tracker, tracker_of

_STOCK = TokenizersBackend.__module__

# Code that neither edits nor keeps a handle, by module and function. Code that is not listed may do anything,
# so a new version of a host costs a check and never a wrong id.
_READERS = {
    *(
        (_STOCK, reader)
        for reader in (
            "<listcomp>",
            "_add_tokens",
            "_convert_id_to_token",
            "_decode",
            "_encode_plus",
            "_encode_without_added_tokens",
            "_save_pretrained",
            "get_vocab",
            "set_truncation_and_padding",
            "train_new_from_iterator",
        )
    ),
    ("vllm.v1.engine.detokenizer", "__init__"),
    ("vllm.tokenizers.detokenizer_utils", "get_leading_space_marker"),
}


def _take(self: Any) -> Tokenizer | None:
    """The getter of the backend. It looks at its caller's frame to see who asks."""
    backend = self.__dict__.get("_tokenizer")
    if backend is None:  # early in __init__
        return None
    tracker = backend._fasttok
    if not tracker.is_watched:
        caller = sys._getframe(1)
        if (caller.f_globals.get("__name__", ""), caller.f_code.co_name) not in _READERS:
            tracker.watch()
    return backend


def _replace(self: Any, backend: Any) -> None:
    self.__dict__["_tokenizer"] = backend
    if isinstance(backend, Tokenizer):
        attach_tracker(backend).watch()
    else:
        self.__class__ = self._stock_class


class WatchedBackend(TokenizersBackend):
    """The instance's state stays exactly stock's: the tracker hangs on the backend."""

    _tokenizer = property(_take, _replace)
    backend_tokenizer = property(_take, doc=TokenizersBackend.backend_tokenizer.__doc__)

    def set_truncation_and_padding(self, *args: Any, **kwargs: Any) -> None:
        tracker = tracker_of(self)
        with tracker.lock:
            tracker.apply_settings()
            super().set_truncation_and_padding(*args, **kwargs)

    def _save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        tracker = tracker_of(self)
        with tracker.lock:
            tracker.apply_settings()
            return super()._save_pretrained(*args, **kwargs)

    def train_new_from_iterator(self, *args: Any, **kwargs: Any) -> Any:
        tracker_of(self).apply_settings()
        return super().train_new_from_iterator(*args, **kwargs)
