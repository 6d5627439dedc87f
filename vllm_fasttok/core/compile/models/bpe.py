"""The BPE model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.models.vocabulary import Vocabulary
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec, Strings
from vllm_fasttok.core.errors import Unsupported

NO_ID = 0xFFFFFFFF
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


def compile_bpe(
    model: dict[str, Any], tokens: Spec, encode: Callable[[Strings], Spec], byte_level: bool
) -> Spec:
    """The fields `bpe` and `may_decline` of ft_model_spec. `encode` gives strings as the core's bytes."""
    vocab, merges, unk = model["vocab"], model["merges"], model["unk_token"]
    if model["dropout"]:
        raise Unsupported("BPE dropout")
    if model["continuing_subword_prefix"]:
        raise Unsupported("BPE with a subword prefix")
    suffix = encode(Strings.of([model["end_of_word_suffix"] or ""]))["bytes"]
    if model["end_of_word_suffix"]:
        _check_suffix(model, suffix)
    lacking = _lacking_bytes(vocab) if byte_level else []
    if model["byte_fallback"]:
        _check_fallback(model, lacking, byte_level)

    has_unknowns = bool(suffix or lacking) if byte_level else not covers_every_character(model)
    # The core assumes that a token is always formed in the same way, but unk stands for any character. So an
    # unk that merges counts as missing, which leaves a text with an unknown character to stock.
    unk_merges = unk is not None and has_unknowns and unk in merges.starting_with(unk)
    unk_id = NO_ID if unk_merges else vocab.get(unk, NO_ID)
    falls_back = model["byte_fallback"] and not byte_level
    byte_ids = vocab.ids_of(BYTE_TOKENS)
    spec = {
        "tokens": tokens,
        "merges": encode(merges),
        "byte_level": byte_level,
        "ignore_merges": model["ignore_merges"],
        "byte_fallback": [byte_ids.get(token, NO_ID) for token in BYTE_TOKENS] if falls_back else None,
        "suffix": suffix,
        "suffix_size": len(suffix),
        "has_unk": unk is not None,
        "fuse_unk": model["fuse_unk"],
        "unk": unk_id,
    }
    # Offsets are declined after a character that is dropped, also where a seam splits its word.
    declines = unk_id == NO_ID and (unk is not None or not byte_level)
    return {"bpe": spec, "may_decline": has_unknowns and declines}


def word_ends(strings: Strings, suffix: str) -> NDArray[np.intp]:
    """The indices of the strings that are something and then the suffix."""
    found = strings.with_affix(suffix, at_end=True)
    return found[np.diff(strings.offsets)[found] > len(suffix)]


def _check_suffix(model: dict[str, Any], encoded_suffix: bytes) -> None:
    """A token must end in the suffix only where it ends a word, and never by merging its characters."""
    merges, suffix = model["merges"], model["end_of_word_suffix"]
    parts = word_ends(merges, suffix)
    merges_by_right_part = parts[parts % 2 == 1] // 2
    merges_by_product = word_ends(Strings(merges.codes, merges.offsets[::2]), suffix)
    if not encoded_suffix or not np.array_equal(merges_by_right_part, merges_by_product):
        raise Unsupported("a word suffix that is also spelled out")
    if model["byte_fallback"] or model["ignore_merges"]:
        raise Unsupported("a word suffix with byte fallback or ignore_merges")


def _check_fallback(model: dict[str, Any], lacking: list[str], byte_level: bool) -> None:
    merges, byte_ids = model["merges"], model["vocab"].ids_of(BYTE_TOKENS)
    if any(all(BYTE_TOKENS[byte] in byte_ids for byte in unit.encode()) for unit in lacking):
        raise Unsupported("byte fallback in a byte-level vocabulary that lacks bytes")
    if not byte_level and not {*merges.starting_with("<0x")}.isdisjoint(BYTE_TOKENS):
        raise Unsupported("merges of fallback bytes")


def _lacking_bytes(vocab: Vocabulary) -> list[str]:
    """The characters of the byte alphabet that a text may need and the vocabulary lacks."""
    units = {chr(BYTE_ALPHABET[byte]) for byte in {*range(256)} - _NEVER_IN_UTF8}
    return [*units - vocab.ids_of(units).keys()]


def covers_every_character(model: dict[str, Any]) -> bool:
    """Whether byte fallback leaves no character unknown."""
    vocab = model["vocab"].ids_of([*BYTE_TOKENS, *map(chr, range(128))])
    missing = {byte for byte, token in enumerate(BYTE_TOKENS) if token not in vocab} - _NEVER_IN_UTF8
    return model["byte_fallback"] and all(byte < 128 and chr(byte) in vocab for byte in missing)
