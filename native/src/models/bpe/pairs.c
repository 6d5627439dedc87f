// Builds the perfect hash: the fullest buckets choose their pilots first, while most slots are free.
#include "models/bpe/pairs.h"

enum { FULLEST_BUCKET = 24, ATTEMPTS = 32 };

static const uint64_t empty_slot = ~0ull; // gives FT_NO_SYMBOL or more for every key

typedef struct {
    const ft_merge *merges;
    uint32_t *first, *next; // each bucket's merges, as a list; indices count from 1
    uint8_t *sizes, *taken;
} buckets;

static uint64_t key_of(const ft_merge *merge) {
    return ft_pair_key(merge->left, merge->right);
}

static bool place_bucket(ft_pairs *pairs, const buckets *all, size_t bucket) {
    uint64_t entries[FULLEST_BUCKET];
    uint32_t hashes[FULLEST_BUCKET], slots[FULLEST_BUCKET], size = 0;
    for (uint32_t i = all->first[bucket]; i; i = all->next[i]) {
        assert(size < FULLEST_BUCKET);
        const ft_merge *merge = all->merges + i - 1;
        entries[size] = key_of(merge) | (uint64_t)merge->merged << 2 * FT_SYMBOL_BITS;
        hashes[size] = ft_pair_hash(pairs, key_of(merge));
        size++;
    }
    for (uint32_t pilot = 0; pilot <= UINT16_MAX; pilot++) {
        uint32_t placed = 0;
        for (; placed < size; placed++) {
            uint32_t slot = ft_piloted_slot(hashes[placed], pilot, pairs->slot_count);
            if (all->taken[slot]) break;
            all->taken[slot] = true;
            slots[placed] = slot;
        }
        if (placed == size) {
            pairs->pilots[bucket] = pilot;
            for (uint32_t i = 0; i < size; i++) {
                pairs->slots[slots[i]] = entries[i];
                pairs->pilots[bucket] |= ft_filter_bits(hashes[i]);
            }
            return true;
        }
        for (uint32_t i = 0; i < placed; i++) all->taken[slots[i]] = false;
    }
    return false;
}

static bool place_all(ft_pairs *pairs, const buckets *all, size_t count, size_t bucket_count) {
    memset(all->first, 0, bucket_count * sizeof(uint32_t));
    memset(all->sizes, 0, bucket_count);
    memset(all->taken, 0, pairs->slot_count);
    for (size_t i = 0; i < pairs->slot_count; i++) pairs->slots[i] = empty_slot;
    for (size_t i = 1; i <= count; i++) {
        size_t bucket = ft_pair_bucket(pairs, key_of(all->merges + i - 1));
        all->sizes[bucket]++;
        if (all->sizes[bucket] > FULLEST_BUCKET) return false;
        all->next[i] = all->first[bucket];
        all->first[bucket] = i;
    }
    for (unsigned size = FULLEST_BUCKET; size; size--)
        for (size_t bucket = 0; bucket < bucket_count; bucket++)
            if (all->sizes[bucket] == size && !place_bucket(pairs, all, bucket)) return false;
    return true;
}

ft_status ft_pairs_init(ft_pairs *pairs, const ft_merge *merges, size_t count) {
    size_t bucket_count = 2;
    for (pairs->bucket_shift = 63; bucket_count * 5 < count; pairs->bucket_shift--) bucket_count *= 2;
    pairs->slot_count = count + count / 8 + 16;
    pairs->slots = ft_table_new(pairs->slot_count * sizeof(uint64_t) + bucket_count * sizeof(uint32_t));
    buckets all = {merges, malloc(bucket_count * sizeof(uint32_t)), malloc((count + 1) * sizeof(uint32_t)),
                   malloc(bucket_count), malloc(pairs->slot_count)};
    ft_status status =
        pairs->slots && all.first && all.next && all.sizes && all.taken ? FT_BAD_TABLE : FT_NO_MEMORY;
    pairs->multiplier = 1;
    for (int attempt = 0; status == FT_BAD_TABLE && attempt < ATTEMPTS; attempt++) {
        pairs->pilots = (uint32_t *)(pairs->slots + pairs->slot_count);
        pairs->multiplier *= 0xD6E8FEB86659FD93;
        if (place_all(pairs, &all, count, bucket_count)) status = FT_OK;
    }
    for (size_t i = 0; FT_CHECKED && status == FT_OK && i < count; i++)
        assert(ft_pair_find(pairs, merges[i].left, merges[i].right) == merges[i].merged);
    free(all.first);
    free(all.next);
    free(all.sizes);
    free(all.taken);
    return status;
}

void ft_pairs_save(const ft_pairs *pairs, ft_image *image) {
    ft_image_table(image, &pairs->slots, pairs->slot_count * sizeof *pairs->slots);
    ft_image_table(image, &pairs->pilots, sizeof *pairs->pilots << (64 - pairs->bucket_shift));
}

void ft_pairs_clear(ft_pairs *pairs) {
    ft_table_free(pairs->slots);
}
