"""Many strings as one array, so that a vocabulary is converted without a Python step for each token."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import ffi, lib

Spec = dict[str, Any]
"""A C struct, by the names of its fields."""


def _byte_alphabet() -> NDArray[np.uint32]:
    codes = np.arange(256, dtype=np.uint32)
    hidden = (codes <= 0x20) | ((codes >= 0x7F) & (codes <= 0xA0)) | (codes == 0xAD)
    codes[hidden] = 256 + np.arange(hidden.sum())
    return codes


BYTE_ALPHABET = _byte_alphabet()
"""The character that stands for each byte in a byte-level vocabulary."""

_BYTE_OF_CHARACTER = np.full(BYTE_ALPHABET.max() + 1, -1, np.int16)
_BYTE_OF_CHARACTER[BYTE_ALPHABET] = np.arange(256)


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.uint32]:
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def strings_spec(data: bytes, offsets: NDArray[np.uint32]) -> Spec:
    """An ft_strings."""
    return {"bytes": data, "size": len(data), "offsets": offsets, "count": len(offsets) - 1}


def pack_bytes(strings: Sequence[bytes]) -> Spec:
    """An ft_strings."""
    return strings_spec(
        b"".join(strings), offsets_of(np.fromiter(map(len, strings), np.uint32, len(strings)))
    )


def find_among(strings: Spec, wanted: Collection[bytes]) -> dict[int, bytes]:
    """Those of an ft_strings that are wanted, by index. Only a few must be compared in Python."""
    data, offsets, sought = strings["bytes"], strings["offsets"], set(wanted)
    units, starts, ends = np.frombuffer(data, np.uint8), offsets[:-1], offsets[1:]
    found = np.flatnonzero(_is_one_of(ends - starts, {len(each) for each in sought}))
    if b"" not in sought:
        found = found[_is_one_of(units[starts[found]], {each[0] for each in sought})]
        found = found[_is_one_of(units[ends[found] - 1], {each[-1] for each in sought})]
    spans = zip(found.tolist(), starts[found].tolist(), ends[found].tolist(), strict=True)
    return {index: string for index, start, end in spans if (string := data[start:end]) in sought}


def _is_one_of(numbers: NDArray[Any], members: set[int]) -> NDArray[np.bool_]:
    table = np.zeros(max(members, default=0) + 2, bool)
    table[[*members]] = True
    return table.take(numbers, mode="clip")


@dataclass(frozen=True)
class Strings:
    """String i is codes[offsets[i] : offsets[i + 1]]."""

    codes: NDArray[np.uint32]
    offsets: NDArray[np.uint32]

    @classmethod
    def of(cls, strings: Sequence[str]) -> Strings:
        codes = np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32)
        return cls(codes, offsets_of(np.fromiter(map(len, strings), np.uint32, len(strings))))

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

    def pick(self, indices: NDArray[np.intp]) -> Strings:
        """The strings at these indices, with an empty one for -1."""
        lengths = np.append(np.diff(self.offsets), np.uint32(0))[indices]
        offsets = offsets_of(lengths)
        moves = self.offsets[indices].astype(np.intp) - offsets[:-1]
        return Strings(self.codes[np.repeat(moves, lengths) + np.arange(offsets[-1])], offsets)

    def utf8(self, exchanged: str = "  ") -> Spec:
        """An ft_strings of the strings' UTF-8, in which each of two characters has become the other."""
        return self._spell({"exchanged": [*map(ord, exchanged)]})

    def byte_level(self) -> Spec:
        """An ft_strings of the bytes that the strings stand for in the byte alphabet. Those with a character
        outside that alphabet come out empty."""
        alphabet = ffi.from_buffer("int16_t[]", _BYTE_OF_CHARACTER)
        return self._spell({"alphabet": alphabet, "alphabet_size": len(alphabet)})

    def _spell(self, spelling: Spec) -> Spec:
        data, offsets = np.empty(4 * len(self.codes), np.uint8), np.empty(len(self.offsets), np.uint32)
        lib.ft_spell(
            ffi.new("ft_spelling *", spelling),
            ffi.from_buffer("uint32_t[]", np.ascontiguousarray(self.codes, np.uint32)),
            ffi.from_buffer("uint32_t[]", np.ascontiguousarray(self.offsets, np.uint32)),
            len(offsets) - 1,
            ffi.from_buffer("uint8_t[]", data),
            ffi.from_buffer("uint32_t[]", offsets),
        )
        return strings_spec(data[: offsets[-1]].tobytes(), offsets)
