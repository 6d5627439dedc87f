"""What every normalizer gives: steps for the core, and its part of the proof about cuts."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_classes import CharSet, overlap
from vllm_fasttok.core.compile.normalizers import hangul
from vllm_fasttok.core.compile.strings import Spec, Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import CODE_POINTS

Entries = NDArray[np.uint32]


def codes_of(codes: Collection[int]) -> NDArray[np.intp]:
    return codes if isinstance(codes, np.ndarray) else np.fromiter(codes, np.intp, len(codes))


def step_spec(kind: str, strings: Sequence[str], **fields: Any) -> Spec:
    return {"kind": f"FT_STEP_{kind}", "strings": Strings.of(strings).utf8(), **fields}


def rewriting_spec(kind: str, images: Mapping[int, str], splits_hangul: bool, more: Sequence[str]) -> Spec:
    """A step whose entries give these characters their strings. `more` are the strings from 1 on."""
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


@dataclass
class Cut:
    """What may stand around a cut after the stages so far. The sets only grow, and may hold too much.

    The left window ends in the image of a letter. The right one starts with the mark's, and then a letter's.
    """

    kept: CharSet  # a letter's image always has one of these, so no stage sees past it
    letters: CharSet  # all that a letter's image may have
    mark: CharSet  # all that the mark's image may have, and so what the right window may start with

    def rewrite(self, sources: Collection[int], images: Sequence[str]) -> None:
        """Each source, or a sequence that starts with it, may become its image."""
        old, new = codes_of(sources), Strings.of(images)
        lengths = np.diff(new.offsets)
        self.kept[new.codes[new.offsets[:-1][self.kept[old] & (lengths > 0)]]] = True
        for chosen in self.letters, self.mark:
            chosen[new.codes[np.repeat(chosen[old], lengths)]] = True

    def remove(self, removed: CharSet) -> None:
        if overlap(self.mark, removed):
            self.mark |= self.letters


class Stage(ABC):
    @abstractmethod
    def specs(self) -> list[Spec]:
        """Its ft_step_specs."""

    @abstractmethod
    def keeps(self, cut: Cut) -> bool:
        """Whether it acts on each side without regard to the other, and leaves a `kept` character there."""

    @abstractmethod
    def carry(self, cut: Cut) -> None:
        """Add what it may put around a cut that it keeps."""
