// Byte-pair encoding, over bytes or over characters.
//
// Stock merges the best-ranked pair, the leftmost first, until none is left. Whatever surrounds a token, the
// merges inside it come in the order that they take when its bytes stand alone. So only one listed merge can
// ever form a given token, and the others can be dropped. Each token that can be formed then gets a symbol,
// numbered by the rank of its merge, and one lookup gives both the priority and the product.
#pragma once

#include "base/image.h"
#include "fasttok/pipeline.h"
#include "models/bpe/pairs.h"
#include "models/bpe/vocabulary.h"
#include "models/word.h"
#include "simd/byte_set.h"
#include "simd/dispatch.h"

// A thief of a character is a byte beside it that could merge with one of its bytes before it is complete.
typedef struct {
    uint64_t before; // bit (byte & 63)
    uint32_t after;  // bit (byte & 31)
} ft_thieves;

enum { FT_THIEF_SETS = 1 << (32 - FT_SYMBOL_BITS) };

// In a byte-level vocabulary, the characters below U+10000 that may start as one symbol, if no thief is
// beside them. Many have the same thieves, and sharing those keeps the table in the processor's cache.
typedef struct {
    uint32_t by_code[0x10000]; // the symbol, and above it the number of its thieves; 0 if there is none
    ft_thieves thieves[FT_THIEF_SETS];
} ft_whole_characters;

// The first and the last of the units that a symbol was merged from.
typedef struct {
    uint32_t first, last;
} ft_edges;

enum { FT_JOIN_BITS = 20, FT_LONE_BITS = 9 };

typedef struct {
    ft_vocabulary vocabulary;
    // With ignore_merges, a word that is a token is that token, even if its own bytes do not merge into it.
    // This is a filter of those lone tokens.
    uint64_t lone_tokens[1 << FT_LONE_BITS];
    ft_pairs pairs;
    uint32_t *ids; // by symbol
    size_t symbol_count;

    // A unit is a byte in a byte-level vocabulary and a character otherwise. Symbol 0 means none.
    bool byte_level;
    uint32_t *unit_symbols;
    // With a suffix: the symbols of a word's inner units, and then those of its last one. unit_symbols then
    // stays empty, so that only ft_first_symbols knows a word's symbols.
    uint32_t *suffixed_symbols;
    uint32_t fallback_symbols[256], unk_symbol;
    bool has_unk, fuse_unk;
    ft_whole_characters *whole_characters;
    ft_byte_set known_ascii;
    uint32_t ascii_pairs[128][128]; // the merged symbol, or FT_NO_SYMBOL

    ft_edges *edges; // by symbol
    uint64_t *joins; // a filter of the pairs of units that some merge joins
} ft_bpe;

ft_status ft_bpe_new(const ft_bpe_spec *spec, ft_bpe **bpe);
void ft_bpe_save(ft_bpe *const *field, ft_image *image);
void ft_bpe_free(ft_bpe *bpe);

typedef struct {
    ft_buffer symbols, positions, heap, queue;
} ft_bpe_scratch;

// `are_frequent` changes only the speed: it says that most of the words are frequent ones.
FT_DECLARE_KERNEL(ft_status, ft_bpe_encode,
                  (const ft_bpe *bpe, ft_word *words, size_t count, bool are_frequent,
                   ft_bpe_scratch *scratch, ft_poll *poll));

// ---- Parts

FT_INLINE size_t ft_unit_count(bool byte_level) {
    return byte_level ? 256 : FT_CODE_POINTS;
}

// The length of a token without the suffix that ends a word.
FT_INLINE size_t ft_stem_length(const ft_bpe_spec *spec, const uint8_t *bytes, size_t length) {
    size_t size = spec->suffix_size;
    return size && length > size && !memcmp(bytes + length - size, spec->suffix, size) ? length - size
                                                                                       : length;
}

// The merges that can happen, best first, in terms of ids. The caller frees the list.
ft_status ft_find_live_merges(const ft_bpe_spec *spec, const ft_vocabulary *vocabulary, ft_merge **merges,
                              size_t *count);

ft_status ft_find_whole_characters(ft_bpe *bpe, const ft_merge *merges, size_t count,
                                   const ft_strings *tokens);

// The word's first symbols in the general case, unknown units included. If `positions` is not NULL, symbol i
// covers the bytes from positions[i] to positions[i + 1].
ft_status ft_first_symbols(const ft_bpe *bpe, const ft_word *word, uint32_t *symbols, uint32_t *positions,
                           uint32_t *count);

// Symbols to be merged, and if ranges are wanted their positions, as ft_first_symbols gives them.
typedef struct {
    const uint32_t *symbols, *positions;
    uint32_t count;
} ft_symbol_run;

// Merges any number of symbols, and appends the tokens to the word's.
ft_status ft_merge_long_word(const ft_bpe *bpe, ft_symbol_run run, ft_word *word, ft_buffer *scratch,
                             ft_poll *poll);

// A token's two bits in the filter of lone tokens, from its length and its first eight bytes.
typedef struct {
    size_t index;
    uint64_t bits;
} ft_lone_bits;

FT_INLINE ft_lone_bits ft_lone_bits_of(const uint8_t *bytes, size_t length) {
    uint64_t hash = ((ft_load64(bytes) & ft_first_bytes[FT_MIN(length, 8)][0]) + length) * 0x9E3779B97F4A7C15;
    return (ft_lone_bits){hash >> (64 - FT_LONE_BITS), 1ull << (hash >> 49 & 63) | 1ull << (hash >> 43 & 63)};
}

FT_INLINE uint32_t ft_join_bit(const ft_bpe *bpe, uint32_t left, uint32_t right) {
    return ft_pair_key(bpe->edges[left].last, bpe->edges[right].first) * 0x9E3779B97F4A7C15 >>
           (64 - FT_JOIN_BITS);
}
