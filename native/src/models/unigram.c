// Viterbi over a group of words at once, in passes that have no branch on the text:
//
// 1. The words are written as labels, one after another with FT_LABEL_END between.
// 2. A trie walk starts at every character, and all advance one step per round. They are independent, so
//    their cache misses overlap. Each token that a walk passes is an edge.
// 3. The edges are sorted by start, and relaxed in that order with a strict comparison. Each word's sums
//    start from zero. That is stock's order and arithmetic, so roundings and ties come out the same.
// 4. The best edges are followed back from the end.
//
// The cost is the number of characters times the longest token, at worst.
#include "models/unigram.h"

#include <math.h>
#include <stdio.h>

#include "models/trie.h"

enum { GROUP_BYTES = 1024, WINDOW_EDGES = 1 << 16, UNKNOWN_PENALTY = 10 };

#define MAX_SCORE 1e290 // no sum reaches infinity, which marks "no token" and "not reached"

struct ft_unigram {
    ft_trie trie; // every first step has a score: that of the character's token, or the unknown one
    uint32_t unknown_id;
    uint32_t window; // how many walks run together
    bool byte_fallback;
    uint32_t byte_ids[256];
};

typedef struct {
    uint32_t slot, start; // the slot to try next
} walk;

// The slot in the low half; then 16 bits each for the start within the window, and the length.
typedef uint64_t edge;

FT_INLINE edge make_edge(uint32_t slot, size_t start, size_t length) {
    return slot | (uint64_t)start << 32 | (uint64_t)length << 48;
}

FT_INLINE size_t edge_start(edge e) {
    return (uint16_t)(e >> 32);
}

FT_INLINE size_t edge_length(edge e) {
    return e >> 48;
}

typedef struct {
    double *sums;     // by position: the best sum so far of a path that ends there
    edge *best;       // by position: that path's last edge
    uint16_t *labels; // by position
    edge *edges, *sorted;
    walk *walks;
    uint32_t *counts; // by start within the window
} lattice;

static uint32_t find_token(const ft_trie *trie, const uint16_t *labels, size_t length) {
    uint32_t slot = FT_TRIE_ROOT;
    for (size_t i = 0; i < length; i++) {
        slot = ft_trie_child(trie, slot, labels[i]);
        if (slot == FT_TRIE_ROOT) break;
    }
    return trie->ids[slot];
}

static ft_status build(ft_unigram *model, const ft_unigram_spec *spec) {
    ft_trie *trie = &model->trie;
    ft_strings tokens = spec->tokens;
    if (spec->score_count > tokens.count || spec->unknown_id >= (int64_t)spec->score_count)
        return FT_BAD_TABLE;
    tokens.count = spec->score_count;
    double least = MAX_SCORE;
    for (size_t id = 0; id < tokens.count; id++) {
        if (!(fabs(spec->scores[id]) <= MAX_SCORE)) return FT_BAD_TABLE;
        least = FT_MIN(least, spec->scores[id]);
    }
    FT_TRY(ft_trie_build(trie, &tokens, NULL, 0));
    for (size_t slot = 0; slot < trie->slot_count; slot++) {
        double otherwise =
            slot != FT_LABEL_END && slot < trie->label_count ? least - UNKNOWN_PENALTY : -INFINITY;
        trie->nodes[slot].score = trie->ids[slot] == FT_NO_ID ? otherwise : spec->scores[trie->ids[slot]];
    }
    for (unsigned byte = 0; byte < 256; byte++) {
        char name[8];
        uint16_t labels[8];
        size_t length =
            ft_trie_labels(trie, (uint8_t *)name, snprintf(name, sizeof name, "<0x%02X>", byte), labels);
        model->byte_ids[byte] = find_token(trie, labels, length);
    }
    model->unknown_id = spec->unknown_id < 0 ? FT_NO_ID : (uint32_t)spec->unknown_id;
    model->window = FT_MIN(GROUP_BYTES, WINDOW_EDGES / (trie->depth + 1));
    model->byte_fallback = spec->byte_fallback;
    return FT_OK;
}

ft_status ft_unigram_new(const ft_unigram_spec *spec, ft_unigram **result) {
    ft_unigram *model = calloc(1, sizeof *model);
    ft_status status = model ? build(model, spec) : FT_NO_MEMORY;
    if (status == FT_OK)
        *result = model;
    else
        ft_unigram_free(model);
    return status;
}

void ft_unigram_save(ft_unigram *const *field, ft_image *image) {
    const ft_unigram *model = *field;
    ft_image_record(image, field, sizeof *model);
    ft_trie_save(&model->trie, image);
}

