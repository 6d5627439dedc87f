"""The core's pass over a tokenizer's JSON. It needs no numpy, and so can run while that is imported."""

from typing import Any

from vllm_fasttok.core.background import Background
from vllm_fasttok.core.binding import ffi, lib


class ListReading(Background):
    def __init__(self, json: bytes, *, rounds_as_stock: bool = False) -> None:
        self.json = json
        lists = [ffi.gc(ffi.new("ft_json_list *"), _free) for _ in range(2)]
        scores = lib.FT_SCORES_AS_STOCK if rounds_as_stock else lib.FT_SCORES_EXACT
        text = ffi.from_buffer("uint8_t[]", json)
        super().__init__(lib.ft_read_vocabulary, text, len(json), scores, *lists)

    def take_lists(self) -> tuple[Any, ...]:
        """The ft_json_lists of the vocabulary and the merges, which are freed once the caller drops them."""
        lists, self._arguments = self._arguments[-2:], ()
        return lists


def _free(listed: Any) -> None:
    for field in ("codes", "offsets", "numbers"):
        lib.ft_buffer_free(ffi.addressof(listed, field))
