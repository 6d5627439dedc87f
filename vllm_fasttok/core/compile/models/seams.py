"""Splits a text into words for a BPE over characters, which often has no pre-tokenizer to do so.

A *seam* is a place between two characters that no merge joins. No token spans one, so each side merges as if
it were alone. The pieces between seams recur as words do, which lets the word cache work.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.char_sets import ANYTHING, CharSet, set_of
from vllm_fasttok.core.compile.models.bpe import covers_every_character
from vllm_fasttok.core.compile.split.stage import Stage
from vllm_fasttok.core.compile.strings import Strings
from vllm_fasttok.core.unicode import char_class


def seam_stages(model: dict[str, Any], tokens: Strings, space: str) -> list[Stage]:
    """A stage that splits at seams, or none. `space` is what a space is by the time it reaches the model.

    The stage has four pairs of classes, and splits between a character of a pair's first class and one of its
    second. Each pair is one broad class, and all the characters that no merge joins to it.
    """
    if model["ignore_merges"] or model["end_of_word_suffix"]:  # these treat a piece as a whole
        return []
    lefts, rights = _joined_characters(model["merges"])
    blank = set_of(space)
    letter = char_class("L") | char_class("M")
    pairs = [
        (_all_but(lefts[blank[rights]]), blank),
        (_all_but(lefts[letter[rights]]), letter),
        (letter | _all_but(lefts), _all_but(rights[letter[lefts]])),
        (ANYTHING, _all_but(rights)),
    ]
    classes = [members for pair in pairs for members in pair]
    # An unknown character fuses with others, or is dropped and lets its neighbours meet.
    if not covers_every_character(model):
        one_character = np.diff(tokens.offsets) == 1
        known = ~_all_but(tokens.codes[tokens.offsets[:-1][one_character]])
        classes = [members & known for members in classes]
    return [Stage("FT_SPLIT_SEAMS", {}, classes)]


def _joined_characters(merges: Strings) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """For each merge, the last character of its left part and the first of its right."""
    starts, middles, ends = merges.offsets[:-1:2], merges.offsets[1::2], merges.offsets[2::2]
    middles = middles[(starts < middles) & (middles < ends)]
    return merges.codes[middles - 1], merges.codes[middles]


def _all_but(codes: NDArray[np.uint32]) -> CharSet:
    members = ANYTHING.copy()
    members[codes] = False
    return members
