"""Proves where a text may be cut so that both sides encode as they do together.

A candidate is the place before a mark that has a plain letter on each side. The proof follows it through the
pipeline: no added token may touch it, the normalizers must treat the sides apart, and some stage must put a
wall there, with no earlier stage matching across it. Later stages never look across a wall.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.char_classes import CharSet, set_of
from vllm_fasttok.core.compile.normalizers import keeps_cut
from vllm_fasttok.core.compile.stages import Stage

MARKS = " ,，。"
_RANGES = ["AZ", "az", "ая", "一龥", "가힣"]
PLAIN_LETTERS = "".join(chr(code) for low, high in _RANGES for code in range(ord(low), ord(high) + 1))


def cut_traits(
    added: Sequence[AddedToken],
    normalizers: list[dict[str, Any]],
    normalize: Callable[[str], str],
    stages: Sequence[Stage],
) -> NDArray[np.uint8]:
    """The flags FT_PLAIN_LETTER and FT_CUT_MARK of ft_model_spec.traits."""
    raw_letters = set_of(PLAIN_LETTERS)
    traits = raw_letters * np.uint8(lib.FT_PLAIN_LETTER)
    framed = normalize("a")
    if not framed:
        return traits
    letters = set_of(normalize(f"a{PLAIN_LETTERS}")[len(framed) - 1 :])
    acts_on_edges = any(
        step["type"] in ("Prepend", "Strip") or "Regex" in step.get("pattern", "") for step in normalizers
    )
    for mark in MARKS:
        seen = normalize(f"a{mark}a")[len(framed) : -1]
        if (
            len(seen) == 1
            and keeps_cut(normalizers, PLAIN_LETTERS, mark, PLAIN_LETTERS)
            and not any(_touches(t, raw_letters, mark, acts_on_edges) for t in added if not t.normalized)
            and not any(_touches(t, letters, seen, False) for t in added if t.normalized)
            and _stages_cut(stages, letters, seen)
        ):
            traits[ord(mark)] |= lib.FT_CUT_MARK
    return traits


def _touches(token: AddedToken, letters: CharSet, mark: str, acts_on_edges: bool) -> bool:
    """Whether the token could span the cut, look across it, or make a true segment edge of it."""
    text = token.pattern
    spans = any(part and letters[ord(part[-1])] for part in text.split(mark)[:-1])
    spans |= bool(letters[ord(mark)]) and mark in text[1:]
    ends_at_cut = letters[ord(text[-1])]
    starts_at_cut = text[0] == mark and (len(text) == 1 or letters[ord(text[1])])
    strips_across = (token.lstrip or token.rstrip) and letters[ord(" ")]
    return bool(
        spans
        or strips_across
        or (ends_at_cut and (acts_on_edges or token.rstrip))
        or (starts_at_cut and (acts_on_edges or token.single_word))
        or (token.lstrip and acts_on_edges and letters[ord(text[0])])
    )


def _stages_cut(stages: Sequence[Stage], letters: CharSet, mark: str) -> bool:
    code = ord(mark)
    for stage in stages:
        fields, planes = stage.fields, stage.planes
        if stage.bytewise:
            return False
        if stage.kind == "FT_SPLIT_GRAMMAR":
            letter, _, space, other, *_ = planes
            word = (letter & ~other) | (planes[7] & ~other & ~planes[1] if len(planes) == 8 else False)
            return bool(
                word[letters].all()
                and (space[code] or other[code])
                and not letter[code]
                and not any(p[code] for p in planes[7:])
            )
        if stage.kind == "FT_SPLIT_SEAMS":
            return any(
                left[letters].all() and right[code]
                for left, right in zip(planes[::2], planes[1::2], strict=True)
            )
        if stage.kind == "FT_SPLIT_PREFIX":
            code = fields["prefix"] if code == fields["replaced"] else code
            if letters[fields["replaced"]]:
                letters = letters | set_of(chr(fields["prefix"]))
            if fields["prepend"] == "FT_PREPEND_ALWAYS" and code != fields["prefix"]:
                return False
        elif stage.kind == "FT_SPLIT_LITERAL":
            if chr(code) in fields["literal"][1:]:
                return False
        elif (verdict := _run_cuts(stage, letters, code)) is not None:
            return verdict
    return False


def _run_cuts(stage: Stage, letters: CharSet, code: int) -> bool | None:
    """True if the stage puts a wall at the cut, False if it may match across it, and None if neither."""
    fields, members = stage.fields, stage.planes[0]
    single = fields["most"] == 1 and not fields["prefixed"]
    if members[code] and not single and any(plane[letters].any() for plane in stage.planes):
        return False
    if fields.get("ends_line") and members[letters].any():
        return False
    always_matches = members[code] and fields["least"] == 1 and not fields.get("ends_line")
    starts_piece = fields["behavior"] in ("FT_ISOLATED", "FT_REMOVED") or (
        fields["behavior"] == "FT_MERGED_WITH_NEXT" and not fields.get("invert")
    )
    return True if always_matches and starts_piece else None
