// Builds the trie breadth first, so that the shallow nodes, which are the hot ones, lie together. A node's
// keys are grouped by their next label in linear time, and its children go to the first base that fits,
// sought 64 bases at a time from near where the last node of about that many children went.
#include "models/trie.h"

enum { MAX_SLOTS = 1 << 24, SEARCH_BACK = 256, BITMAP_WORDS = (MAX_SLOTS + 2 * (UINT16_MAX + 1)) / 64 };

typedef struct {
    uint32_t next; // where its next label is in `key_labels`
    uint32_t id;
} key;

// A node while the trie is built.
typedef struct {
    ft_trie_node node;
    uint32_t slot, id;
    uint32_t first_key, end_key; // the keys that pass through it or end in it
} draft;

typedef struct {
    ft_trie *trie;
    uint16_t *key_labels;
    key *keys, *moved;
    uint32_t key_count;
    ft_buffer drafts; // in breadth-first order
    size_t draft_count;
    uint64_t taken_slots[BITMAP_WORDS], taken_bases[BITMAP_WORDS];
    uint32_t cursors[32]; // by log2 of the number of children: where the lowest one last went
    uint32_t cursor_of[UINT16_MAX +
                       1]; // by label: a child's count of keys, then where its next goes; zero between nodes
    uint16_t children[UINT16_MAX + 1];
} builder;

static ft_status number_characters(ft_trie *trie, const ft_strings *tokens) {
    trie->code_limit = 0x10000; // only characters past this need a bounds check
    trie->label_count = FT_FIRST_LABEL;
    trie->labels = calloc(FT_CODE_POINTS + 1, sizeof *trie->labels);
    if (!trie->labels) return FT_NO_MEMORY;
    for (size_t id = 0; id < tokens->count; id++) {
        const uint8_t *at = tokens->bytes + tokens->offsets[id],
                      *end = tokens->bytes + tokens->offsets[id + 1];
        if (!ft_utf8_valid(at, end - at)) return FT_BAD_TABLE;
        for (; at < end; at += ft_utf8_length(*at)) {
            uint32_t code = ft_utf8_decode(at);
            trie->labels[code] = true;
            trie->code_limit = FT_MAX(trie->code_limit, code + 1);
        }
    }
    for (uint32_t code = 0; code <= trie->code_limit; code++)
        trie->labels[code] = trie->labels[code] ? trie->label_count++ : FT_LABEL_FOREIGN;
    return trie->label_count < FT_NO_LABEL ? FT_OK : FT_BAD_TABLE;
}

static ft_status list_keys(builder *b, const ft_strings *tokens, const uint8_t *prefix, size_t prefix_size) {
    b->key_labels = malloc(2 * (tokens->size + 2 * tokens->count + 1) * sizeof *b->key_labels);
    b->keys = malloc((2 * tokens->count + 1) * sizeof *b->keys);
    b->moved = malloc((2 * tokens->count + 1) * sizeof *b->keys);
    if (!b->key_labels || !b->keys || !b->moved) return FT_NO_MEMORY;
    for (uint32_t id = 0, used = 0; id < tokens->count; id++) {
        const uint8_t *token = tokens->bytes + tokens->offsets[id];
        size_t size = tokens->offsets[id + 1] - tokens->offsets[id];
        if (!size) continue;
        size_t length = ft_trie_labels(b->trie, token, size, b->key_labels + used);
        b->trie->depth = FT_MAX(b->trie->depth, length);
        b->keys[b->key_count++] = (key){used, id};
        used += length + 1;
        if (!prefix || size <= prefix_size || memcmp(token, prefix, prefix_size)) continue;
        b->keys[b->key_count++] = (key){used, id};
        b->key_labels[used++] = FT_LABEL_CONTINUATION;
        used += ft_trie_labels(b->trie, token + prefix_size, size - prefix_size, b->key_labels + used) + 1;
    }
    return b->trie->depth <= FT_MAX_TRIE_DEPTH ? FT_OK : FT_BAD_TABLE;
}

static uint64_t bits_at(const uint64_t *bitmap, size_t index) {
    return bitmap[index / 64] >> index % 64 | bitmap[index / 64 + 1] << 1 << (63 - index % 64);
}

static void set_bit(uint64_t *bitmap, size_t index) {
    bitmap[index / 64] |= 1ull << index % 64;
}

// Returns MAX_SLOTS or more if the trie is full.
static uint32_t find_base(builder *b, const uint16_t *labels, size_t count) {
    uint32_t lowest = UINT16_MAX, *cursor = &b->cursors[31 - __builtin_clz(count)];
    for (size_t i = 0; i < count; i++) lowest = FT_MIN(lowest, labels[i]);
    size_t word = *cursor > lowest + SEARCH_BACK ? (*cursor - lowest - SEARCH_BACK) / 64 : 0;
    for (; word < MAX_SLOTS / 64; word++) {
        uint64_t fits = ~b->taken_bases[word];
        for (size_t i = 0; fits && i < count; i++) fits &= ~bits_at(b->taken_slots, word * 64 + labels[i]);
        if (!fits) continue;
        uint32_t base = word * 64 + __builtin_ctzll(fits);
        *cursor = FT_MAX(*cursor, base + lowest);
        return base;
    }
    return MAX_SLOTS;
}

