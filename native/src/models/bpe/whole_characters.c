// Finds the characters that may skip the merges of their own bytes, which are most of the work outside ASCII.
//
// Starting with the character whole gives stock's result if (1) stock completes it, and (2) every merge that
// uses it ranks after all of its own, so that none would have come earlier. Stock fails to complete it only
// if a merge across its edge takes a part of it, and that merge must then rank before the one that would have
// used that part. Such thieves are recorded by the byte with which they touch the character.
#include "base/utf8.h"
#include "models/bpe/bpe.h"

enum { LEFT, RIGHT };

typedef struct {
    const ft_bpe *bpe;
    const ft_strings *tokens;
    const ft_merge *merges;
    size_t unit_count;
    // For each side, the merges that use a symbol on that side: a list of their products, best first.
    uint32_t *first_use[2], *next_use[2];
} merge_graph;

static const ft_merge *merge_of(const merge_graph *graph, uint32_t symbol) {
    return graph->merges + (symbol - graph->unit_count);
}

static uint8_t edge_byte(const merge_graph *graph, uint32_t symbol, int side) {
    const uint32_t *offsets = graph->tokens->offsets + graph->bpe->ids[symbol];
    return graph->tokens->bytes[side == LEFT ? offsets[0] : offsets[1] - 1];
}

static bool is_used_in_order(const merge_graph *graph, uint32_t symbol) {
    const ft_merge *merge = merge_of(graph, symbol);
    // Zero, for no use, wraps to the highest value.
    return merge->left < symbol && merge->right < symbol && graph->first_use[LEFT][symbol] - 1 >= symbol &&
           graph->first_use[RIGHT][symbol] - 1 >= symbol;
}

static ft_thieves find_thieves(const merge_graph *graph, uint32_t symbol) {
    ft_thieves thieves = {0, 0};
    for (uint32_t whole = symbol, part; whole >= graph->unit_count; whole = part) {
        part = merge_of(graph, whole)->left;
        for (uint32_t use = graph->first_use[RIGHT][part]; use && use <= whole;
             use = graph->next_use[RIGHT][use])
            thieves.before |= 1ull << (edge_byte(graph, merge_of(graph, use)->left, RIGHT) & 63);
    }
    for (uint32_t whole = symbol, part; whole >= graph->unit_count; whole = part) {
        part = merge_of(graph, whole)->right;
        for (uint32_t use = graph->first_use[LEFT][part]; use && use <= whole;
             use = graph->next_use[LEFT][use]) {
            uint8_t byte = edge_byte(graph, merge_of(graph, use)->right, LEFT);
            if (!ft_utf8_is_trail(byte)) thieves.after |= 1u << (byte & 31);
        }
    }
    return thieves;
}

// The number of these thieves in a hash set, which gets them if they are new. FT_THIEF_SETS if it is full.
static uint32_t number_of(ft_thieves *sets, bool *taken, ft_thieves thieves) {
    uint32_t start = (thieves.before * 0x9E3779B97F4A7C15 + thieves.after * 0xC2B2AE3D27D4EB4F) >> 32;
    for (uint32_t step = 0; step < FT_THIEF_SETS; step++) {
        uint32_t number = (start + step) % FT_THIEF_SETS;
        if (taken[number] && (sets[number].before != thieves.before || sets[number].after != thieves.after))
            continue;
        taken[number] = true;
        sets[number].before = thieves.before;
        sets[number].after = thieves.after;
        return number;
    }
    return FT_THIEF_SETS;
}

ft_status ft_find_whole_characters(ft_bpe *bpe, const ft_merge *merges, size_t count,
                                   const ft_strings *tokens) {
    size_t symbols = bpe->symbol_count;
    uint32_t *lists = calloc(4 * symbols, sizeof(uint32_t));
    bpe->whole_characters = ft_table_new(sizeof(ft_whole_characters));
    if (!lists || !bpe->whole_characters) {
        free(lists);
        return FT_NO_MEMORY;
    }
    merge_graph graph = {bpe,
                         tokens,
                         merges,
                         symbols - count,
                         {lists, lists + symbols},
                         {lists + 2 * symbols, lists + 3 * symbols}};
    for (const ft_merge *merge = merges + count; merge > merges;) {
        merge--;
        for (int side = LEFT; side <= RIGHT; side++) {
            uint32_t *first = graph.first_use[side] + (side == LEFT ? merge->left : merge->right);
            graph.next_use[side][merge->merged] = *first;
            *first = merge->merged;
        }
    }
    bool taken[FT_THIEF_SETS] = {false};
    for (uint32_t symbol = graph.unit_count; symbol < symbols; symbol++) {
        const uint32_t *offsets = tokens->offsets + bpe->ids[symbol];
        const uint8_t *bytes = tokens->bytes + offsets[0];
        size_t length = offsets[1] - offsets[0];
        if (length > 3 || length != ft_utf8_length(bytes[0]) || !ft_utf8_valid(bytes, length)) continue;
        if (!is_used_in_order(&graph, symbol)) continue;
        uint32_t number = number_of(bpe->whole_characters->thieves, taken, find_thieves(&graph, symbol));
        // A character that is left out starts as bytes, which is slower and as right.
        if (number < FT_THIEF_SETS)
            bpe->whole_characters->by_code[ft_utf8_decode(bytes)] = number << FT_SYMBOL_BITS | symbol;
    }
    free(lists);
    return FT_OK;
}
