// Merges a long word in overlapping windows, so that the time is linear and the memory stays in cache.
//
// A list of tokens is BPE's result for their text if each two neighbours are its result for the text of those
// two: the first merge across a boundary would happen between those two alone as well. Neighbours in one
// window's result pass that test. So a window keeps the tokens before its last eighth, the overlap. The next
// window starts there, and must begin with the token that followed in this one. If it does not, the overlap
// was too narrow, and the word starts again in wider windows.
#include "models/bpe/bpe.h"

enum { FIRST_WINDOW = 2 * FT_SCALE, OVERLAPS_IN_A_WINDOW = 8, WIDENING = 4 };

// A window is a linked list of symbols, and a heap of (merged symbol, index). An entry is stale if its index
// no longer offers that merge.
typedef struct {
    uint32_t symbol, previous, next, merged;
} node;

typedef struct {
    uint64_t *entries;
    size_t count;
} heap;

static void sift_down(heap *queue, size_t i, uint64_t entry) {
    while (2 * i + 1 < queue->count) {
        size_t child = 2 * i + 1;
        child += child + 1 < queue->count && queue->entries[child + 1] < queue->entries[child];
        if (entry <= queue->entries[child]) break;
        queue->entries[i] = queue->entries[child];
        i = child;
    }
    queue->entries[i] = entry;
}

static void offer(heap *queue, node *nodes, uint32_t index, uint32_t merged) {
    nodes[index].merged = merged;
    if (merged == FT_NO_SYMBOL) return;
    uint64_t entry = (uint64_t)merged << 32 | index;
    size_t i = queue->count++;
    for (; i && queue->entries[(i - 1) / 2] > entry; i = (i - 1) / 2)
        queue->entries[i] = queue->entries[(i - 1) / 2];
    queue->entries[i] = entry;
}

// Returns the list, in the scratch, or NULL if memory has run out.
static const node *merge_window(const ft_pairs *pairs, const uint32_t *symbols, uint32_t end,
                                ft_buffer *scratch) {
    // Each merge takes one entry and offers two at most.
    heap queue = {ft_buffer_reserve(scratch, end * (2 * sizeof(uint64_t) + sizeof(node))), 0};
    if (!queue.entries) return NULL;
    node *nodes = (node *)(queue.entries + 2 * (size_t)end);
    for (uint32_t i = 0; i < end; i++)
        nodes[i] = (node){symbols[i], i - 1, i + 1,
                          i + 1 < end ? ft_pair_find(pairs, symbols[i], symbols[i + 1]) : FT_NO_SYMBOL};
    for (uint32_t i = 0; i < end; i++) offer(&queue, nodes, i, nodes[i].merged);

    while (queue.count) {
        uint32_t merged = queue.entries[0] >> 32, index = (uint32_t)queue.entries[0];
        queue.count--;
        sift_down(&queue, 0, queue.entries[queue.count]);
        if (nodes[index].merged != merged) continue;
        assert(nodes[index].next < end && queue.count + 2 <= 2 * (size_t)end);
        node *right = nodes + nodes[index].next;
        uint32_t previous = nodes[index].previous, next = right->next;
        nodes[index].next = next;
        nodes[index].symbol = merged;
        right->merged = FT_NO_SYMBOL;
        if (next < end) nodes[next].previous = index;
        offer(&queue, nodes, index,
              next < end ? ft_pair_find(pairs, merged, nodes[next].symbol) : FT_NO_SYMBOL);
        if (index) offer(&queue, nodes, previous, ft_pair_find(pairs, nodes[previous].symbol, merged));
    }
    return nodes;
}

// Appends the tokens that end within `limit` symbols, and returns the index of the next.
static uint32_t keep_tokens(const ft_bpe *bpe, const node *nodes, uint32_t limit, const uint32_t *positions,
                            ft_word *word) {
    uint32_t index = 0;
    for (; index < limit && nodes[index].next <= limit; index = nodes[index].next) {
        if (positions) word->ranges[word->count] = (ft_span){positions[index], positions[nodes[index].next]};
        word->ids[word->count++] = bpe->ids[nodes[index].symbol];
    }
    return index;
}

ft_status ft_merge_long_word(const ft_bpe *bpe, ft_symbol_run run, ft_word *word, ft_buffer *scratch,
                             ft_poll *poll) {
    size_t width = FIRST_WINDOW;
    uint32_t start = 0, expected = 0, earlier_tokens = word->count;
    while (start < run.count) {
        uint32_t size = FT_MIN(width, run.count - start);
        uint32_t limit = size - (start + size < run.count ? size / OVERLAPS_IN_A_WINDOW : 0);
        const node *nodes = merge_window(&bpe->pairs, run.symbols + start, size, scratch);
        if (!nodes) return FT_NO_MEMORY;
        FT_TRY(ft_poll_after(poll, size));
        if ((start && nodes->symbol != expected) || nodes->next > limit) {
            start = 0;
            word->count = earlier_tokens;
            width *= WIDENING;
            continue;
        }
        uint32_t kept = keep_tokens(bpe, nodes, limit, run.positions ? run.positions + start : NULL, word);
        if (kept < size) expected = nodes[kept].symbol;
        start += kept;
    }
    return FT_OK;
}
