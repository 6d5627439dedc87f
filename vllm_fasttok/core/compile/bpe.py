"""The BPE model, and the cuts that its merges allow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.char_classes import ANYTHING, CharSet, set_of
from vllm_fasttok.core.compile.stages import Stage
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec, Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

NO_ID = 0xFFFFFFFF
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


def compile_bpe(
    model: dict[str, Any], tokens: Spec, spell: Callable[[Strings], Spec], byte_level: bool
) -> Spec:
    """The fields `bpe` and `may_decline` of ft_model_spec. `spell` gives strings as the core sees them."""
    vocab, merges, unk = model["vocab"], model["merges"], model["unk_token"]
    if model["dropout"]:
        raise Unsupported("BPE dropout")
    if model["continuing_subword_prefix"]:
        raise Unsupported("BPE with a subword prefix")
    suffix = spell(Strings.of([model["end_of_word_suffix"] or ""]))["bytes"]
    if model["end_of_word_suffix"]:
        _check_suffix(model, suffix)
    lacking = _lacking_bytes(vocab) if byte_level else []
    if model["byte_fallback"]:
        _check_fallback(model, lacking, byte_level)

    has_unknowns = bool(suffix or lacking) if byte_level else not _spells_every_character(model)
    # The core gives each token one history. So an unk that merges counts as missing, which leaves a text with
    # an unknown character to stock.
    unk_id = (
        NO_ID if unk is None or (has_unknowns and unk in merges.starting_with(unk)) else vocab.get(unk, NO_ID)
    )
    falls_back = model["byte_fallback"] and not byte_level
    spec = {
        "tokens": tokens,
        "merges": spell(merges),
        "byte_level": byte_level,
        "ignore_merges": model["ignore_merges"],
        "byte_fallback": [vocab.get(token, NO_ID) for token in BYTE_TOKENS] if falls_back else None,
        "suffix": suffix,
        "suffix_size": len(suffix),
        "has_unk": unk is not None,
        "fuse_unk": model["fuse_unk"],
        "unk": unk_id,
    }
    # Offsets are declined after a character that is dropped, also in a part of its word that seams cut off.
    declines = unk_id == NO_ID and (unk is not None or not byte_level)
    return {"bpe": spec, "may_decline": has_unknowns and declines}


def word_ends(strings: Strings, suffix: str) -> NDArray[np.intp]:
    """The indices of the strings that are something and then the suffix."""
    found = strings.with_affix(suffix, at_end=True)
    return found[np.diff(strings.offsets)[found] > len(suffix)]


def _check_suffix(model: dict[str, Any], spelled: bytes) -> None:
    """A token must end in the suffix only where it ends a word, and never by spelling it out."""
    merges, suffix = model["merges"], model["end_of_word_suffix"]
    parts, products = word_ends(merges, suffix), word_ends(Strings(merges.codes, merges.offsets[::2]), suffix)
    if not spelled or not np.array_equal(parts[parts % 2 == 1] // 2, products):
        raise Unsupported("a word suffix that is also spelled out")
    if model["byte_fallback"] or model["ignore_merges"]:
        raise Unsupported("a word suffix with byte fallback or ignore_merges")


def _check_fallback(model: dict[str, Any], lacking: list[str], byte_level: bool) -> None:
    merges = model["merges"]
    if any(all(BYTE_TOKENS[byte] in model["vocab"] for byte in unit.encode()) for unit in lacking):
        raise Unsupported("byte fallback in a byte-level vocabulary that lacks bytes")
    if not byte_level and not {*merges.starting_with("<0x")}.isdisjoint(BYTE_TOKENS):
        raise Unsupported("merges of fallback bytes")


def _lacking_bytes(vocab: dict[str, int]) -> list[str]:
    units = (chr(BYTE_ALPHABET[byte]) for byte in {*range(256)} - _NEVER_IN_UTF8)
    return [unit for unit in units if unit not in vocab]


def _spells_every_character(model: dict[str, Any]) -> bool:
    vocab = model["vocab"]
    missing = {byte for byte, token in enumerate(BYTE_TOKENS) if token not in vocab} - _NEVER_IN_UTF8
    return model["byte_fallback"] and all(byte < 128 and chr(byte) in vocab for byte in missing)


def seams(model: dict[str, Any], tokens: Strings, space: str) -> list[Stage]:
    """For BPE over characters: a stage that cuts between characters that no merge joins.

    No token spans such a place, so each side merges as if alone, and the pieces recur as words do. The stage
    has four pairs of classes; each takes one broad class and all that never joins it.
    """
    if model["ignore_merges"] or model["end_of_word_suffix"]:  # these treat a piece as a whole
        return []
    merges = model["merges"]
    junctions = merges.offsets[1::2]
    junctions = junctions[(junctions > merges.offsets[:-1:2]) & (junctions < merges.offsets[2::2])]
    lefts, rights = merges.codes[junctions - 1], merges.codes[junctions]

    def all_but(codes: Any) -> CharSet:
        members = ANYTHING.copy()
        members[codes] = False
        return members

    blank, letter = set_of(space), char_class("L") | char_class("M")
    planes = [
        *(all_but(lefts[blank[rights]]), blank),
        *(all_but(lefts[letter[rights]]), letter),
        *(letter | all_but(lefts), all_but(rights[letter[lefts]])),
        *(ANYTHING, all_but(rights)),
    ]
    # An unknown character fuses with others, or lets its neighbours meet.
    if not _spells_every_character(model):
        known = ~all_but(tokens.codes[tokens.offsets[:-1][np.diff(tokens.offsets) == 1]])
        planes = [np.logical_and(plane, known) for plane in planes]
    return [Stage("FT_SPLIT_SEAMS", {}, planes)]