void ft_unigram_free(ft_unigram *model) {
    if (model) ft_trie_free(&model->trie);
    free(model);
}

static bool lay_out(const ft_unigram *model, size_t positions, ft_buffer *scratch, lattice *l) {
    size_t starts = FT_MIN(model->window, positions) + 1, edges = starts * (model->trie.depth + 1);
    positions += 2;
    size_t size = positions * (sizeof *l->sums + sizeof *l->best + sizeof *l->labels) +
                  2 * edges * sizeof(edge) + starts * (sizeof *l->walks + sizeof *l->counts);
    l->sums = ft_buffer_reserve(scratch, size);
    if (!l->sums) return false;
    l->best = (edge *)(l->sums + positions);
    l->edges = l->best + positions;
    l->sorted = l->edges + edges;
    l->walks = (walk *)(l->sorted + edges);
    l->counts = (uint32_t *)(l->walks + starts);
    l->labels = (uint16_t *)(l->counts + starts);
    return true;
}

// Writes the walk's next step, and returns whether it goes on.
FT_INLINE uint32_t advance(const ft_trie_node *nodes, const ft_trie_node *node, uint32_t alive,
                           unsigned label, uint32_t start, walk *next) {
    alive &= ft_trie_may_have(node, label);
    *next = (walk){(node->base + label) & -alive, start};
    __builtin_prefetch(&nodes[next->slot]);
    return alive;
}

// Lists the edges of more than one character that start in the window, and counts them by start.
static size_t find_edges(const ft_trie_node *nodes, const uint16_t *labels, size_t starts, const lattice *l) {
    walk *walks = l->walks;
    edge *edges = l->edges;
    uint32_t *counts = l->counts;
    size_t active = 0, found = 0;
    for (size_t start = 0; start < starts; start++) {
        unsigned label = labels[start];
        active +=
            advance(nodes, &nodes[label], label != FT_LABEL_END, labels[start + 1], start, &walks[active]);
        counts[start] = 0;
    }
    for (size_t length = 2; active; length++) {
        const uint16_t *last = labels + length - 1;
        size_t kept = 0;
        for (size_t i = 0; i < active; i++) {
            walk w = walks[i];
            const ft_trie_node *node = &nodes[w.slot];
            uint32_t hit = node->label == last[w.start], is_token = hit & (node->score > -INFINITY);
            edges[found] = make_edge(w.slot, w.start, length);
            found += is_token;
            counts[w.start] += is_token;
            kept += advance(nodes, node, hit, last[w.start + 1], w.start, &walks[kept]);
        }
        active = kept;
    }
    return found;
}

// Also adds the one-character edge of each start.
static void sort_edges(const uint16_t *labels, size_t starts, size_t found, const lattice *l) {
    edge *sorted = l->sorted;
    const edge *edges = l->edges;
    uint32_t *next_free = l->counts;
    for (size_t start = 0, first_free = 0; start < starts; start++) {
        sorted[first_free++] = make_edge(labels[start], start, 1);
        size_t count = next_free[start];
        next_free[start] = first_free;
        first_free += count;
    }
    for (size_t i = 0; i < found; i++) {
        size_t index = next_free[edge_start(edges[i])]++;
        assert(index < starts + found);
        sorted[index] = edges[i];
    }
}

static void relax(const ft_trie_node *nodes, const edge *edges, size_t count, double *sums, edge *best) {
    for (size_t i = 0; i < count; i++) {
        edge e = edges[i];
        size_t start = edge_start(e), end = start + edge_length(e);
        double sum = sums[start] + nodes[(uint32_t)e].score, known = sums[end];
        best[end] ^= (best[end] ^ e) & -(edge)(sum > known); // takes e if the sum is greater, with no branch
        sums[end] = FT_MAX(sum, known);
    }
}

static size_t skip_characters(const uint8_t *bytes, size_t at, size_t count) {
    for (; count; count--) at += ft_utf8_length(bytes[at]);
    return at;
}

static void add_token(ft_word *word, uint32_t id, ft_span range) {
    if (word->ranges) word->ranges[word->count] = range;
    word->ids[word->count++] = id;
}

// Stock looks a fused run of unknowns up again by its text. Each fallback byte has the run's whole range.
static void add_unknown(const ft_unigram *model, ft_word *word, const uint16_t *labels, size_t length,
                        ft_span range) {
    uint32_t id = find_token(&model->trie, labels, length);
    bool as_bytes = id == FT_NO_ID && model->byte_fallback;
    for (size_t i = range.start; as_bytes && i < range.end; i++)
        as_bytes = model->byte_ids[word->bytes[i]] != FT_NO_ID;
    if (!as_bytes) {
        add_token(word, id == FT_NO_ID ? model->unknown_id : id, range);
        return;
    }
    for (size_t i = range.start; i < range.end; i++) add_token(word, model->byte_ids[word->bytes[i]], range);
}

