"""Finds control tokens in a client's string, and fragments that the template could turn into one.

With `<|im_end|>` as the token, a fragment is:

    <|IM_END|>         the token in another case, which `| lower` would mend
    ...<|im_           its start at the end of the string, which the next part or field would continue
    <|im_/thinkend|>   its start before an *edit*: text that this template takes out or replaces
    |im_end|           at the start of the string, what follows text with which one of the template's
                       literals ends, as in `'<' + key + '>'`

A fragment is only watched. It changes no id unless the prompt turns out to have a token there.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from itertools import groupby, product
from typing import Any

from vllm_fasttok.chat.guard.template_text import TemplateText
from vllm_fasttok.core import _glue

# The characters outside ASCII whose upper or lower case has an ASCII letter, as `ß` has. They count as edits.
_CHANGING_CASE = "ßİıŉſǰẖẗẘẙẚ\u212aﬀﬁﬂﬃﬄﬅﬆ"
# vLLM looks these up in a tool call or a part, so they must reach it as they are.
_API_WORDS = frozenset({"function", "name", "arguments", "id", "type", "text"})
_ANYWHERE, _AT_START = 1, 2  # as in native/python/suspects.c
_ANY_CHARACTER = "".join(map(chr, range(256)))


class Finder:
    """For one template and its control tokens."""

    def __init__(self, tokens: Collection[str], template: TemplateText) -> None:
        self.tokens = frozenset(tokens)
        self._longest = max(map(len, tokens), default=0)
        self._pairs = bytes(256 * 256)
        edits = _edits_that_matter(self.tokens, template)
        edit = _edit_pattern(edits)

        token = _any_of(tokens)
        self._token = re.compile(token)
        self._token_in_any_case = re.compile(token, re.IGNORECASE)
        fragment = rf"(?i:{token}|{_start_of_any(tokens)}(?:\s*\Z|{edit}))"
        self._anywhere = re.compile(fragment)
        self._admit(_ANYWHERE, tokens, edits)
        openers = _in_either_case(token[0] for token in tokens)
        self._opener = re.compile(_one_of(openers))
        self._opener_bytes = bytes({ord(opener) & 0xFF for opener in openers})

        # A template compares strings with its own words, and looks keys up by them. Marks would break that.
        self._words = {word for word in template.literals | template.attributes if word.isidentifier()}
        self._words |= _API_WORDS
        self._at_start = re.compile(self._start_pattern(template, edits))

    def suspects(self, items: list[Any]) -> list[int]:
        """The positions of the items that may hold a token or a fragment, at any depth."""
        matchers = self._anywhere.match, self._match_start
        return _glue.find_suspects(items, self._opener_bytes, self._pairs, *matchers)

    def find(self, text: str) -> Iterator[tuple[int, str | None]]:
        """In order, where each token or fragment starts, and the token or None."""
        starts: Iterable[int] = (opener.start() for opener in self._opener.finditer(text))
        fragment_at_start = match.end() if (match := self._match_start(text, 0)) else None
        if fragment_at_start is not None:
            starts = merge(starts, [fragment_at_start])
        done = 0
        for start in starts:
            if start < done:
                continue
            if token := self._token.match(text, start):
                yield start, token[0]
                done = token.end()
            elif start == fragment_at_start or self._anywhere.match(text, start):
                yield start, None
                done = start + 1

    def token_over(self, text: str, position: int, in_any_case: bool) -> tuple[int, int] | None:
        """The span of a token that has the character at this position, if there is one."""
        pattern = self._token_in_any_case if in_any_case else self._token
        for opener in self._opener.finditer(text, max(position + 1 - self._longest, 0), position + 1):
            token = pattern.match(text, opener.start())
            if token and token.end() > position:
                return token.span()
        return None

    def _match_start(self, text: str, position: int) -> re.Match[str] | None:
        match = self._at_start.match(text, position)
        return None if match and text in self._words else match

    def _start_pattern(self, template: TemplateText, edits: set[str]) -> str:
        """Matches what stands before a fragment of the last kind."""
        sizes = range(1, self._longest)
        endings = {literal[-size:] for literal in template.literals for size in sizes}
        beginnings = {literal[:size] for literal in template.literals for size in sizes}
        rests = {token[at:] for token in self.tokens for at in range(1, len(token)) if token[:at] in endings}
        if not rests:
            return "(?!)"
        middles = {rest[:at] for rest in rests for at in range(1, len(rest)) if rest[at:] in beginnings}
        removable = set("".join(edits))
        self._admit(_AT_START, rests, edits)
        self._admit(_AT_START, [*removable, *(middle for middle in middles if len(middle) == 1)], ())
        fragment = rf"{_any_of(rests)}|{_any_of(middles)}\s*\Z|{_start_of_any(rests)}{_edit_pattern(edits)}"
        return rf"[\s{re.escape(''.join(removable))}]*?(?=(?i:{fragment}))"

    def _admit(self, flag: int, texts: Iterable[str], edits: Collection[str]) -> None:
        """Enter in the table how each text starts, whole or with an edit after its first character."""
        pairs, edit_starts = bytearray(self._pairs), {edit[0] for edit in edits}
        for start in {text[:2] for text in texts}:
            seconds = _in_either_case(start[1]) | edit_starts if start[1:] else _ANY_CHARACTER
            for first, second in product(_in_either_case(start[0]), seconds):
                pairs[(ord(first) & 0xFF) << 8 | ord(second) & 0xFF] |= flag
        self._pairs = bytes(pairs)


def _edits_that_matter(tokens: frozenset[str], template: TemplateText) -> set[str]:
    """A token that is taken out leaves its marks behind, and they keep its two sides apart."""
    alphabet = {"", *"".join(tokens)}
    return {old for old, new in template.edits if new[:1] in alphabet and old not in tokens} | {
        *_CHANGING_CASE
    }


def _edit_pattern(edits: set[str]) -> str:
    """An edit, also one that appears only once another has been taken out of it."""
    reach = sum(len(edit) - 1 for edit in edits)
    lead = f"(?={_one_of(edit[0] for edit in edits)}){_one_of(''.join(edits))}{{0,{reach}}}?"
    return f"(?-i:{lead}{_any_of(edits)})"


def _in_either_case(characters: Iterable[str]) -> set[str]:
    return {case[0] for each in characters for case in (each, each.lower(), each.upper())}


def _one_of(characters: Iterable[str]) -> str:
    escaped = re.escape("".join(sorted(set(characters))))
    return f"[{escaped}]" if escaped else "(?!)"


def _any_of(texts: Iterable[str]) -> str:
    """Matches the longest of the texts. Its branches form a trie, since there may be thousands."""
    return _trie(sorted(texts), 0, stops_anywhere=False) or "(?!)"


def _start_of_any(texts: Iterable[str]) -> str:
    """Matches one or more of a text's first characters."""
    return _trie(sorted(texts), 0, stops_anywhere=True) or "(?!)"


def _trie(texts: list[str], depth: int, stops_anywhere: bool) -> str:
    """For sorted texts that are alike up to `depth`."""
    longer = [text for text in texts if len(text) > depth]
    branches = [
        re.escape(character) + _trie(list(group), depth + 1, stops_anywhere)
        for character, group in groupby(longer, lambda text: text[depth])
    ]
    if branches and depth and (stops_anywhere or len(longer) < len(texts)):
        branches.append("")
    return f"(?:{'|'.join(branches)})" if len(branches) > 1 else "".join(branches)
