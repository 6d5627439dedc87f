"""Decoding while the ids arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


class DecodeStream:
    """Gives the same pieces as tokenizers' DecodeStream, through any `decode(ids, skip_special_tokens)`.

    A token's text can depend on its neighbour, so the ids of the last piece are decoded again as context.
    """

    __slots__ = ("_context", "_context_count", "_decode", "_ids", "_skip")

    def __init__(self, decode: Callable[[list[Any], bool], str], skip_special_tokens: bool) -> None:
        self._decode = decode
        self._skip = skip_special_tokens
        self._ids: list[Any] = []
        self._context = ""  # the text of the first ids, already given out
        self._context_count = 0

    def step(self, id: int | Sequence[int]) -> str | None:
        """The text that one id or several add, or None while there is none or a character is incomplete."""
        decode, skip, context = self._decode, self._skip, self._context
        ids = [*self._ids, id] if type(id) is int else [*self._ids, *_as_sequence(id)]
        try:
            text = decode(ids, skip)  # a bad id raises here, before any state changes
        except OverflowError as error:
            raise TypeError("a stream takes an id, or a list of ids, from 0 to 2**32 - 1") from error
        if not context and self._ids and not (held := decode(self._ids, skip)).endswith("\ufffd"):
            self._context = context = held
            self._context_count = len(self._ids)
        self._ids = ids
        if text.endswith("\ufffd") or text == context:
            return None
        if not text.startswith(context):
            if len(text.encode()) <= len(context.encode()):
                return None
            raise ValueError("invalid prefix in a decode stream: this id changes text already given out")
        self._ids = ids = ids[self._context_count :]
        self._context = decode(ids, skip)
        self._context_count = len(ids)
        return text[len(context) :]


def _as_sequence(ids: Any) -> Any:
    return ids if getattr(ids, "ndim", isinstance(ids, Sequence)) else [ids]
