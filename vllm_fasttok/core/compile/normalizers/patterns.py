"""Replace, Strip and Prepend."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import SURROGATES, CharSet, overlap, set_of
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.normalizers.steps import Normalizer, add_bits, new_entries, step_spec
from vllm_fasttok.core.compile.regex.classes import parse_class
from vllm_fasttok.core.compile.regex.syntax import TEXT_STARTS
from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported

_START = re.compile(r"(?P<LINE>\^)|(?P<TEXT>\\A)|(?P<NONE>)")
_END = re.compile(r"(?:(?P<LINE>\$)|(?P<TEXT>\\z)|(?P<NONE>))(?=\||\Z)")
_COUNT = re.compile(r"\+|\{([1-9][0-9]?)(,?)\}")


@dataclass
class Prepend(Normalizer):
    text: str
    empty_origin: bool = False  # the text replaces an empty match, so it comes from no character

    def specs(self) -> list[Spec]:
        if not self.text:
            raise Unsupported("a Prepend of nothing")
        return [step_spec("PREPEND", [self.text], empty_origin=self.empty_origin)]

    @property
    def acts_on_start(self) -> bool:
        return True

    def follow(self, cut: Cut) -> None:
        """The core prepends nothing to a window that starts at a cut."""


@dataclass
class Strip(Normalizer):
    stripped: CharSet
    left: bool
    right: bool

    def specs(self) -> list[Spec]:
        entries = new_entries()
        entries[self.stripped] = lib.FT_ENTRY_FLAGGED
        return [step_spec("STRIP", [""], entries=entries, left=self.left, right=self.right)]

    @property
    def acts_on_start(self) -> bool:
        return self.left

    def follow(self, cut: Cut) -> None:
        """From the start, it must stop at the base. From the end, it may take all of the right window, and
        must then stop at the cut."""
        if overlap(cut.before if self.right else cut.bases, self.stripped):
            cut.give_up()


@dataclass
class Alternative:
    """An ft_alternative: `heads` characters of the class `head`, or more if it `repeats`, and then the
    literal `tail`. Its `start` and `end` may be anchored to those of a LINE or of the TEXT."""

    head: CharSet
    tail: str = ""
    heads: int = 1
    repeats: bool = False
    start: str = "NONE"
    end: str = "NONE"

    def spec(self) -> Spec:
        anchors = {"start": f"FT_ANCHOR_{self.start}", "end": f"FT_ANCHOR_{self.end}"}
        return {"heads": self.heads, "repeats": self.repeats, **anchors}

    def may_span(self, before: CharSet, mark: str) -> bool:
        """Whether a match, with the newline that ^ looks at, may hold one of `before` and then the mark."""
        if self.head[ord(mark)]:
            if self.start == "LINE" and before[ord("\n")]:
                return True
            if (self.repeats or self.heads > 1) and overlap(self.head, before):
                return True
        if self.tail.startswith(mark) and overlap(self.head, before):
            return True
        return any(right == mark and before[ord(left)] for left, right in pairwise(self.tail))

    def may_end_in(self, members: CharSet) -> bool:
        return bool(members[ord(self.tail[-1])]) if self.tail else overlap(self.head, members)

    def matches_any_head(self) -> bool:
        """Whether it matches wherever a head stands."""
        return self.heads == 1 and not self.tail and self.start == self.end == "NONE"


@dataclass
class Replace(Normalizer):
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

    @property
    def acts_on_start(self) -> bool:
        return any(each.start != "NONE" for each in self.alternatives)

    def follow(self, cut: Cut) -> None:
        """No match may take a base or span the cut. Nor may one end at the cut by an anchor, since whether
        that holds depends on the right window."""
        matched = self._matched()
        anchored = any(each.end != "NONE" and each.may_end_in(cut.before) for each in self.alternatives)
        if anchored or overlap(cut.bases, matched):
            return cut.give_up()
        cut.map_marks(lambda mark: self._first_of(mark, cut.before))
        if overlap(cut.before, matched):
            cut.before |= set_of(self.content)

    def _first_of(self, mark: str, before: CharSet) -> set[str] | None:
        if any(each.may_span(before, mark) for each in self.alternatives):
            return None
        # One with a start anchor cannot match here: the left is not empty, and may_span has ruled out ^.
        starting = [each for each in self.alternatives if each.start == "NONE" and each.head[ord(mark)]]
        if not starting:
            return {mark}
        if not self.content:
            return None
        always = any(each.matches_any_head() for each in starting)
        return {self.content[0]} if always else {self.content[0], mark}

    def _matched(self) -> CharSet:
        """The characters that a match may hold."""
        matched = set_of("".join(alternative.tail for alternative in self.alternatives))
        for alternative in self.alternatives:
            matched |= alternative.head
        return matched


def replace(pattern: dict[str, str], content: str) -> Normalizer:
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
            alternative.heads = int(count[1] or 1)
            alternative.repeats = count[2] != ""  # all but {n}
            position = count.end()
        while not (end := _END.match(regex, position)):
            members, position = parse_class(regex, position)
            if np.count_nonzero(members) != 1 or members[SURROGATES].any():
                raise unknown
            alternative.tail += chr(members.argmax())
        alternative.end = str(end.lastgroup)
        position = end.end() + 1  # past the |
        # The core never gives a character back, so what must follow a repeat cannot be of its class.
        following = alternative.tail + "\n" * (alternative.end == "LINE")
        if alternative.repeats and following and head[ord(following[0])]:
            raise unknown
        alternatives.append(alternative)
    if len(alternatives) > lib.FT_MAX_ALTERNATIVES:
        raise unknown
    return alternatives
