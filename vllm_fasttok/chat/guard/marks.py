"""Marks carry what the finder has found through a template.

A mark is a run of digits, which `tojson`, `upper`, `trim` and Python's `repr` all leave as it is. It starts
with a random number that serves one request, so no client can write one, and no character is reserved.

    NUMBER 0 INDEX   before a token. INDEX says which, since the template may cut the other mark off
    NUMBER 1 INDEX   after it
    NUMBER 2 00000   after the first character of a fragment
"""

import re
import secrets
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from vllm_fasttok.chat.guard import Refused
from vllm_fasttok.chat.guard.finder import Finder

MOST_MARKED = 100_000  # each costs some microseconds, on a server's event loop

_BEFORE, _AFTER, _WATCH = "012"
_KIND_AND_INDEX = re.compile("([012])([0-9]{5})")

Span = tuple[int, int]


class Piece(NamedTuple):
    """A part of a prompt that is encoded by itself."""

    text: str
    is_typed_token: bool


def new_number() -> str:
    return f"{secrets.randbelow(10**18):018}"


class Marks:
    """Those of one chat."""

    def __init__(self, finder: Finder, number: str | None = None) -> None:
        self.finder = finder
        self.count = 0  # of the tokens and fragments that have marks
        self._number = number or new_number()
        self._indices: dict[str | None, int] = {None: 0}

    def add_to(self, text: str, hides_tokens: bool) -> str:
        """The text with marks, or the same object if it needs none.

        The template still sees a token between its marks, as it does under transformers' option. With
        `hides_tokens` a third mark breaks it, so that nobody takes it for the place of an image.
        """
        parts, done = [], 0
        for start, token in self.finder.find(text):
            self.count += 1
            if self.count > MOST_MARKED:
                raise Refused(
                    f"The chat has over {MOST_MARKED:,} control tokens, or parts of them, in its text."
                )
            parts.append(text[done:start])
            if token is None:
                parts += text[start], self._mark(_WATCH)
                done = start + 1
            else:
                shown = token[0] + self._mark(_WATCH) + token[1:] if hides_tokens else token
                parts += self._mark(_BEFORE, token), shown, self._mark(_AFTER, token)
                done = start + len(token)
        return "".join([*parts, text[done:]]) if parts else text

    def remove_from(self, text: str) -> str:
        return "".join(self._split(text)[::3])

    def pieces(self, prompt: str, in_any_case: bool = False) -> list[Piece]:
        """The prompt without marks, cut at those of tokens. The first piece is never a typed token, and
        is the only one that may be empty. `in_any_case` is for a prompt that will be put in lower case."""
        pieces = [Piece("", False)]
        for number, (text, before, watched, after) in enumerate(self._segments(prompt)):
            spans = [self.finder.token_over(text, position, in_any_case) for position in watched]
            spans.append(self._span_of(before, text, 0))
            spans.append(self._span_of(after, text, len(text) - len(after)))
            new = list(cut(text, filter(None, spans)))
            if number == 0 and new and not new[0].is_typed_token:
                pieces.clear()
            pieces += new
        return pieces

    def _span_of(self, token: str, text: str, start: int) -> Span | None:
        """Beside its mark a token may have gone, or have changed its case."""
        found = text[start : start + len(token)]
        is_there = found in self.finder.tokens and found.lower() == token.lower()
        return (start, start + len(token)) if is_there else None

    def _segments(self, prompt: str) -> Iterator[tuple[str, str, list[int], str]]:
        """Each text between two marks of tokens: the token that should start it, the positions of its watched
        characters, and the token that should end it."""
        tokens, fields = [token or "" for token in self._indices], iter(self._split(prompt))
        parts = [next(fields)]
        size, before = len(parts[0]), ""
        watched: list[int] = []
        for kind, index, text in zip(fields, fields, fields, strict=True):
            if kind == _WATCH:
                watched.append(size - 1)
            else:
                token = tokens[int(index)] if int(index) < len(tokens) else ""  # if text follows a short mark
                yield "".join(parts), before, watched, token if kind == _AFTER else ""
                parts, size, before, watched = [], 0, token if kind == _BEFORE else "", []
            parts.append(text)
            size += len(text)
        yield "".join(parts), before, watched, ""

    def _mark(self, kind: str, token: str | None = None) -> str:
        return f"{self._number}{kind}{self._indices.setdefault(token, len(self._indices)):05}"

    def _split(self, text: str) -> list[str]:
        """Text, and then a kind, an index and more text for each mark."""
        fields, done = [], 0
        while (start := text.find(self._number, done)) >= 0:
            fields.append(text[done:start])
            done = start + len(self._number)
            rest = _KIND_AND_INDEX.match(text, done)
            fields += rest.groups() if rest else (_AFTER, "0")  # the template has cut the mark short
            done = rest.end() if rest else done
        return [*fields, text[done:]]


def cut(text: str, typed_tokens: Iterable[Span]) -> Iterator[Piece]:
    """The pieces of a text that has typed tokens at these spans, which may overlap. None is empty."""
    done = 0
    for start, end in sorted(typed_tokens, key=lambda span: (span[0], -span[1])):
        if start > done:
            yield Piece(text[done:start], False)
        if end > done:
            yield Piece(text[max(start, done) : end], True)
            done = end
    if done < len(text):
        yield Piece(text[done:], False)
