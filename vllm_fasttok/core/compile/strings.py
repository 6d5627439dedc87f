"""Many strings as one array, so that a vocabulary is converted without a Python step for each token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Spec = dict[str, Any]
"""A C struct, by the names of its fields."""


def _byte_alphabet() -> NDArray[np.uint32]:
    codes = np.arange(256, dtype=np.uint32)
    hidden = (codes <= 0x20) | ((codes >= 0x7F) & (codes <= 0xA0)) | (codes == 0xAD)
    codes[hidden] = 256 + np.arange(hidden.sum())
    return codes


BYTE_ALPHABET = _byte_alphabet()
"""The character that stands for each byte in a byte-level vocabulary."""


def _offsets(lengths: NDArray[Any]) -> NDArray[np.uint32]:
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _spec(data: bytes, offsets: NDArray[np.uint32]) -> Spec:
    return {"bytes": data, "size": len(data), "offsets": offsets, "count": len(offsets) - 1}


def pack_bytes(strings: Sequence[bytes]) -> Spec:
    """An ft_strings."""
    return _spec(b"".join(strings), _offsets(np.fromiter(map(len, strings), np.uint32, len(strings))))


@dataclass(frozen=True)
class Strings:
    """String i is codes[offsets[i] : offsets[i + 1]]."""

    codes: NDArray[np.uint32]
    offsets: NDArray[np.uint32]

    @classmethod
    def of(cls, strings: Sequence[str]) -> Strings:
        codes = np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32)
        return cls(codes, _offsets(np.fromiter(map(len, strings), np.uint32, len(strings))))

    def with_affix(self, affix: str, *, at_end: bool) -> NDArray[np.intp]:
        """The indices of the strings that start or end with the affix."""
        found = np.flatnonzero(np.diff(self.offsets) >= len(affix))
        for place, character in enumerate(affix):
            starts = self.offsets[found + 1] - len(affix) if at_end else self.offsets[found]
            found = found[self.codes[starts + place] == ord(character)]
        return found

    def starting_with(self, prefix: str) -> list[str]:
        found = self.with_affix(prefix, at_end=False)
        return [
            self.codes[self.offsets[i] : self.offsets[i + 1]].tobytes().decode("utf-32-le") for i in found
        ]

    def swap(self, first: str, second: str) -> Strings:
        """The strings with two characters exchanged."""
        codes = self.codes.copy()
        codes[self.codes == ord(first)] = ord(second)
        codes[self.codes == ord(second)] = ord(first)
        return Strings(codes, self.offsets)

    def utf8(self) -> Spec:
        """An ft_strings of the strings' UTF-8."""
        data = self.codes.tobytes().decode("utf-32-le").encode()
        # Where each character starts. As signed bytes, those that continue one are below -0x40.
        starts = np.flatnonzero(np.frombuffer(data + b"\0", np.int8) >= -0x40)
        return _spec(data, starts[self.offsets].astype(np.uint32))

    def byte_level(self) -> Spec:
        """An ft_strings of the bytes that the strings stand for in the byte alphabet. Those with a character
        outside that alphabet come out empty."""
        table = np.full(BYTE_ALPHABET.max() + 2, -1, np.int16)
        table[BYTE_ALPHABET] = np.arange(256)
        values = table.take(self.codes, mode="clip")
        lengths = np.diff(self.offsets)
        foreign = np.searchsorted(self.offsets, np.flatnonzero(values < 0), side="right") - 1
        if len(foreign):
            kept = np.ones(len(lengths), bool)
            kept[foreign] = False
            values = values[np.repeat(kept, lengths)]
            lengths = lengths * kept
        return _spec(values.astype(np.uint8).tobytes(), _offsets(lengths))
