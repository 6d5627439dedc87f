"""The BPE model, and the cuts that its merges allow."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.char_classes import CharSet, set_of
from vllm_fasttok.core.compile.stages import Stage
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec, Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

NO_ID = 0xFFFFFFFF
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


def read_merges(model: dict[str, Any], byte_level: bool) -> Strings:
    """The merges' left and right parts in turn. Refuses what the core cannot do."""
    if model["dropout"]:
        raise Unsupported("BPE dropout")
    if model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        raise Unsupported("BPE with a subword prefix or a word suffix")
    parts = list(chain.from_iterable(model["merges"]))
    if _lacks_units(model, byte_level):
        if byte_level and model["byte_fallback"]:
            raise Unsupported("byte fallback in a byte-level vocabulary that lacks bytes")
        # Such a token could come about in two ways, and the core gives each token one history.
        stand_ins = {model["unk_token"], *(BYTE_TOKENS if model["byte_fallback"] else ())} - {None}
        if stand_ins and not stand_ins.isdisjoint(parts):
            raise Unsupported("merges of unk or of fallback bytes")
    return Strings.of(parts)


def compile_bpe(model: dict[str, Any], tokens: Spec, merges: Spec, byte_level: bool) -> Spec:
    vocab = model["vocab"]
    falls_back = model["byte_fallback"] and not byte_level
    return {
        "tokens": tokens,
        "merges": merges,
        "byte_level": byte_level,
        "ignore_merges": model["ignore_merges"],
        "byte_fallback": [vocab.get(token, NO_ID) for token in BYTE_TOKENS] if falls_back else None,
        "has_unk": model["unk_token"] is not None,
        "fuse_unk": model["fuse_unk"],
        "unk": vocab.get(model["unk_token"], NO_ID),
    }


def bpe_may_decline(model: dict[str, Any], byte_level: bool) -> bool:
    lacks_unk = model["unk_token"] is not None and model["unk_token"] not in model["vocab"]
    return lacks_unk and _lacks_units(model, byte_level)


def _lacks_units(model: dict[str, Any], byte_level: bool) -> bool:
    return not byte_level or any(
        chr(BYTE_ALPHABET[byte]) not in model["vocab"] for byte in {*range(256)} - _NEVER_IN_UTF8
    )


def _spells_every_character(model: dict[str, Any]) -> bool:
    vocab = model["vocab"]
    missing = {byte for byte, token in enumerate(BYTE_TOKENS) if token not in vocab} - _NEVER_IN_UTF8
    return model["byte_fallback"] and all(byte < 128 and chr(byte) in vocab for byte in missing)


def seams(model: dict[str, Any], tokens: Sequence[str], merges: Strings, space: str) -> list[Stage]:
    """For BPE over characters: a stage that cuts between characters that no merge joins.

    No token spans such a place, so each side merges as if alone, and the pieces recur as words do. The stage
    has four pairs of classes; each takes one broad class and all that never joins it.
    """
    if model["ignore_merges"]:  # looks the whole piece up first
        return []
    junctions = merges.offsets[1::2]
    junctions = junctions[(junctions > merges.offsets[:-1:2]) & (junctions < merges.offsets[2::2])]
    lefts, rights = merges.codes[junctions - 1], merges.codes[junctions]

    def all_but(codes: Any) -> CharSet:
        members = ~set_of("")
        members[codes] = False
        return members

    blank, letter, anything = set_of(space), char_class("L") | char_class("M"), all_but([])
    planes = [
        *(all_but(lefts[blank[rights]]), blank),
        *(all_but(lefts[letter[rights]]), letter),
        *(letter, all_but(rights[letter[lefts]])),
        *(anything, all_but(rights)),
    ]
    if not _spells_every_character(
        model
    ):  # an unknown character fuses with others, or lets its neighbours meet
        known = set_of("".join(token for token in tokens if len(token) == 1))
        planes = [np.logical_and(plane, known) for plane in planes]
    return [Stage("FT_SPLIT_SEAMS", {}, planes)]
