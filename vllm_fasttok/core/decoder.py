"""Ids to text, on the C core."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core import _glue
from vllm_fasttok.core.binding import address, build, lib
from vllm_fasttok.core.compile.decoders import compile_decoder, ends_by_last_tokens
from vllm_fasttok.core.compile.strings import Spec, Strings, pack_bytes
from vllm_fasttok.core.stream import DecodeStream, Endings

_FALLBACK_BYTE = re.compile(r"<0x([+0-9a-fA-F][0-9a-fA-F])>")


class Decoder:
    """Immutable, and usable from any thread. A call on which stock would panic raises Declined."""

    decode: Callable[[Any, bool], str]
    """decode(ids, skip_special_tokens, /): the C method itself, so that a call costs no Python frame."""

    def __init__(
        self, tokens: Sequence[str | None], special_ids: Iterable[int], decoder_json: dict[str, Any] | None
    ) -> None:
        """tokens[id] is what stock looks up for the id, or None. special_ids are the ids that stock skips."""
        steps = compile_decoder(decoder_json)
        filled, flags = _fill_holes(tokens, "", special_ids)
        strings = Strings.of(filled)
        self._load(strings.utf8(), flags, steps)
        if self.endings and any(step["action"] == "FT_DECODE_BYTE_FALLBACK" for step in steps):
            for id_ in strings.with_affix("<0x", at_end=False).tolist():
                if byte := _FALLBACK_BYTE.fullmatch(filled[id_]):
                    self.endings.fallback_bytes[id_] = bytes([int(byte[1], 16)])

    @classmethod
    def from_bytes(cls, tokens: Sequence[bytes | None], special_ids: Iterable[int]) -> Self:
        """A decoder that joins the tokens and reads them as UTF-8, with U+FFFD for errors."""
        decoder = cls.__new__(cls)
        filled, flags = _fill_holes(tokens, b"", special_ids)
        decoder._load(pack_bytes(filled), flags, [])
        return decoder

    def _load(self, tokens: Spec, flags: NDArray[np.uint8], steps: list[Spec]) -> None:
        tables = build(
            "decoder", {"tokens": tokens, "flags": flags, "steps": steps, "step_count": len(steps)}
        )
        self._native = _glue.Decoder(address(tables), tables)
        self.decode = self._native.decode
        self.endings = (
            Endings(partial(_is_dropped, flags.tobytes()), {}) if ends_by_last_tokens(steps) else None
        )

    def decode_batch(self, rows: Sequence[Any], skip_special_tokens: bool) -> list[str]:
        """The text of each row of ids."""
        return self._native.decode_batch(rows, skip_special_tokens)

    def decode_utf8(
        self, ids: NDArray[np.integer], offsets: NDArray[np.integer], skip_special_tokens: bool
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Decode the rows ids[offsets[i] : offsets[i + 1]] to UTF-8 and offsets, as Arrow stores strings."""
        offsets = np.ascontiguousarray(offsets).astype(np.int64, casting="same_kind", copy=False)
        if len(offsets) and offsets[0] >= 0:  # a slice of an Arrow column comes with all of the column's ids
            ids, offsets = ids[offsets[0] : offsets[-1]], offsets - offsets[0]
        text, text_offsets = self._native.decode_utf8(ids, offsets, skip_special_tokens)
        return np.frombuffer(text, np.uint8), np.frombuffer(text_offsets, np.int64)

    def stream(self, skip_special_tokens: bool) -> DecodeStream:
        """A stream that decodes ids as they arrive."""
        return DecodeStream(self.decode, skip_special_tokens, self.endings)


def _is_dropped(flags: bytes, id_: int, skip_special_tokens: bool) -> bool:
    return id_ >= len(flags) or bool(
        flags[id_] & (lib.FT_ID_UNUSED | lib.FT_ID_SPECIAL * skip_special_tokens)
    )


def _fill_holes(
    tokens: Sequence[Any], empty: str | bytes, special_ids: Iterable[int]
) -> tuple[list[Any], NDArray[np.uint8]]:
    """The tokens with `empty` for each None, and the flags of each id."""
    filled, flags = list(tokens), np.zeros(len(tokens), np.uint8)
    flags[list(special_ids)] = lib.FT_ID_SPECIAL
    hole = -1
    for _ in range(filled.count(None)):
        hole = filled.index(None, hole + 1)
        filled[hole], flags[hole] = empty, lib.FT_ID_UNUSED
    return filled, flags