FT_INLINE bool is_unknown(const ft_unigram *model, edge e) {
    uint32_t id = model->trie.ids[(uint32_t)e];
    return (id == FT_NO_ID) | (id == model->unknown_id);
}

// Writes a word that has unknowns or wants ranges, from its `count` edges.
static void write_in_full(const ft_unigram *model, ft_word *word, const uint16_t *labels, const edge *path,
                          size_t count) {
    ft_span range = {0, 0};
    word->count = 0;
    for (const edge *end = path + count; path < end;) {
        edge first = *path++;
        size_t length = edge_length(first);
        bool unknown = is_unknown(model, first);
        for (; unknown && path < end && is_unknown(model, *path); path++) length += edge_length(*path);
        range = (ft_span){range.end, skip_characters(word->bytes, range.end, length)};
        if (unknown)
            add_unknown(model, word, labels, length, range);
        else
            add_token(word, model->trie.ids[(uint32_t)first], range);
        labels += length;
    }
}

static void write_words(const ft_unigram *model, ft_word *words, size_t count, size_t positions,
                        const lattice *l) {
    const uint32_t *ids = model->trie.ids;
    edge *path = (edge *)l->sums + positions; // the sums are no longer needed
    for (size_t at = positions; at; at -= edge_length(*path)) {
        path--;
        *path = l->best[at];
        assert(edge_length(*path) && edge_length(*path) <= at);
        __builtin_prefetch(&ids[(uint32_t)*path]);
    }
    const uint16_t *labels = l->labels;
    for (ft_word *word = words; word < words + count; word++) {
        size_t length = word->count, tokens = 0;
        bool in_full = word->ranges;
        for (; (uint32_t)path[tokens] != FT_LABEL_END; tokens++) {
            in_full |= is_unknown(model, path[tokens]);
            word->ids[tokens] = ids[(uint32_t)path[tokens]];
        }
        word->count = tokens;
        if (in_full) write_in_full(model, word, labels, path, tokens);
        path += tokens + 1;
        labels += length + 1;
    }
}

// Stock fails as soon as an unknown edge is the best into any position, on the final path or not.
static bool needs_unknown(const ft_unigram *model, const lattice *l, size_t positions) {
    for (size_t at = 1; at < positions; at++)
        if ((uint32_t)l->best[at] != FT_LABEL_END && is_unknown(model, l->best[at])) return true;
    return false;
}

static ft_status encode_group(const ft_unigram *model, ft_word *words, size_t count, size_t size,
                              ft_buffer *scratch, ft_poll *poll) {
    const ft_trie *trie = &model->trie;
    lattice l;
    if (!lay_out(model, size, scratch, &l)) return FT_NO_MEMORY;
    size_t positions = 0;
    for (ft_word *word = words; word < words + count; word++) {
        word->count = ft_trie_labels(trie, word->bytes, word->length,
                                     l.labels + positions); // of characters, until write_words
        positions += word->count + 1;
    }
    l.labels[positions] = FT_LABEL_END;
    for (size_t at = 0; at < positions; at++) l.sums[at] = -INFINITY;
    // The edge over FT_LABEL_END scores minus infinity, so it leaves a word's start as it is set here.
    for (size_t i = 0, at = 0; i <= count; i++) {
        l.sums[at] = 0;
        l.best[at] = make_edge(FT_LABEL_END, 0, 1);
        if (i < count) at += words[i].count + 1;
    }
    for (size_t at = 0; at < positions; at += model->window) {
        size_t starts = FT_MIN(model->window, positions - at);
        size_t found = find_edges(trie->nodes, l.labels + at, starts, &l);
        sort_edges(l.labels + at, starts, found, &l);
        relax(trie->nodes, l.sorted, starts + found, l.sums + at, l.best + at);
        FT_TRY(ft_poll_after(poll, starts));
    }
    if (model->unknown_id == FT_NO_ID && needs_unknown(model, &l, positions)) return FT_DECLINED;
    write_words(model, words, count, positions, &l);
    return FT_OK;
}

ft_status ft_unigram_encode(const ft_unigram *model, ft_word *words, size_t count, ft_buffer *scratch,
                            ft_poll *poll) {
    while (count) {
        size_t size;
        size_t taken = ft_take_group(words, count, GROUP_BYTES, &size);
        FT_TRY(encode_group(model, words, taken, size, scratch, poll));
        words += taken;
        count -= taken;
    }
    return FT_OK;
}
