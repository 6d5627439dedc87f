"""What every normalizer gives: steps for the core, and its part of the proof of cuts.

A step has an *entry* for each character, whose bits normalizer.h explains, and a list of strings. What a
character becomes is its *image*.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import CharSet
from vllm_fasttok.core.compile.normalizers import hangul
from vllm_fasttok.core.compile.normalizers.cut import Cut
from vllm_fasttok.core.compile.strings import Spec, Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import CODE_POINTS

Entries = NDArray[np.uint32]


class Normalizer(ABC):
    @property
    def acts_on_start(self) -> bool:
        """Whether it treats the start of a segment otherwise than the middle."""
        return False

    @abstractmethod
    def specs(self) -> list[Spec]:
        """Its ft_step_specs."""

    @abstractmethod
    def follow(self, cut: Cut) -> None:
        """Update the cut to how it stands after this normalizer. Give up each mark beside which the windows
        might differ from the whole text, in a character or an origin, also if the segment ends at the cut."""


def codes_of(codes: Collection[int]) -> NDArray[np.intp]:
    return np.fromiter(codes, np.intp, len(codes))


def step_spec(kind: str, strings: Sequence[str], **fields: Any) -> Spec:
    return {"kind": f"FT_STEP_{kind}", "strings": Strings.of(strings).utf8(), **fields}


def rewriting_spec(kind: str, images: Mapping[int, str], splits_hangul: bool, more: Sequence[str]) -> Spec:
    """A step that gives characters their images. Its strings are the empty one, `more`, and the images."""
    sources, strings = codes_of(images), Strings.of(["", *more, *images.values()])
    if splits_hangul:
        parts = hangul.decompositions()
        sources = np.append(sources, hangul.SYLLABLES)
        offsets = np.append(strings.offsets, strings.offsets[-1] + parts.offsets[1:])
        strings = Strings(np.append(strings.codes, parts.codes), offsets)
    if len(strings.offsets) >> (32 - lib.FT_ENTRY_STRING_SHIFT):
        raise Unsupported("a normalizer with too many rules")
    entries = new_entries()
    entries[sources] = (np.arange(len(sources)) + 1 + len(more)) << lib.FT_ENTRY_STRING_SHIFT
    return {"kind": f"FT_STEP_{kind}", "strings": strings.utf8(), "entries": entries}


def new_entries() -> Entries:
    return np.zeros(CODE_POINTS, np.uint32)


def add_bits(entries: Entries, chosen: CharSet, bits: int) -> None:
    np.bitwise_or(entries, np.uint32(bits), out=entries, where=chosen)


def key_fields(values: Mapping[str, int]) -> Spec:
    """The fields of an ft_step_spec for sequences of two or three characters."""
    keys = sorted(values)
    codes = Strings.of([key.ljust(3, "\0") for key in keys]).codes.astype(np.uint64).reshape(-1, 3)
    packed = codes @ np.array([1 << 42, 1 << 21, 1], np.uint64)
    return {"keys": packed, "values": [values[key] for key in keys], "key_count": len(keys)}
