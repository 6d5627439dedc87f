"""The kernels before and after merging. Each program has one tile of the items."""

import triton
import triton.language as tl

from vllm_fasttok.gpu.layout import (
    ID_COUNT,
    ITEM_COUNT,
    OFFSET_BITS,
    OFFSET_MASK,
    QUEUES,
    ROW_COUNT,
    ROW_END,
    WIDEST,
    Buffers,
)


@triton.jit
def queue_words(buffers: Buffers, CAPACITY: tl.constexpr, TILE: tl.constexpr) -> None:
    """Puts each word in the queue for its length, and counts the other items."""
    tile = tl.program_id(0)
    index = tile * TILE + tl.arange(0, TILE)
    inside = index < tl.load(buffers.header + ITEM_COUNT)
    item = tl.load(buffers.items + index, inside, other=0)
    length = item >> OFFSET_BITS
    finished = (inside & (item < ROW_END)).to(tl.int32)
    tl.store(buffers.counts + index, finished)
    tl.store(buffers.tile_ids + tile, tl.sum(finished))
    tl.store(buffers.tile_rows + tile, tl.sum((item == ROW_END).to(tl.int32)))
    for queue in tl.static_range(QUEUES):
        joins = length <= WIDEST >> 2 * queue
        joins &= length > (WIDEST >> 2 * queue + 2 if queue + 1 < QUEUES else 0)
        ranks = tl.cumsum(joins.to(tl.int32))
        first = tl.atomic_add(buffers.header + queue, tl.max(ranks), sem="relaxed")
        tl.store(buffers.queues + queue * CAPACITY + first + ranks - 1, index, joins)


@triton.jit
def gather_ids(buffers: Buffers, CAPACITY: tl.constexpr, TILE: tl.constexpr) -> None:
    """Lays all items' ids end to end, and notes where the rows end."""
    tile = tl.program_id(0)
    tiles = tl.arange(0, CAPACITY // TILE)
    ids_before = tl.sum(tl.load(buffers.tile_ids + tiles, tiles < tile, other=0))
    rows_before = tl.sum(tl.load(buffers.tile_rows + tiles, tiles < tile, other=0))

    index = tile * TILE + tl.arange(0, TILE)
    item = tl.load(buffers.items + index, index < tl.load(buffers.header + ITEM_COUNT), other=0)
    count = tl.load(buffers.counts + index)
    end = ids_before + tl.cumsum(count)
    rows = rows_before + tl.cumsum((item == ROW_END).to(tl.int32))
    tl.store(buffers.ends + rows - 1, end, item == ROW_END)
    if tile == tl.num_programs(0) - 1:
        tl.store(buffers.header + ID_COUNT, tl.max(end))
        tl.store(buffers.header + ROW_COUNT, tl.max(rows))

    done, most = 0, tl.max(count)
    while done < most:
        ids = tl.load(buffers.merged + (item & OFFSET_MASK) + done, (done < count) & (item > ROW_END))
        tl.store(buffers.ids + end - count + done, tl.where(item > ROW_END, ids, item), done < count)
        done += 1
