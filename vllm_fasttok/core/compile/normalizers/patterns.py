"""Replace, Strip and Prepend."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_classes import CharSet, overlap, parse_class, set_of
from vllm_fasttok.core.compile.normalizers.stage import Cut, Stage, add_bits, new_entries, step_spec
from vllm_fasttok.core.compile.regex import TEXT_STARTS
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported

_START = re.compile(r"(?P<LINE>\^)|(?P<TEXT>\\A)|(?P<NONE>)")
_END = re.compile(r"(?:(?P<LINE>\$)|(?P<TEXT>\\z)|(?P<NONE>))(?=\||\Z)")
_COUNT = re.compile(r"\+|\{([1-9][0-9]?)(,?)\}")


@dataclass
class Prepend(Stage):
    text: str
    empty_origin: bool = False

    def specs(self) -> list[Spec]:
        if not self.text:
            raise Unsupported("a Prepend of nothing")
        return [step_spec("PREPEND", [self.text], empty_origin=self.empty_origin)]

    def keeps(self, cut: Cut) -> bool:
        return True

    def carry(self, cut: Cut) -> None:
        """It does not act at a cut."""


@dataclass
class Strip(Stage):
    stripped: CharSet
    left: bool
    right: bool

    def specs(self) -> list[Spec]:
        entries = new_entries()
        entries[self.stripped] = lib.FT_ENTRY_FLAGGED
        return [step_spec("STRIP", [""], entries=entries, left=self.left, right=self.right)]

    def keeps(self, cut: Cut) -> bool:
        return not overlap(cut.kept, self.stripped)

    def carry(self, cut: Cut) -> None:
        """It does not act at a cut."""


@dataclass
class Alternative:
    """An ft_alternative, with its class and its tail."""

    head: CharSet
    tail: str = ""
    heads: int = 1
    repeats: bool = False
    start: str = "NONE"
    end: str = "NONE"

    def spec(self) -> Spec:
        anchors = {"start": f"FT_ANCHOR_{self.start}", "end": f"FT_ANCHOR_{self.end}"}
        return {"heads": self.heads, "repeats": self.repeats, **anchors}

    def spans(self, left: CharSet, right: CharSet) -> bool:
        """Whether a match, with the newline that an anchor looks at, may hold a left and then a right."""
        places: list[CharSet | str] = ["\n"] * (self.start == "LINE")
        places += [self.head] * (1 + (self.repeats or self.heads > 1))
        places += self.tail + "\n" * (self.end == "LINE")
        return any(_admits(first, left) and _admits(second, right) for first, second in pairwise(places))


def _admits(place: CharSet | str, chosen: CharSet) -> bool:
    return bool(chosen[ord(place)]) if isinstance(place, str) else overlap(place, chosen)


@dataclass
class Replace(Stage):
    alternatives: list[Alternative]
    content: str

    def specs(self) -> list[Spec]:
        entries = new_entries()
        for index, alternative in enumerate(self.alternatives):
            add_bits(entries, alternative.head, 1 << index | lib.FT_ENTRY_FLAGGED)
        strings = [self.content, *(alternative.tail for alternative in self.alternatives)]
        specs = [alternative.spec() for alternative in self.alternatives]
        return [
            step_spec("REPLACE", strings, entries=entries, alternatives=specs, alternative_count=len(specs))
        ]

    def keeps(self, cut: Cut) -> bool:
        spanned = any(alternative.spans(cut.letters, cut.mark) for alternative in self.alternatives)
        return not spanned and not overlap(cut.kept, self._matched())

    def carry(self, cut: Cut) -> None:
        matched, content = self._matched(), set_of(self.content)
        for chosen in cut.letters, cut.mark:
            if overlap(chosen, matched):
                chosen |= content
        if not self.content:
            cut.remove(matched)

    def _matched(self) -> CharSet:
        matched = set_of("".join(alternative.tail for alternative in self.alternatives))
        for alternative in self.alternatives:
            matched |= alternative.head
        return matched


def replace(pattern: dict[str, str], content: str) -> Stage:
    if literal := pattern.get("String"):
        return Replace([Alternative(set_of(literal[0]), literal[1:])], content)
    regex = pattern.get("Regex", "")
    if regex in TEXT_STARTS:
        return Prepend(content, empty_origin=True)
    alternatives = _parse(regex)
    first = alternatives[0]
    if all(each.repeats and each.heads == 1 and not each.tail for each in alternatives):
        anchors = {(each.start, each.end) for each in alternatives}
        left, right = ("TEXT", "NONE"), ("NONE", "TEXT")
        same_class = all(np.array_equal(each.head, first.head) for each in alternatives)
        if same_class and not content and anchors <= {left, right}:
            return Strip(first.head, left in anchors, right in anchors)
        # Replacing a lone character by itself changes nothing, so \s+ need not stop at every space.
        if same_class and len(content) == 1 and anchors == {("NONE", "NONE")}:
            alternatives = [
                Alternative(first.head, heads=2, repeats=True),
                Alternative(first.head & ~set_of(content)),
            ]
    return Replace(alternatives, content)


def _parse(regex: str) -> list[Alternative]:
    """Alternatives of an anchor, a class with a count, a literal and an anchor. Only the class is needed."""
    unknown = Unsupported(f"the Replace pattern {regex!r} is unknown")
    alternatives: list[Alternative] = []
    position = 0
    while position <= len(regex):
        start = _START.match(regex, position)
        assert start
        head, position = parse_class(regex, start.end())
        alternative = Alternative(head, start=str(start.lastgroup))
        if count := _COUNT.match(regex, position):
            alternative.heads, alternative.repeats, position = int(count[1] or 1), count[2] != "", count.end()
        while not (end := _END.match(regex, position)):
            members, position = parse_class(regex, position)
            if np.count_nonzero(members) != 1 or members[0xD800:0xE000].any():
                raise unknown
            alternative.tail += chr(members.argmax())
        alternative.end, position = str(end.lastgroup), end.end() + 1
        # The core never gives a character back, so what must follow a repeat cannot be of its class.
        following = alternative.tail + "\n" * (alternative.end == "LINE")
        if alternative.repeats and following and head[ord(following[0])]:
            raise unknown
        alternatives.append(alternative)
    if len(alternatives) > lib.FT_MAX_ALTERNATIVES:
        raise unknown
    return alternatives
