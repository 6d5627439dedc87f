// Numbers the symbols and builds the tables that merging reads.
#include "base/utf8.h"
#include "models/bpe/bpe.h"

static bool spec_valid(const ft_bpe_spec *spec) {
    const ft_strings *tokens = &spec->tokens;
    if (!ft_strings_valid(tokens) || !ft_strings_valid(&spec->merges) || tokens->count > FT_MAX_IDS)
        return false;
    for (size_t id = 0; !spec->byte_level && id < tokens->count; id++)
        if (!ft_utf8_valid(tokens->bytes + tokens->offsets[id],
                           tokens->offsets[id + 1] - tokens->offsets[id]))
            return false;
    for (int byte = 0; spec->byte_fallback && byte < 256; byte++)
        if (spec->byte_fallback[byte] != FT_NO_ID && spec->byte_fallback[byte] >= tokens->count) return false;
    if (spec->suffix_size && (!spec->suffix || spec->byte_fallback || spec->ignore_merges ||
                              !(spec->byte_level || ft_utf8_valid(spec->suffix, spec->suffix_size))))
        return false;
    return !spec->has_unk || spec->unk == FT_NO_ID || spec->unk < tokens->count;
}

static uint32_t add_symbol(ft_bpe *bpe, uint32_t id) {
    if (id == FT_NO_ID) return 0;
    uint32_t symbol = bpe->symbol_count++;
    bpe->ids[symbol] = id;
    bpe->edges[symbol] = (ft_edges){symbol, symbol};
    return symbol;
}

// Fallback bytes and unk get symbols that no merge uses: the compiler keeps merges of them from the core.
static void number_units(ft_bpe *bpe, const ft_bpe_spec *spec, uint32_t *symbols) {
    uint32_t *table = bpe->suffixed_symbols ? bpe->suffixed_symbols : bpe->unit_symbols;
    bpe->symbol_count = 1;
    for (size_t id = 0; id < spec->tokens.count; id++) {
        const uint8_t *bytes = spec->tokens.bytes + spec->tokens.offsets[id];
        size_t length = spec->tokens.offsets[id + 1] - spec->tokens.offsets[id];
        size_t stem = ft_stem_length(spec, bytes, length);
        if (!stem || stem != (spec->byte_level ? 1 : ft_utf8_length(bytes[0]))) continue;
        size_t unit = spec->byte_level ? bytes[0] : ft_utf8_decode(bytes);
        bool ends_word = stem < length;
        symbols[id] = add_symbol(bpe, id);
        table[unit + (ends_word ? ft_unit_count(spec->byte_level) : 0)] = symbols[id];
    }
    for (int byte = 0; spec->byte_fallback && byte < 256; byte++)
        bpe->fallback_symbols[byte] = add_symbol(bpe, spec->byte_fallback[byte]);
    if (spec->has_unk) bpe->unk_symbol = add_symbol(bpe, spec->unk);
}

// Rewrites the merges from ids to symbols. A part may rank after its product and have no edges yet, so the
// search for a symbol's first and last units descends until it reaches a symbol that has.
static void number_merges(ft_bpe *bpe, ft_merge *merges, size_t count, uint32_t *symbols) {
    size_t unit_count = bpe->symbol_count;
    for (size_t i = 0; i < count; i++) symbols[merges[i].merged] = add_symbol(bpe, merges[i].merged);
    for (size_t i = 0; i < count; i++)
        merges[i] = (ft_merge){symbols[merges[i].left], symbols[merges[i].right], symbols[merges[i].merged]};
    for (size_t i = 0; i < count; i++) {
        uint32_t first = merges[i].left, last = merges[i].right;
        while (first > merges[i].merged) first = merges[first - unit_count].left;
        while (last > merges[i].merged) last = merges[last - unit_count].right;
        bpe->edges[merges[i].merged] = (ft_edges){bpe->edges[first].first, bpe->edges[last].last};
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t bit = ft_join_bit(bpe, merges[i].left, merges[i].right);
        bpe->joins[bit / 64] |= 1ull << bit % 64;
    }
}

static void mark_whole_words(ft_bpe *bpe, bool ignore_merges, const uint32_t *symbols) {
    for (size_t i = 0; i <= bpe->vocabulary.mask; i++) {
        if (!bpe->vocabulary.slots[i]) continue;
        ft_record *record = ft_vocabulary_record(&bpe->vocabulary, bpe->vocabulary.slots[i]);
        record->whole = ignore_merges || symbols[record->id];
        if (!record->whole || symbols[record->id]) continue;
        ft_lone_bits lone = ft_lone_bits_of(record->bytes, record->length);
        bpe->lone_tokens[lone.index] |= lone.bits;
    }
}

