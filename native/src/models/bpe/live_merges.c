// Finds the one merge that forms each token, by running plain BPE on the token's own bytes.
#include "base/utf8.h"
#include "models/bpe/bpe.h"

typedef struct {
    uint32_t left_size, next; // `next` is another merge with the same product; ranks count from 1
} listed_merge;

typedef struct {
    const ft_bpe_spec *spec;
    const ft_vocabulary *vocabulary;
    listed_merge *listed;
    uint32_t *last_listed; // by the product's id
} merge_list;

typedef struct {
    uint32_t start, id;
    uint32_t rank, product; // of its merge with the next part
} part;

static const ft_record *find(const merge_list *list, const uint8_t *bytes, size_t length) {
    return ft_vocabulary_find(list->vocabulary, bytes, length,
                              ft_vocabulary_hash(list->vocabulary, bytes, length));
}

static ft_status index_merges(merge_list *list) {
    const ft_strings *merges = &list->spec->merges;
    uint8_t *bytes = ft_copy(merges->bytes, merges->size);
    if (!bytes) return FT_NO_MEMORY;
    for (size_t rank = 1; rank <= merges->count / 2; rank++) {
        const uint32_t *offsets = merges->offsets + 2 * (rank - 1);
        if (offsets[0] == offsets[1] || offsets[1] == offsets[2]) continue;
        const ft_record *product = find(list, bytes + offsets[0], offsets[2] - offsets[0]);
        if (!product) continue;
        list->listed[rank] = (listed_merge){offsets[1] - offsets[0], list->last_listed[product->id]};
        list->last_listed[product->id] = rank;
    }
    free(bytes);
    return FT_OK;
}

static void rank_pair(const merge_list *list, const uint8_t *bytes, part *left) {
    const ft_record *product = find(list, bytes + left->start, left[2].start - left->start);
    left->rank = UINT32_MAX;
    if (!product) return;
    left->product = product->id;
    uint32_t rank = list->spec->ranked_by_id ? product->id + 1 : list->last_listed[product->id];
    while (!list->spec->ranked_by_id && rank && list->listed[rank].left_size != left[1].start - left->start)
        rank = list->listed[rank].next;
    if (rank) left->rank = rank;
}

static uint32_t id_of(const merge_list *list, const uint8_t *bytes, const part *piece) {
    if (piece->id != FT_NO_ID) return piece->id;
    const ft_record *unit = find(list, bytes + piece->start, piece[1].start - piece->start);
    return unit ? unit->id : FT_NO_ID;
}

// Returns the rank of the last merge, or 0 if the token's bytes do not end as this one token. A unit that the
// vocabulary lacks is in no merge, so only the last two parts need their ids.
static uint32_t last_merge(const merge_list *list, const uint8_t *bytes, size_t length, part *parts,
                           ft_merge *merge) {
    size_t count = 0, stem = ft_stem_length(list->spec, bytes, length);
    for (size_t i = 0; i < stem; i += list->spec->byte_level ? 1 : ft_utf8_length(bytes[i]))
        parts[count++] = (part){.start = i, .id = FT_NO_ID};
    parts[count].start = length;
    for (size_t i = 0; i + 1 < count; i++) rank_pair(list, bytes, parts + i);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++) best = parts[i].rank < parts[best].rank ? i : best;
        if (parts[best].rank == UINT32_MAX) break;
        if (count == 2) {
            *merge = (ft_merge){id_of(list, bytes, parts), id_of(list, bytes, parts + 1), parts[0].product};
            return merge->left == FT_NO_ID || merge->right == FT_NO_ID ? 0 : parts[0].rank;
        }
        parts[best].id = parts[best].product;
        count--;
        memmove(parts + best + 1, parts + best + 2, (count - best) * sizeof(part));
        if (best) rank_pair(list, bytes, parts + best - 1);
        if (best + 1 < count) rank_pair(list, bytes, parts + best);
    }
    return 0;
}

ft_status ft_find_live_merges(const ft_bpe_spec *spec, const ft_vocabulary *vocabulary, ft_merge **merges,
                              size_t *count) {
    const ft_strings *tokens = &spec->tokens;
    size_t rank_count = 1 + (spec->ranked_by_id ? tokens->count : spec->merges.count / 2);
    merge_list list = {spec, vocabulary, malloc(rank_count * sizeof(listed_merge)),
                       calloc(tokens->count + 1, sizeof(uint32_t))};
    part *parts = malloc((vocabulary->longest + 1) * sizeof(part));
    uint8_t *bytes = ft_copy(tokens->bytes, tokens->size);
    ft_merge *by_rank = malloc(rank_count * sizeof(ft_merge));
    *merges = by_rank;
    ft_status status = list.listed && list.last_listed && parts && bytes && by_rank ? FT_OK : FT_NO_MEMORY;
    if (status == FT_OK && !spec->ranked_by_id) status = index_merges(&list);
    if (status == FT_OK) {
        memset(by_rank, 0xFF, rank_count * sizeof(ft_merge));
        for (size_t id = 0; id < tokens->count; id++) {
            ft_merge merge;
            size_t length = tokens->offsets[id + 1] - tokens->offsets[id];
            uint32_t rank = last_merge(&list, bytes + tokens->offsets[id], length, parts, &merge);
            if (rank) by_rank[rank] = merge;
        }
        size_t live = 0;
        for (size_t rank = 0; rank < rank_count; rank++)
            if (by_rank[rank].merged != FT_NO_ID) by_rank[live++] = by_rank[rank];
        *count = live;
    }
    free(list.listed);
    free(list.last_listed);
    free(parts);
    free(bytes);
    return status;
}
