// Merging for long words: a linked list of symbols, and a heap of (merged symbol, place). An entry is stale
// if its place no longer offers that merge.
#include "models/bpe/bpe.h"

typedef struct {
    uint32_t previous, next, merged;
} node;

typedef struct {
    uint64_t *entries;
    size_t count;
} heap;

static void sift_down(heap *queue, size_t i, uint64_t entry) {
    for (size_t child; (child = 2 * i + 1) < queue->count; i = child) {
        child += child + 1 < queue->count && queue->entries[child + 1] < queue->entries[child];
        if (entry <= queue->entries[child]) break;
        queue->entries[i] = queue->entries[child];
    }
    queue->entries[i] = entry;
}

static void offer(heap *queue, node *nodes, uint32_t place, uint32_t merged) {
    nodes[place].merged = merged;
    if (merged == FT_NO_SYMBOL) return;
    uint64_t entry = (uint64_t)merged << 32 | place;
    size_t i = queue->count++;
    for (; i && queue->entries[(i - 1) / 2] > entry; i = (i - 1) / 2)
        queue->entries[i] = queue->entries[(i - 1) / 2];
    queue->entries[i] = entry;
}

ft_status ft_merge_by_heap(const ft_pairs *pairs, uint32_t *symbols, uint32_t *positions, uint32_t *count,
                           ft_buffer *scratch) {
    uint32_t end = *count;
    // Each merge takes one entry and offers two at most.
    heap queue = {ft_buffer_reserve(scratch, end * (2 * sizeof(uint64_t) + sizeof(node))), 0};
    if (!queue.entries) return FT_NO_MEMORY;
    node *nodes = (node *)(queue.entries + 2 * (size_t)end);
    for (uint32_t i = 0; i < end; i++)
        nodes[i] = (node){i - 1, i + 1,
                          i + 1 < end ? ft_pair_find(pairs, symbols[i], symbols[i + 1]) : FT_NO_SYMBOL};
    for (uint32_t i = 0; i < end; i++) offer(&queue, nodes, i, nodes[i].merged);

    while (queue.count) {
        uint32_t merged = queue.entries[0] >> 32, place = (uint32_t)queue.entries[0];
        queue.count--;
        sift_down(&queue, 0, queue.entries[queue.count]);
        if (nodes[place].merged != merged) continue;
        node *right = nodes + nodes[place].next;
        uint32_t previous = nodes[place].previous, next = nodes[place].next = right->next;
        symbols[place] = merged;
        right->merged = FT_NO_SYMBOL;
        if (next < end) nodes[next].previous = place;
        offer(&queue, nodes, place, next < end ? ft_pair_find(pairs, merged, symbols[next]) : FT_NO_SYMBOL);
        if (place) offer(&queue, nodes, previous, ft_pair_find(pairs, symbols[previous], merged));
    }

    *count = 0;
    for (uint32_t i = 0; i < end; i = nodes[i].next) {
        if (positions) positions[*count + 1] = positions[nodes[i].next];
        symbols[(*count)++] = symbols[i];
    }
    return FT_OK;
}