static void tabulate_ascii(ft_bpe *bpe) {
    for (int left = 0; left < 128; left++) {
        if (bpe->unit_symbols[left]) ft_byte_set_add(&bpe->known_ascii, left);
        for (int right = 0; right < 128; right++)
            bpe->ascii_pairs[left][right] =
                ft_pair_find(&bpe->pairs, bpe->unit_symbols[left], bpe->unit_symbols[right]);
    }
}

static ft_status build(ft_bpe *bpe, const ft_bpe_spec *spec, uint32_t *symbols, ft_merge **merges) {
    size_t count, most_symbols = spec->tokens.count + 256 + 2;
    bpe->ids = ft_table_new(most_symbols * sizeof(uint32_t));
    bpe->edges = calloc(most_symbols, sizeof(ft_edges));
    bpe->joins = calloc(1 << FT_JOIN_BITS >> 3, 1);
    bpe->unit_symbols = calloc(ft_unit_count(spec->byte_level), sizeof(uint32_t));
    if (spec->suffix_size) {
        bpe->suffixed_symbols = calloc(2 * ft_unit_count(spec->byte_level), sizeof(uint32_t));
        if (!bpe->suffixed_symbols) return FT_NO_MEMORY;
    }
    if (!bpe->ids || !bpe->edges || !bpe->joins || !bpe->unit_symbols) return FT_NO_MEMORY;
    if (most_symbols >= FT_NO_SYMBOL) return FT_BAD_TABLE;
    FT_TRY(ft_vocabulary_init(&bpe->vocabulary, &spec->tokens));
    FT_TRY(ft_find_live_merges(spec, &bpe->vocabulary, merges, &count));
    number_units(bpe, spec, symbols);
    number_merges(bpe, *merges, count, symbols);
    if (!spec->suffix_size) mark_whole_words(bpe, spec->ignore_merges, symbols);
    FT_TRY(ft_pairs_init(&bpe->pairs, *merges, count));
    tabulate_ascii(bpe);
    if (spec->suffix_size) count = 0; // no character may start whole, since it may be a word's last
    return spec->byte_level ? ft_find_whole_characters(bpe, *merges, count, &spec->tokens) : FT_OK;
}

ft_status ft_bpe_new(const ft_bpe_spec *spec, ft_bpe **result) {
    if (!spec_valid(spec)) return FT_BAD_TABLE;
    ft_bpe *bpe = malloc(sizeof *bpe);
    if (bpe)
        *bpe = (ft_bpe){.byte_level = spec->byte_level, .has_unk = spec->has_unk, .fuse_unk = spec->fuse_unk};
    uint32_t *symbols = calloc(spec->tokens.count + 1, sizeof(uint32_t));
    ft_merge *merges = NULL;
    ft_status status = bpe && symbols ? build(bpe, spec, symbols, &merges) : FT_NO_MEMORY;
    free(symbols);
    free(merges);
    if (status == FT_OK)
        *result = bpe;
    else
        ft_bpe_free(bpe);
    return status;
}

void ft_bpe_save(ft_bpe *const *field, ft_image *image) {
    const ft_bpe *bpe = *field;
    size_t unit_count = ft_unit_count(bpe->byte_level);
    ft_image_record(image, field, sizeof *bpe);
    ft_vocabulary_save(&bpe->vocabulary, image);
    ft_pairs_save(&bpe->pairs, image);
    ft_image_table(image, &bpe->ids, bpe->symbol_count * sizeof *bpe->ids);
    ft_image_table(image, &bpe->whole_characters, sizeof *bpe->whole_characters);
    ft_image_table(image, &bpe->edges, bpe->symbol_count * sizeof *bpe->edges);
    ft_image_table(image, &bpe->joins, 1 << FT_JOIN_BITS >> 3);
    ft_image_table(image, &bpe->unit_symbols, unit_count * sizeof *bpe->unit_symbols);
    ft_image_table(image, &bpe->suffixed_symbols, 2 * unit_count * sizeof *bpe->suffixed_symbols);
}

void ft_bpe_free(ft_bpe *bpe) {
    if (!bpe) return;
    ft_vocabulary_clear(&bpe->vocabulary);
    ft_pairs_clear(&bpe->pairs);
    ft_table_free(bpe->ids);
    ft_table_free(bpe->whole_characters);
    free(bpe->edges);
    free(bpe->joins);
    free(bpe->unit_symbols);
    free(bpe->suffixed_symbols);
    free(bpe);
}
