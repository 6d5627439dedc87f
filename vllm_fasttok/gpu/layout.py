"""What the kernels read and write. fasttok/words.h defines the items."""

from typing import NamedTuple

import torch
import triton.language as tl

from vllm_fasttok.core.binding import lib

OFFSET_BITS = tl.constexpr(lib.FT_OFFSET_BITS)
OFFSET_MASK = tl.constexpr((1 << lib.FT_OFFSET_BITS) - 1)
ROW_END = tl.constexpr(lib.FT_ROW_END)

# Words merge among others of like length. Queue q takes those of up to WIDEST >> 2 * q bytes.
QUEUES = tl.constexpr(3)
WIDEST = tl.constexpr(lib.FT_LONGEST_ITEM + 1)

# The header starts with the size of each queue. These counts follow.
ITEM_COUNT, ID_COUNT, ROW_COUNT = (tl.constexpr(QUEUES.value + index) for index in range(3))
HEADER_SIZE = 16  # keeps the items after it aligned


class Buffers(NamedTuple):
    """One batch of items on the device. All but `area` are int32."""

    area: torch.Tensor
    header: torch.Tensor
    items: torch.Tensor
    queues: torch.Tensor  # each as long as `items`: indices of words
    counts: torch.Tensor  # by item: its ids
    tile_ids: torch.Tensor  # by tile of items: its ids
    tile_rows: torch.Tensor  # by tile of items: its row ends
    merged: torch.Tensor  # a word's ids, from the word's own offset on
    ids: torch.Tensor  # the result
    ends: torch.Tensor  # of the rows, in `ids`


class Tables(NamedTuple):
    """A model on the device."""

    parameters: torch.Tensor  # the pair hash's multiplier, bucket_shift and slot_count; lone_slots' mask
    slots: torch.Tensor
    pilots: torch.Tensor
    byte_symbols: torch.Tensor  # 256 for a word's inner bytes, then 256 for its last
    ids: torch.Tensor  # by symbol

    # The tokens that only a whole word gives: open addressing, compared by their bytes.
    lone_weights: torch.Tensor  # a word's hash is the sum of (byte + 1) * weight over its bytes
    lone_slots: torch.Tensor  # an item that points into lone_area, or 0
    lone_symbols: torch.Tensor  # by slot; they follow the model's own
    lone_area: torch.Tensor
