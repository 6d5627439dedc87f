// A vocabulary as a double-array trie that steps by character.
//
// The vocabulary's characters are numbered as labels, in code point order. A node's child for a label is in
// slot base + label. No two nodes share a base, so the label stored in a slot proves whose child it is. The
// root is slot 0 with base 0, and owns every slot below `label_count`.
#pragma once

#include "base/image.h"
#include "base/utf8.h"

enum {
    FT_LABEL_END,          // after a word; no node has it
    FT_LABEL_FOREIGN,      // a character that no token has; no node has it
    FT_LABEL_CONTINUATION, // leads from the root to the tokens that continue a word
    FT_FIRST_LABEL,
    FT_NO_LABEL = UINT16_MAX,
    FT_MAX_TRIE_DEPTH = UINT16_MAX,
    FT_TRIE_ROOT = 0,
};

typedef struct {
    uint32_t base;
    uint16_t label;     // or FT_NO_LABEL in an empty slot
    uint16_t signature; // bit label % 16 of each child, which spares most failing steps their cache miss
    union {
        struct {
            uint32_t parent, next; // as built: slots, `next` in breadth-first order and ending at the root
        };
        double score; // Unigram's
        struct {
            uint32_t failure, pops; // WordPiece's
        };
    };
} ft_trie_node;

_Static_assert(sizeof(ft_trie_node) == 16, "four nodes share a cache line");

typedef struct {
    ft_trie_node *nodes;
    uint32_t *ids;    // by slot: the token that ends there, or FT_NO_ID
    uint16_t *labels; // by code point, up to and including `code_limit`
    uint32_t code_limit, label_count, slot_count, depth;
} ft_trie;

// Enters the tokens that are not empty. Unless `prefix` is NULL, those that start with it are also entered
// without it, below FT_LABEL_CONTINUATION. Free the trie after a failure too.
ft_status ft_trie_build(ft_trie *trie, const ft_strings *tokens, const uint8_t *prefix, size_t prefix_size);
void ft_trie_save(const ft_trie *trie, ft_image *image);
void ft_trie_free(ft_trie *trie);

// Writes the labels of the text's characters and FT_LABEL_END, and returns the number of characters.
FT_INLINE size_t ft_trie_labels(const ft_trie *trie, const uint8_t *text, size_t size, uint16_t *labels) {
    const uint16_t *table = trie->labels;
    uint16_t *out = labels;
    for (const uint8_t *end = text + size; text < end;) {
        uint32_t code = ft_utf8_decode(text);
        if (*text < 0x80) {
            text += 1;
        } else if (*text < 0xE0) {
            text += 2;
        } else if (*text < 0xF0) {
            text += 3;
        } else {
            text += 4;
            code = FT_MIN(code, trie->code_limit);
        }
        assert(text <= end);
        *out++ = table[code];
    }
    *out = FT_LABEL_END;
    return out - labels;
}

// Whether the node can have a child with this label.
FT_INLINE uint32_t ft_trie_may_have(const ft_trie_node *node, unsigned label) {
    return node->signature >> (label & 15) & 1;
}

// The child's slot, or FT_TRIE_ROOT if there is none.
FT_INLINE uint32_t ft_trie_child(const ft_trie *trie, uint32_t slot, unsigned label) {
    const ft_trie_node *node = &trie->nodes[slot];
    bool found = ft_trie_may_have(node, label) && trie->nodes[node->base + label].label == label;
    return found ? node->base + label : FT_TRIE_ROOT;
}
