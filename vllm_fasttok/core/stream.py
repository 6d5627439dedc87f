"""Decoding while the ids arrive."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Decode = Callable[[list[Any], bool], str]

_BAD = "\ufffd"
_TAIL_IDS = 24  # five characters of four bytes, from each of four starts


class Endings(NamedTuple):
    """What a stream must know of a decoder in which the last tokens alone make the end of the text."""

    is_dropped: Callable[[int, bool], bool]  # takes an id and skip_special_tokens
    fallback_bytes: dict[int, bytes]  # by id, for the tokens <0xNN> under byte fallback


class DecodeStream:
    """Gives the same pieces as tokenizers' DecodeStream, through any `decode(ids, skip_special_tokens)`.

    A token's text can depend on its neighbour, so the ids of the last piece are decoded again as context.
    """

    __slots__ = ("_context", "_context_count", "_decode", "_endings", "_held", "_ids", "_skip")

    def __init__(self, decode: Decode, skip_special_tokens: bool, endings: Endings | None = None) -> None:
        """With `endings`, a long run of U+FFFD is not decoded again at each step."""
        self._decode = decode
        self._skip = skip_special_tokens
        self._endings = endings
        self._ids: list[Any] = []
        self._context = ""  # the text of the first ids, already given out
        self._context_count = 0
        self._held: _HeldRun | None = None  # while the ids are many and their text ends in U+FFFD

    def step(self, id: int | Sequence[int]) -> str | None:
        """The text that one id or several add, or None while there is none or a character is incomplete."""
        decode, skip, context = self._decode, self._skip, self._context
        new = [id] if type(id) is int else [*_as_sequence(id)]
        if self._held is not None:
            self._text_of(new, new)
            if self._held.goes_on(new):
                self._ids += new
                return None
        ids = [*self._ids, *new]
        text = self._text_of(ids, new)  # a bad id raises here, before any state changes
        if not context and self._ids and not (held := decode(self._ids, skip)).endswith(_BAD):
            self._context = context = held
            self._context_count = len(self._ids)
        self._ids = ids
        if text.endswith(_BAD):
            if self._held is None and self._endings and len(ids) > _TAIL_IDS:
                self._held = _HeldRun(decode, skip, self._endings, ids)
            return None
        self._held = None
        if text == context:
            return None
        if not text.startswith(context):
            if len(text.encode()) <= len(context.encode()):
                return None
            raise ValueError("invalid prefix in a decode stream: this id changes text already given out")
        self._ids = ids = ids[self._context_count :]
        self._context = decode(ids, skip)
        self._context_count = len(ids)
        return text[len(context) :]

    def _text_of(self, ids: list[Any], new: list[Any]) -> str:
        try:
            return self._decode(ids, self._skip)
        except OverflowError as error:
            bad = next(id_ for id_ in new if not 0 <= id_ < 1 << 32)
            raise TypeError(f"a stream takes ids from 0 to 2**32 - 1, not {bad}") from error


class _HeldRun:
    """Tells from the last ids alone that the text of all of them still ends in U+FFFD.

    Suppose that it ends otherwise. Its last character has at most four bytes, so any tail of five characters
    ends in it too. Byte fallback is all or nothing for a run of bytes, and that run is then valid: of four
    tails that start in turn, one starts before the run or between two characters, and ends as the whole does.
    So four tails that end in U+FFFD prove it. So does a run of bytes that has gone wrong anywhere.
    """

    def __init__(self, decode: Decode, skip: bool, endings: Endings, ids: list[Any]) -> None:
        self._decode, self._skip, self._endings = decode, skip, endings
        self._tail: list[int] = []
        self._run = codecs.getincrementaldecoder("utf-8")()
        self._is_spoilt = False
        self._follow(ids)

    def goes_on(self, new: list[Any]) -> bool:
        """False if unsure."""
        self._follow(new)
        texts = (self._decode(self._tail[start:], self._skip) for start in range(4))
        return self._is_spoilt or all(len(text) > 4 and text.endswith(_BAD) for text in texts)

    def _follow(self, ids: list[Any]) -> None:
        for id_ in map(int, ids):
            if self._endings.is_dropped(id_, self._skip):
                continue
            self._tail.append(id_)
            if (byte := self._endings.fallback_bytes.get(id_)) is None:
                self._run.reset()
                self._is_spoilt = False
                continue
            try:
                self._run.decode(byte)
            except UnicodeDecodeError:
                self._is_spoilt = True
        del self._tail[:-_TAIL_IDS]


def _as_sequence(ids: Any) -> Any:
    return ids if getattr(ids, "ndim", isinstance(ids, Sequence)) else [ids]
