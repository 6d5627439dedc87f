"""Proves where a text may be cut, so that the two *windows* encode as the whole text does.

A candidate is the place between a letter and a mark that has a follower after it, as in "word|, x". The
three sets are below. Any text may stand around these characters, and the proof follows the cut through the
pipeline for all such texts at once. It gives a mark up wherever it is unsure, which costs only speed.

1. Added tokens in the raw text. None may span the cut or look across it. One may start at the mark or just
   after it, so from here on the mark may be followed by anything or by nothing, or be gone altogether. One
   may end at the cut only if no normalizer acts on the start of a segment: the core tells the normalizers
   that the right window continues one.
2. Normalizers. Each must treat the two sides apart, and the left alike whether or not the segment ends
   there. Each also says what the characters on either side may become: see normalizers/cut.py.
3. Added tokens in the normalized text, as in 1, beside all that those characters may have become.
4. The splitter must put a piece boundary between any two of them: see split/cut.py.

The model then sees the same words, since nothing after the splitter looks outside a word.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.char_sets import ANYTHING, CharSet, overlap, set_of
from vllm_fasttok.core.compile.normalizers import follow_cut
from vllm_fasttok.core.compile.normalizers.steps import Normalizer
from vllm_fasttok.core.compile.split.cut import spans_cut, splits_between
from vllm_fasttok.core.compile.split.stage import Stage
from vllm_fasttok.core.unicode import char_class

MARKS = ' ,./_"，。、'
_COMMON_LETTERS = "AZ az ая 一龥 가힣"  # the two ends of each range
# Digits, and letters of the Greek, Hebrew, Arabic, Devanagari and Thai scripts and of the two kana.
_MORE_LETTERS = "09 \u03b1\u03c9 \u05d0\u05ea \u0627\u063a \u0641\u064a \u0915\u0939"
_MORE_LETTERS += " \u0e01\u0e2e \u3041\u3093 \u30a1\u30f3"
MORE_FOLLOWERS = ":,"  # besides the letters; these give minified JSON its cuts


@dataclass(frozen=True)
class Cuts:
    """The marks that are proven, with what it takes to check them against more added tokens."""

    letters: CharSet
    followers: CharSet
    start_matters: bool  # a normalizer acts on the start of a segment
    before: CharSet  # all that a letter may become
    images: dict[str, set[str]]  # what each mark may become

    @property
    def marks(self) -> str:
        return "".join(self.images)

    def traits(self) -> NDArray[np.uint8]:
        """The flags for cuts of ft_model_spec.traits."""
        traits = self.letters * np.uint8(lib.FT_BEFORE_CUT)
        traits[self.followers] |= lib.FT_AFTER_MARK
        traits[list(map(ord, self.images))] |= lib.FT_CUT_MARK
        return traits

    @cached_property
    def _all_marks(self) -> frozenset[str]:
        return frozenset(self.images).union(*self.images.values())

    def ignores(self, token: AddedToken) -> bool:
        """True for most tokens, such as <unused12>, and only if no cut is touched: see _touches."""
        text = token.sought
        if token.lstrip or token.rstrip or not self._all_marks.isdisjoint(text):
            return False
        ends_in_letter = (self.before if token.normalized else self.letters)[ord(text[-1])]
        return not (ends_in_letter and (token.single_word or (self.start_matters and not token.normalized)))

    def beside(self, added: Iterable[AddedToken]) -> "Cuts":
        """Those that hold beside these tokens too: steps 1 and 3."""
        near = [token for token in added if token.sought and not self.ignores(token)]
        raw = [token for token in near if not token.normalized]
        normalized = [token for token in near if token.normalized]
        strips = any(token.lstrip or token.rstrip for token in normalized)
        if strips and overlap(self.before, char_class("regex_space")):
            return replace(
                self, images={}
            )  # a token could strip whitespace across the cut, which no raw letter is

        def holds(mark: str, images: set[str]) -> bool:
            if any(_touches(token, self.letters, mark, self.followers, self.start_matters) for token in raw):
                return False
            return not any(
                _touches(token, self.before, image, ANYTHING, False)
                for token in normalized
                for image in images
            )

        images = {mark: images for mark, images in self.images.items() if holds(mark, images)}
        return self if images == self.images else replace(self, images=images)


def prove_cuts(
    added: Sequence[AddedToken], normalizers: Sequence[Normalizer], stages: Sequence[Stage]
) -> Cuts:
    letters = _set_of_ranges(f"{_COMMON_LETTERS} {_MORE_LETTERS}")
    cuts = _without_tokens(normalizers, stages, letters, letters | set_of(MORE_FOLLOWERS)).beside(added)
    if " " not in cuts.marks:  # the mark that matters most, so fewer letters with it are worth more
        common = _set_of_ranges(_COMMON_LETTERS)
        for_common = _without_tokens(normalizers, stages, common, common).beside(added)
        if " " in for_common.marks or not cuts.marks:
            return for_common
    return cuts


def _set_of_ranges(ranges: str) -> CharSet:
    members = set_of("")
    for ends in ranges.split():
        members[ord(ends[0]) : ord(ends[1]) + 1] = True
    return members


def _without_tokens(
    normalizers: Sequence[Normalizer], stages: Sequence[Stage], letters: CharSet, followers: CharSet
) -> Cuts:
    """Steps 2 and 4."""
    cut = follow_cut(normalizers, letters, MARKS)
    images = {
        mark: images
        for mark, images in cut.marks.items()
        if all(splits_between(stages, cut.before, image) for image in images)
    }
    start_matters = any(normalizer.acts_on_start for normalizer in normalizers)
    return Cuts(letters, followers, start_matters, cut.before, images)


def _touches(token: AddedToken, before: CharSet, mark: str, followers: CharSet, start_matters: bool) -> bool:
    """Whether the token could span the cut, look across it, or make the right window start a segment."""
    text = token.sought
    ends_at_cut = before[ord(text[-1])]
    starts_at_cut = text[0] == mark and (len(text) == 1 or followers[ord(text[1])])
    return bool(
        spans_cut(text, before, mark)
        or (ends_at_cut and (start_matters or token.rstrip or token.single_word))
        or (starts_at_cut and token.single_word)
    )
