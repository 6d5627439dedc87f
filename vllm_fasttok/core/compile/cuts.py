"""Proves where a text may be cut so that both sides encode as they do together.

A candidate is the place between a plain letter or digit and a mark that has a follower after it. The proof
follows it through the pipeline: no added token may touch it, the normalizers must treat the sides apart, and
some stage must put a wall there, with no earlier stage matching across it. Later stages never look across a
wall. Which stage puts it may depend on the letter before the cut, but not on the follower.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.char_classes import ANYTHING, NOTHING, CharSet, overlap, set_of
from vllm_fasttok.core.compile.normalizers import keeps_cut
from vllm_fasttok.core.compile.stages import Stage


def _spell(*ranges: str) -> str:
    return "".join(chr(code) for low, high in map(tuple, ranges) for code in range(ord(low), ord(high) + 1))


MARKS = ' ,./_"，。、'
_COMMON_LETTERS = _spell("AZ", "az", "ая", "一龥", "가힣")
# Digits, and letters of the Greek, Hebrew, Arabic, Devanagari and Thai scripts and of the two kana.
_MORE_LETTERS = _spell("09", "\u03b1\u03c9", "\u05d0\u05ea", "\u0627\u063a", "\u0641\u064a", "\u0915\u0939")
_MORE_LETTERS += _spell("\u0e01\u0e2e", "\u3041\u3093", "\u30a1\u30f3")
MORE_FOLLOWERS = ":,"  # these give minified JSON its cuts
_WALLS_BOTH_ENDS = ("FT_ISOLATED", "FT_REMOVED")


def cut_traits(
    added: Sequence[AddedToken],
    normalizers: list[dict[str, Any]],
    normalize: Callable[[str], str],
    stages: Sequence[Stage],
) -> NDArray[np.uint8]:
    """The flags for cuts of ft_model_spec.traits."""
    prove = partial(_proven_marks, added, normalizers, normalize, stages)
    letters = _COMMON_LETTERS + _MORE_LETTERS
    followers = letters + MORE_FOLLOWERS
    marks = prove(letters, followers)
    if " " not in marks:  # the mark that matters most, so fewer letters with it are worth more
        narrow = prove(_COMMON_LETTERS, _COMMON_LETTERS)
        if " " in narrow or not marks:
            letters, followers, marks = _COMMON_LETTERS, _COMMON_LETTERS, narrow
    traits = set_of(letters) * np.uint8(lib.FT_BEFORE_CUT)
    traits[set_of(followers)] |= lib.FT_AFTER_MARK
    traits[list(map(ord, marks))] |= lib.FT_CUT_MARK
    return traits


def _proven_marks(
    added: Sequence[AddedToken],
    normalizers: list[dict[str, Any]],
    normalize: Callable[[str], str],
    stages: Sequence[Stage],
    plain: str,
    followers: str,
) -> str:
    framed = normalize("a")
    if not framed:
        return ""
    acts_on_edges = any(
        step["type"] in ("Prepend", "Strip") or "Regex" in step.get("pattern", "") for step in normalizers
    )
    raw_letters, raw_followers = set_of(plain), set_of(followers)
    raw = _suspects((token for token in added if not token.normalized), raw_letters, MARKS)

    @cache
    def letters() -> CharSet:
        return set_of(normalize(f"a{plain}")[len(framed) - 1 :])

    def cuts_later(letters: CharSet, seen: str) -> bool:
        normalized = _suspects((token for token in added if token.normalized), letters, seen)
        # A normalizer may join the follower with what comes after it.
        touched = any(_touches(token, letters, seen, ANYTHING, False) for token in normalized)
        return not touched and _stages_cut(stages, letters, seen)

    marks = ""
    for mark in MARKS:
        seen = normalize(f"a{mark}a")[len(framed) : -1]
        touched = any(_touches(token, raw_letters, mark, raw_followers, acts_on_edges) for token in raw)
        if len(seen) == 1 and not touched:
            # Normalizing all the letters is slow, and many pipelines cut whatever they become.
            marks += mark * (
                (bool(normalizers) and cuts_later(ANYTHING, seen)) or cuts_later(letters(), seen)
            )
    if marks and not keeps_cut(normalizers, plain, marks, followers):
        marks = "".join(mark for mark in marks if keeps_cut(normalizers, plain, mark, followers))
    return marks


def _suspects(tokens: Iterable[AddedToken], letters: CharSet, marks: str) -> list[AddedToken]:
    """Leaves out the many tokens such as <unused12>, which _touches clears for each mark."""
    marked = set(marks)
    return [
        token
        for token in tokens
        if token.lstrip
        or token.rstrip
        or letters[ord(token.sought[-1])]
        or not marked.isdisjoint(token.sought)
    ]


def _touches(token: AddedToken, letters: CharSet, mark: str, followers: CharSet, acts_on_edges: bool) -> bool:
    """Whether the token could span the cut, look across it, or make a true segment edge of it."""
    text = token.sought
    ends_at_cut = letters[ord(text[-1])]
    starts_at_cut = text[0] == mark and (len(text) == 1 or followers[ord(text[1])])
    strips_across = (token.lstrip or token.rstrip) and letters[ord(" ")]
    return bool(
        _spans(text, letters, mark)
        or strips_across
        or (ends_at_cut and (acts_on_edges or token.rstrip or token.single_word))
        or (starts_at_cut and (acts_on_edges or token.single_word))
        or (token.lstrip and acts_on_edges and followers[ord(text[0])])
    )


def _stages_cut(stages: Sequence[Stage], letters: CharSet, mark: str) -> bool:
    code = ord(mark)
    for stage in stages:
        fields, planes = stage.fields, stage.planes
        if stage.bytewise:
            return False
        if stage.kind == "FT_SPLIT_GRAMMAR":
            return _grammar_cuts(planes, letters, code)
        if stage.kind == "FT_SPLIT_SEAMS":
            return any(
                right[code] and not overlap(letters, ~left)
                for left, right in zip(planes[::2], planes[1::2], strict=True)
            )
        if stage.kind == "FT_SPLIT_PREFIX":
            code = fields["prefix"] if code == fields["replaced"] else code
            if letters[fields["replaced"]]:
                letters = letters | set_of(chr(fields["prefix"]))
            if fields["prepend"] == "FT_PREPEND_ALWAYS" and code != fields["prefix"]:
                return False
        elif (walled := (_choices_cut if stage.choices else _run_cuts)(stage, letters, code)) is None:
            return False
        elif walled is not NOTHING and not (letters := letters & ~walled).any():
            return True
    return False


def _grammar_cuts(planes: Sequence[CharSet], letters: CharSet, code: int) -> bool:
    """The letters can only be in words, numbers or Han runs, and the mark in none of them."""
    letter, number, space, other, *_ = planes
    han = planes[7] if len(planes) == 8 else NOTHING
    if letter[code] or han[code] or not (space[code] or other[code]) or code == ord("'"):  # as in a's
        return False
    return not (overlap(letters, other) or overlap(letters, ~(letter | number | han)))


def _run_cuts(stage: Stage, letters: CharSet, code: int) -> CharSet | None:
    """The characters after which the stage puts a wall at the cut, or None if it may match across it."""
    fields, members = stage.fields, stage.planes[0]
    single = fields["most"] == 1 and not fields["prefixed"]
    if members[code] and not single and any(overlap(plane, letters) for plane in stage.planes):
        return None
    if fields.get("ends_line"):
        return None if overlap(members, letters) else NOTHING
    if fields["least"] > 1:
        return NOTHING
    if fields["behavior"] in _WALLS_BOTH_ENDS:
        return ANYTHING if members[code] else members
    starts_piece = fields["behavior"] == "FT_MERGED_WITH_NEXT" and not fields.get("invert")
    return ANYTHING if members[code] and starts_piece else NOTHING


def _choices_cut(stage: Stage, letters: CharSet, code: int) -> CharSet | None:
    """As _run_cuts. An ending looks along its run and at one more character, so no run may reach the cut."""
    walled = NOTHING
    for choice in stage.choices:
        has_letters = overlap(letters, choice.union("prefix", "members", "tail", "bridge"))
        if has_letters and (choice.union("members", "tail", "bridge")[code] or "ending" in choice.fields):
            return None
        if "start" in choice.fields and choice.union("prefix", "members")[code]:
            return None
        if any(_spans(literal, letters, chr(code)) for literal in choice.literals):
            return None
        if choice.takes_every_member() and stage.fields["behavior"] in _WALLS_BOTH_ENDS:
            members = choice.classes["members"]  # a match starts at the cut, or one ends there
            walled = ANYTHING if members[code] else walled | members
    return walled


def _spans(text: str, letters: CharSet, mark: str) -> bool:
    """Whether the text has the mark after a letter."""
    return mark in text[1:] and any(b == mark and letters[ord(a)] for a, b in pairwise(text))
