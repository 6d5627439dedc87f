"""Copies a model's merge table to the device, and builds the table of its lone tokens.

A lone token is one that a whole word gives under `ignore_merges`, though no merges lead to it.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.gpu.layout import WIDEST, Tables

# The kernel's sums wrap at 32 bits, which leaves the low bits that choose the slot as they are.
_WEIGHTS = np.random.default_rng(0).integers(-(1 << 31), 1 << 31, WIDEST.value).astype(np.int32)
_SLOTS_PER_TOKEN = 16  # a block of words probes as long as its unluckiest word


def merge_table(model: Any) -> Any:
    """The model's ft_merge_table, or None if it is not byte-level BPE."""
    table = ffi.new("ft_merge_table *")
    return table if lib.ft_get_merge_table(model, table) else None


def lone_tokens(model: Any) -> dict[bytes, int]:
    """The tokens that ignore_merges gives and merges do not, as far as they fit an item."""
    buffer, count = ffi.gc(ffi.new("ft_buffer *"), lib.ft_buffer_free), ffi.new("size_t *")
    check(lib.ft_list_lone_tokens(model, buffer, count))
    tokens = ffi.cast("ft_lone_token *", buffer.data)
    found = {ffi.buffer(tokens[i].bytes, tokens[i].length)[:]: tokens[i].id for i in range(count[0])}
    return {word: id_ for word, id_ in sorted(found.items()) if len(word) <= lib.FT_LONGEST_ITEM}


def upload_tables(table: Any, lone: dict[bytes, int], device: torch.device) -> Tables:
    """Copies the results of `merge_table` and `lone_tokens` to the device."""
    lone_slots, lone_symbols = _hash_words(list(lone), table.symbol_count)
    parameters = [table.multiplier, table.bucket_shift, table.slot_count, len(lone_slots) - 1]
    pilots = _array(table.pilots, 1 << (64 - table.bucket_shift), np.uint32)
    arrays = {
        "parameters": np.array(parameters, np.uint64),
        "slots": _array(table.slots, table.slot_count, np.uint64),
        "pilots": pilots.astype(np.uint16),  # without their filters
        "byte_symbols": np.array([*table.byte_symbols[0:256], *table.last_symbols[0:256]], np.int32),
        "ids": np.append(
            _array(table.ids, table.symbol_count, np.int32), np.fromiter(lone.values(), np.int32)
        ),
        "lone_weights": _WEIGHTS,
        "lone_slots": lone_slots,
        "lone_symbols": lone_symbols,
        "lone_area": np.frombuffer(b"".join(lone) or b"\0", np.uint8),
    }
    return Tables(**{name: torch.tensor(array, device=device) for name, array in arrays.items()})


def _array(pointer: Any, count: int, dtype: type[np.generic]) -> NDArray[Any]:
    return np.frombuffer(ffi.buffer(pointer[0:count]), dtype)


def _hash_words(words: list[bytes], first_symbol: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    if sum(map(len, words)) >> lib.FT_OFFSET_BITS:
        raise ValueError("the vocabulary has too many tokens that no merges lead to")
    size = 1 << (len(words) * _SLOTS_PER_TOKEN).bit_length()
    slots, symbols = np.zeros((2, size), np.int32)
    offset = 0
    for symbol, word in enumerate(words, first_symbol):
        slot = (np.frombuffer(word, np.uint8).astype(np.int64) + 1) @ _WEIGHTS[: len(word)] % size
        while slots[slot]:
            slot = (slot + 1) % size
        slots[slot], symbols[slot] = len(word) << lib.FT_OFFSET_BITS | offset, symbol
        offset += len(word)
    return slots, symbols
