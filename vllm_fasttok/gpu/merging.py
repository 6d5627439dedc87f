"""The kernel that merges words, in stock's order: the lowest merged symbol first, the leftmost among equals.

A program holds a block of words, one to a column, and makes one merge in each in a round. A column has a
cell for each byte: position << SYMBOL_BITS | symbol, or -1 once it is merged away, so a neighbour is one
reduction away. A position's offer is its merge with the next live cell, times WIDEST, plus the position, as
in the core's lockstep.h.
"""

import triton
import triton.language as tl

from vllm_fasttok.gpu.layout import OFFSET_BITS, OFFSET_MASK, QUEUES, WIDEST, Buffers, Tables

SYMBOL_BITS = tl.constexpr(21)
NO_SYMBOL = tl.constexpr((1 << SYMBOL_BITS.value) - 1)
NO_OFFER = tl.constexpr(NO_SYMBOL.value * WIDEST.value)
PAST_END = tl.constexpr(WIDEST.value << SYMBOL_BITS.value)  # above every cell


@triton.jit
def _load(pointers: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """The compiler lays a block out to suit its loads. A flat load gives neighbouring threads neighbouring
    words, which keeps the reductions over a word mostly within a thread."""
    return tl.load(tl.ravel(pointers), tl.ravel(wanted), other=0).reshape(pointers.shape)


@triton.jit
def _find_pair(
    tables: Tables, pair_hash: tl.tuple, left: tl.tensor, right: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """ft_pair_find of the core's pairs.h, as an offer without its position."""
    multiplier, bucket_shift, slot_count = pair_hash
    key = (left & NO_SYMBOL).to(tl.uint64) << SYMBOL_BITS | (right & NO_SYMBOL).to(tl.uint64)
    hashed = key * multiplier
    pilot = _load(tables.pilots + (hashed >> bucket_shift).to(tl.int32), wanted)
    mixed = ((hashed >> 16).to(tl.uint32) ^ pilot.to(tl.uint32)) * tl.full((), 0x9E3779B1, tl.uint32)
    slot = _load(tables.slots + (mixed.to(tl.uint64) * slot_count >> 32).to(tl.int32), wanted)
    found = wanted & ((slot ^ key) << (64 - 2 * SYMBOL_BITS) == 0)
    return tl.where(found, (slot >> 2 * SYMBOL_BITS).to(tl.int32) & NO_SYMBOL, NO_SYMBOL) * WIDEST


@triton.jit
def _find_lone_token(
    tables: Tables, word_bytes: tl.tensor, positions: tl.tensor, length: tl.tensor
) -> tl.tensor:
    """The symbol of the token that has just the word's bytes and that merges cannot reach, or 0."""
    inside = positions < length
    slot_mask = tl.load(tables.parameters + 3).to(tl.int32)
    weighted = (word_bytes + 1) * tl.load(tables.lone_weights + positions)
    slot = tl.sum(tl.where(inside, weighted, 0), 0, keep_dims=True)
    symbol = tl.zeros_like(length)
    entry = _load(tables.lone_slots + (slot & slot_mask), length > 0)
    while tl.max(entry) > 0:
        alike = (entry > 0) & (entry >> OFFSET_BITS == length)
        key = _load(tables.lone_area + (entry & OFFSET_MASK) + positions, inside & alike)
        same = alike & (tl.max(tl.where(inside, key ^ word_bytes, 0), 0, keep_dims=True) == 0)
        symbol += _load(tables.lone_symbols + (slot & slot_mask), same)
        slot += 1
        entry = _load(tables.lone_slots + (slot & slot_mask), (entry > 0) & ~same)
    return symbol


@triton.jit
def _merge_best(
    tables: Tables,
    pair_hash: tl.tuple,
    positions: tl.tensor,
    cells: tl.tensor,
    offers: tl.tensor,
    best: tl.tensor,
) -> tl.tuple:
    """One round. A merged symbol stays at the left position."""
    merging = best < NO_OFFER
    position, symbol = best % WIDEST, best // WIDEST
    taken = tl.min(tl.where(cells >= (position + 1) << SYMBOL_BITS, cells, PAST_END), 0, keep_dims=True)
    after = tl.min(tl.where(cells > taken, cells, PAST_END), 0, keep_dims=True)
    before = tl.max(tl.where(cells < position << SYMBOL_BITS, cells, -1), 0, keep_dims=True)
    left_offer = _find_pair(tables, pair_hash, before, symbol, merging & (before >= 0))
    right_offer = _find_pair(tables, pair_hash, symbol, after, merging & (after < PAST_END))

    # A word with no merge left must keep its cells. Its offers stay void by themselves.
    here = positions == tl.where(merging, position, -1)
    gone = positions == tl.where(merging, taken >> SYMBOL_BITS, -1)
    cells = tl.where(here, position << SYMBOL_BITS | symbol, tl.where(gone, -1, cells))
    offers = tl.where(positions == before >> SYMBOL_BITS, left_offer | before >> SYMBOL_BITS, offers)
    return cells, tl.where(here, right_offer | position, tl.where(gone, NO_OFFER, offers))


@triton.jit
def _merge_block(
    buffers: Buffers,
    tables: Tables,
    pair_hash: tl.tuple,
    item: tl.tensor,
    WIDTH: tl.constexpr,
    HAS_LONE: tl.constexpr,
) -> tl.tensor:
    """Merges the words of a row of items, writes their ids, and returns how many each has."""
    offset, length = item & OFFSET_MASK, item >> OFFSET_BITS
    positions = tl.arange(0, WIDTH)[:, None]
    inside, paired = positions < length, positions + 1 < length
    word_bytes = _load(buffers.area + offset + positions, inside).to(tl.int32)
    following = _load(buffers.area + offset + positions + 1, paired).to(tl.int32)
    symbols = _load(tables.byte_symbols + word_bytes + tl.where(paired, 0, 256), inside)
    next_symbols = _load(tables.byte_symbols + following + tl.where(positions + 2 < length, 0, 256), paired)
    if HAS_LONE:
        lone = _find_lone_token(tables, word_bytes, positions, length)
        symbols = tl.where(lone > 0, lone, symbols)
        inside, paired = inside & ((lone == 0) | (positions == 0)), paired & (lone == 0)
    cells = tl.where(inside, positions << SYMBOL_BITS | symbols, -1)
    offers = _find_pair(tables, pair_hash, symbols, next_symbols, paired) | positions

    best = tl.min(offers, 0, keep_dims=True)
    while tl.min(best) < NO_OFFER:
        cells, offers = _merge_best(tables, pair_hash, positions, cells, offers, best)
        best = tl.min(offers, 0, keep_dims=True)

    live = cells >= 0
    ranks = tl.cumsum(live.to(tl.int32), 0)
    ids = _load(tables.ids + (cells & NO_SYMBOL), live)
    tl.store(tl.ravel(buffers.merged + offset + ranks - 1), tl.ravel(ids), tl.ravel(live))
    return tl.max(ranks, 0, keep_dims=True)


@triton.jit
def merge_words(
    buffers: Buffers,
    tables: Tables,
    CAPACITY: tl.constexpr,
    TILE: tl.constexpr,
    CELLS: tl.constexpr,
    HAS_LONE: tl.constexpr,
) -> None:
    """The grid's second axis is the queue. Its programs take blocks of CELLS bytes in turn."""
    pair_hash = tl.load(tables.parameters), tl.load(tables.parameters + 1), tl.load(tables.parameters + 2)
    for queue in tl.static_range(QUEUES):
        if tl.program_id(1) == queue:
            size = tl.load(buffers.header + queue)
            first = tl.program_id(0) * (CELLS // (WIDEST >> 2 * queue))
            while first < size:
                turn = first + tl.arange(0, CELLS // (WIDEST >> 2 * queue))[None, :]
                index = tl.load(buffers.queues + queue * CAPACITY + turn, turn < size, other=0)
                item = tl.load(buffers.items + index, turn < size, other=0)
                count = _merge_block(buffers, tables, pair_hash, item, WIDEST >> 2 * queue, HAS_LONE)
                tl.store(buffers.counts + index, count, turn < size)
                tl.atomic_add(buffers.tile_ids + index // TILE, count, turn < size, sem="relaxed")
                first += tl.num_programs(0) * (CELLS // (WIDEST >> 2 * queue))
