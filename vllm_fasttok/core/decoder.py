"""Ids to text, on the C core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from vllm_fasttok.core import _glue
from vllm_fasttok.core.binding import address, lib
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.lazy import np
from vllm_fasttok.core.stream import DecodeStream, Endings

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Decoder:
    """Immutable, and usable from any thread. A call on which stock would panic raises Declined."""

    decode: Callable[[Any, bool], str]
    """decode(ids, skip_special_tokens, /): the C method itself, so that a call costs no Python frame."""

    def __init__(self, tables: Any, flags: bytes, fallback_bytes: dict[int, int] | None) -> None:
        """`tables` is an ft_decoder that frees itself. The rest is as in its CompiledDecoder."""
        self.flags, self.fallback_bytes = flags, fallback_bytes
        self._native = _glue.Decoder(address(tables), tables)
        self.decode = self._native.decode
        self.endings = None
        if fallback_bytes is not None:
            as_bytes = {id_: bytes([byte]) for id_, byte in fallback_bytes.items()}
            self.endings = Endings(partial(_is_dropped, flags), as_bytes)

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


class TekkenDecoder(Decoder):
    """Stock reads the bytes on either side of a skipped token apart. That shows only where it splits a
    character, and the text with the token then has a U+FFFD."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.decode = self._decode

    def _decode(self, ids: Any, skip_special_tokens: bool) -> str:
        text = self._native.decode(ids, skip_special_tokens)
        if skip_special_tokens and "\ufffd" in self._native.decode(ids, False):
            raise Declined
        return text

    def decode_batch(self, rows: Sequence[Any], skip_special_tokens: bool) -> list[str]:
        if skip_special_tokens:
            return [self._decode(ids, skip_special_tokens) for ids in rows]
        return super().decode_batch(rows, skip_special_tokens)


def _is_dropped(flags: bytes, id_: int, skip_special_tokens: bool) -> bool:
    return id_ >= len(flags) or bool(
        flags[id_] & (lib.FT_ID_UNUSED | lib.FT_ID_SPECIAL * skip_special_tokens)
    )