// Appends a draft for each child of the node, and moves each child's keys together, keeping their order.
static size_t draft_children(builder *b, draft *parent, draft *children) {
    size_t count = 0;
    for (uint32_t i = parent->first_key; i < parent->end_key; i++) {
        key item = b->keys[i];
        b->moved[i] = item;
        uint16_t label = b->key_labels[item.next];
        if (label == FT_LABEL_END) {
            parent->id = item.id;
            continue;
        }
        if (!b->cursor_of[label]) b->children[count++] = label;
        b->cursor_of[label]++;
    }
    for (uint32_t i = 0, start = parent->first_key; i < count; i++) {
        uint16_t label = b->children[i];
        children[i] = (draft){.node = {.label = label, .parent = parent->slot},
                              .id = FT_NO_ID,
                              .first_key = start,
                              .end_key = start + b->cursor_of[label]};
        b->cursor_of[label] = start;
        start = children[i].end_key;
    }
    for (uint32_t i = parent->first_key; i < parent->end_key; i++) {
        key item = b->moved[i];
        uint16_t label = b->key_labels[item.next];
        if (label == FT_LABEL_END) continue;
        item.next++;
        b->keys[b->cursor_of[label]] = item;
        b->cursor_of[label]++;
    }
    for (size_t i = 0; i < count; i++) b->cursor_of[b->children[i]] = 0;
    return count;
}

static ft_status place_nodes(builder *b) {
    ft_trie *trie = b->trie;
    trie->slot_count = trie->label_count;
    for (size_t slot = 0; slot < trie->label_count; slot++) set_bit(b->taken_slots, slot);
    set_bit(b->taken_bases, 0);
    b->draft_count = 1;
    for (size_t i = 0; i < b->draft_count; i++) {
        draft *drafts = ft_buffer_reserve(&b->drafts, (b->draft_count + trie->label_count) * sizeof *drafts);
        if (!drafts) return FT_NO_MEMORY;
        if (!i) drafts[0] = (draft){.node.label = FT_NO_LABEL, .id = FT_NO_ID, .end_key = b->key_count};
        draft *children = drafts + b->draft_count;
        size_t count = draft_children(b, &drafts[i], children);
        uint32_t base = i && count ? find_base(b, b->children, count) : 0;
        drafts[i].node.base = base;
        if (base >= MAX_SLOTS) return FT_BAD_TABLE;
        set_bit(b->taken_bases, base);
        for (draft *child = children; child < children + count; child++) {
            child->slot = base + child->node.label;
            assert(!i || !(bits_at(b->taken_slots, child->slot) & 1));
            set_bit(b->taken_slots, child->slot);
            drafts[i].node.signature |= 1 << (child->node.label & 15);
        }
        b->draft_count += count;
        trie->slot_count = FT_MAX(trie->slot_count, base + trie->label_count);
    }
    return FT_OK;
}

static ft_status fill_tables(builder *b) {
    ft_trie *trie = b->trie;
    trie->nodes = ft_table_new(trie->slot_count * (sizeof *trie->nodes + sizeof *trie->ids));
    if (!trie->nodes) return FT_NO_MEMORY;
    trie->ids = (uint32_t *)(trie->nodes + trie->slot_count);
    for (size_t slot = 0; slot < trie->slot_count; slot++) {
        trie->nodes[slot].label = FT_NO_LABEL;
        trie->ids[slot] = FT_NO_ID;
    }
    const draft *drafts = b->drafts.data;
    for (size_t i = 0; i < b->draft_count; i++) {
        trie->nodes[drafts[i].slot] = drafts[i].node;
        trie->nodes[drafts[i].slot].next = i + 1 < b->draft_count ? drafts[i + 1].slot : FT_TRIE_ROOT;
        trie->ids[drafts[i].slot] = drafts[i].id;
    }
    return FT_OK;
}

static ft_status build(builder *b, const ft_strings *tokens, const uint8_t *prefix, size_t prefix_size) {
    FT_TRY(number_characters(b->trie, tokens));
    FT_TRY(list_keys(b, tokens, prefix, prefix_size));
    FT_TRY(place_nodes(b));
    return fill_tables(b);
}

ft_status ft_trie_build(ft_trie *trie, const ft_strings *tokens, const uint8_t *prefix, size_t prefix_size) {
    *trie = (ft_trie){0};
    if (!ft_strings_valid(tokens) || tokens->count > FT_MAX_IDS || tokens->size > FT_MAX_TEXT_BYTES ||
        (prefix && !ft_utf8_valid(prefix, prefix_size)))
        return FT_BAD_TABLE;
    builder *b = calloc(1, sizeof *b);
    if (!b) return FT_NO_MEMORY;
    b->trie = trie;
    ft_status status = build(b, tokens, prefix, prefix_size);
    free(b->key_labels);
    free(b->keys);
    free(b->moved);
    ft_buffer_free(&b->drafts);
    free(b);
    return status;
}

void ft_trie_save(const ft_trie *trie, ft_image *image) {
    ft_image_table(image, &trie->nodes, trie->slot_count * sizeof *trie->nodes);
    ft_image_table(image, &trie->ids, trie->slot_count * sizeof *trie->ids);
    ft_image_table(image, &trie->labels, (trie->code_limit + 1) * sizeof *trie->labels);
}

void ft_trie_free(ft_trie *trie) {
    ft_table_free(trie->nodes);
    free(trie->labels);
}
