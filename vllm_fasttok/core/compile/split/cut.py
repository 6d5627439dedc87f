"""The splitter's part of the proof of cuts, which cuts.py sets out.

The splitter takes a window's edges for the edges of a piece. So the whole text must have a piece boundary at
the cut too. Up to the stage that puts one there, the windows have the same pieces as the whole text, except
that the piece which holds the cut is in two halves. A stage keeps that so if none of its matches reaches or
looks across the cut. No rule here asks what comes before the last character on the left, or after the mark.
"""

from collections.abc import Sequence
from itertools import pairwise

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import ANYTHING, NOTHING, CharSet, overlap, set_of
from vllm_fasttok.core.compile.split.stage import Stage

_MATCH_IS_OWN_PIECE = ("FT_ISOLATED", "FT_REMOVED")


def splits_between(stages: Sequence[Stage], before: CharSet, mark: str) -> bool:
    """Whether the stages always split between any character of `before` and the mark."""
    code = ord(mark)
    for stage in stages:
        fields = stage.fields
        if stage.bytewise:
            return False
        if stage.kind == "FT_SPLIT_GRAMMAR":
            return _grammar_splits(stage.classes, before, code)
        if stage.kind == "FT_SPLIT_SEAMS":
            pairs = zip(stage.classes[::2], stage.classes[1::2], strict=True)
            return any(right[code] and not overlap(before, ~left) for left, right in pairs)
        if stage.kind == "FT_SPLIT_PREFIX":
            if code == fields["replaced"]:
                code = fields["prefix"]
            if before[fields["replaced"]]:
                before = before | set_of(chr(fields["prefix"]))
            if fields["prepend"] == "FT_PREPEND_ALWAYS" and code != fields["prefix"]:
                return False  # the right window would get a prefix of its own
            continue
        settled = _choices_split(stage, before, code) if stage.choices else _run_splits(stage, before, code)
        if settled is None:
            return False
        if settled is not NOTHING:
            before = before & ~settled  # the others are left to later stages
            if not before.any():
                return True
    return False


def spans_cut(text: str, before: CharSet, mark: str) -> bool:
    """Whether the text has the mark after a character of `before`."""
    return mark in text[1:] and any(right == mark and before[ord(left)] for left, right in pairwise(text))


def _grammar_splits(classes: Sequence[CharSet], before: CharSet, code: int) -> bool:
    """It does if the left can only end in a word, a number or a Han run, and the mark continues none."""
    letter, number, space, other, *_ = classes
    han = classes[lib.FT_HAN] if len(classes) > lib.FT_HAN else NOTHING
    if letter[code] or han[code] or not (space[code] or other[code]) or code == ord("'"):  # as in a's
        return False
    return not (overlap(before, other) or overlap(before, ~(letter | number | han)))


def _run_splits(stage: Stage, before: CharSet, code: int) -> CharSet | None:
    """The characters after which the stage always splits at the cut, or None if it may match across it."""
    fields, members = stage.fields, stage.classes[0]
    one_character = fields["most"] == 1 and not fields["prefixed"]
    if members[code] and not one_character and any(overlap(each, before) for each in stage.classes):
        return None
    if fields.get("ends_line"):  # $ would match at the left window's end
        return None if overlap(members, before) else NOTHING
    if fields["least"] > 1:
        return NOTHING
    if fields["behavior"] in _MATCH_IS_OWN_PIECE:
        return ANYTHING if members[code] else members  # a match starts at the cut, or one ends there
    match_starts_piece = fields["behavior"] == "FT_MERGED_WITH_NEXT" and not fields.get("invert")
    return ANYTHING if members[code] and match_starts_piece else NOTHING


def _choices_split(stage: Stage, before: CharSet, code: int) -> CharSet | None:
    """As _run_splits."""
    settled = NOTHING
    for choice in stage.choices:
        reaches_cut = overlap(before, choice.union("prefix", "members", "tail", "bridge"))
        # An ending looks at the character after its run.
        if reaches_cut and (choice.union("members", "tail", "bridge")[code] or "ending" in choice.fields):
            return None
        if "start" in choice.fields and choice.union("prefix", "members")[code]:
            return None  # its anchor would match at the right window's start
        if any(spans_cut(literal, before, chr(code)) for literal in choice.literals):
            return None
        if choice.takes_every_member() and stage.fields["behavior"] in _MATCH_IS_OWN_PIECE:
            members = choice.classes["members"]
            settled = ANYTHING if members[code] else settled | members
    return settled
