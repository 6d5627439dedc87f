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


def _ranges(*ends: str) -> str:
    return "".join(chr(code) for low, high in map(tuple, ends) for code in range(ord(low), ord(high) + 1))


MARKS = ' ,./_"，。、'
_COMMON_LETTERS = _ranges("AZ", "az", "ая", "一龥", "가힣")
# Digits, and letters of the Greek, Hebrew, Arabic, Devanagari and Thai scripts and of the two kana.
_MORE_LETTERS = _ranges("09", "\u03b1\u03c9", "\u05d0\u05ea", "\u0627\u063a", "\u0641\u064a", "\u0915\u0939")
_MORE_LETTERS += _ranges("\u0e01\u0e2e", "\u3041\u3093", "\u30a1\u30f3")
MORE_FOLLOWERS = ":,"  # besides the letters; these give minified JSON its cuts


def cut_traits(
    added: Sequence[AddedToken], normalizers: Sequence[Normalizer], stages: Sequence[Stage]
) -> NDArray[np.uint8]:
    """The flags for cuts of ft_model_spec.traits."""
    letters = set_of(_COMMON_LETTERS + _MORE_LETTERS)
    followers = letters | set_of(MORE_FOLLOWERS)
    marks = _proven_marks(added, normalizers, stages, letters, followers)
    if " " not in marks:  # the mark that matters most, so fewer letters with it are worth more
        common = set_of(_COMMON_LETTERS)
        marks_for_common = _proven_marks(added, normalizers, stages, common, common)
        if " " in marks_for_common or not marks:
            letters = followers = common
            marks = marks_for_common
    traits = letters * np.uint8(lib.FT_BEFORE_CUT)
    traits[followers] |= lib.FT_AFTER_MARK
    traits[list(map(ord, marks))] |= lib.FT_CUT_MARK
    return traits


def _proven_marks(
    added: Sequence[AddedToken],
    normalizers: Sequence[Normalizer],
    stages: Sequence[Stage],
    letters: CharSet,
    followers: CharSet,
) -> str:
    start_matters = any(normalizer.acts_on_start for normalizer in normalizers)
    raw = _near_cuts((token for token in added if not token.normalized), letters, MARKS)
    marks = [
        mark
        for mark in MARKS
        if not any(_touches(token, letters, mark, followers, start_matters) for token in raw)
    ]

    cut = follow_cut(normalizers, letters, marks)
    all_images = "".join(image for images in cut.marks.values() for image in images)
    normalized = _near_cuts((token for token in added if token.normalized), cut.before, all_images)
    strips = any(token.lstrip or token.rstrip for token in normalized)
    if strips and overlap(cut.before, char_class("regex_space")):
        return ""  # a token could strip whitespace across the cut, which no raw letter is

    def holds_before(image: str) -> bool:
        touched = any(_touches(token, cut.before, image, ANYTHING, False) for token in normalized)
        return not touched and splits_between(stages, cut.before, image)

    return "".join(mark for mark, images in cut.marks.items() if all(map(holds_before, images)))


def _near_cuts(tokens: Iterable[AddedToken], before: CharSet, marks: str) -> list[AddedToken]:
    """Leaves out the many tokens such as <unused12>, which would be cleared again for each mark."""
    marked = set(marks)
    return [
        token
        for token in tokens
        if token.lstrip
        or token.rstrip
        or before[ord(token.sought[-1])]
        or not marked.isdisjoint(token.sought)
    ]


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
