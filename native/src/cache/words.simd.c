// Looks a batch of words up in passes. Each pass prefetches for the next and has no branch on the data, so
// the reads overlap; the words that miss go to the model together.
//
// To sort words without a branch, a loop writes each word to every list, and advances only the list that it
// belongs to.
#include "cache/words.h"

#include "cache/slots.h"
#include "simd/vector.h"

enum {
    // How many words behind the making of keys the other steps follow. Even a prefetch is slow if it must
    // wait for its address.
    PREFETCH_LAG = 4 * FT_GROUP,
    PROBE_LAG = 48 * FT_GROUP,
    WARM_CACHE = 8 * FT_SCALE, // words; a cache with fewer still misses frequent ones
};

// The numbers of some of the batch's words.
typedef struct {
    uint32_t *words;
    size_t count;
} word_list;

typedef struct {
    _Alignas(64) ft_word_key keys[FT_WORD_BATCH];
    ft_word_value values[FT_WORD_BATCH];
    ft_word_slot *homes[FT_WORD_BATCH];
    uint8_t away[FT_WORD_BATCH / 8 + 8];   // a bit for each word that is not in its home slot
    uint32_t lists[4][FT_WORD_BATCH + 64]; // for word_lists
    uint16_t first_miss[FT_WORD_BATCH];    // by a few bits of the home's address
    ft_word words[FT_WORD_BATCH];
} lookups;

FT_INLINE void add_if(word_list *list, uint32_t word, bool condition) {
    list->words[list->count] = word;
    list->count += condition;
}

FT_INLINE uint32_t length_of(const ft_word_batch *batch, size_t i) {
    return batch->ends[i] - batch->starts[i];
}

FT_INLINE void prefetch_group(ft_word_slot *const *slots) {
#pragma GCC unroll 8
    for (int i = 0; i < FT_GROUP; i++) ft_prefetch(slots[i]);
}

// Gives each word the value of its home slot, and lists those for which that is wrong. The copies keep the
// loops' invariants in registers.
static __attribute__((noinline)) word_list look_at_home(ft_homes homes, ft_word_batch batch,
                                                        lookups *restrict all) {
    size_t whole_groups = batch.count / FT_GROUP * FT_GROUP, keyed = 0, probed = 0;
    for (; keyed < whole_groups; keyed += FT_GROUP) {
        ft_key_group(&homes, batch.text, batch.starts + keyed, batch.ends + keyed, FT_GROUP,
                     all->keys + keyed, all->homes + keyed);
        if (keyed >= PREFETCH_LAG) prefetch_group(all->homes + keyed - PREFETCH_LAG);
        if (keyed < PROBE_LAG) continue;
        all->away[probed / 8] = ft_probe_group(all->homes + probed, all->keys + probed, all->values + probed);
        probed += FT_GROUP;
    }
    if (keyed < batch.count)
        ft_key_group(&homes, batch.text, batch.starts + keyed, batch.ends + keyed, batch.count - keyed,
                     all->keys + keyed, all->homes + keyed);
    for (size_t first = keyed - FT_MIN(keyed, PREFETCH_LAG); first < batch.count; first += FT_GROUP)
        prefetch_group(all->homes + first);
    for (; probed < batch.count; probed += FT_GROUP)
        all->away[probed / 8] = ft_probe_group(all->homes + probed, all->keys + probed, all->values + probed);

    word_list away = {all->lists[0], 0};
    for (size_t first = 0; first < batch.count; first += 64) {
        uint64_t bits = ft_load64(all->away + first / 8) & ft_low_bits(batch.count - first);
        away.count += ft_list_bits(bits, first, away.words + away.count);
    }
    return away;
}

// Gives a key and a home to those of the listed words that are too long to be keys but can be cached, and
// lists them.
static word_list key_long_words(const ft_homes *homes, const ft_word_batch *batch, lookups *restrict all,
                                word_list away) {
    word_list long_words = {all->lists[1], 0};
    for (size_t w = 0; w < away.count; w++) {
        uint32_t i = away.words[w];
        add_if(&long_words, i,
               length_of(batch, i) - (FT_LONGEST_KEY + 1) < FT_LONGEST_CACHED - FT_LONGEST_KEY);
    }
    for (size_t w = 0; w < long_words.count; w++) {
        uint32_t i = long_words.words[w], length = length_of(batch, i);
        ft_word_key key = {ft_hash(batch->text + batch->starts[i], length),
                           (uint64_t)FT_HASHED << 56 | length};
        all->keys[i] = key;
        all->homes[i] = ft_home(homes, key);
        ft_prefetch(all->homes[i]);
    }
    return long_words;
}

// Looks for word i in the line of its set that starts with slot `which`. If it is there, takes its value, and
// unless that is its home, lists it as a stray: its number times four, plus its slot.
FT_INLINE bool find_in_line(lookups *all, uint32_t i, size_t which, word_list *strays) {
    ft_word_slot *first = ft_in_set(all->homes[i], which);
    bool in_first = ft_same_key(first->key, all->keys[i]);
    bool in_second = ft_same_key(ft_in_set(first, 1)->key, all->keys[i]);
    all->values[i] = ft_in_set(first, in_second)->value;
    add_if(strays, 4 * i + which + in_second, in_second | (in_first & (which != 0)));
    return in_first | in_second;
}

static void bring_home(const lookups *all, word_list strays) {
    for (size_t w = 0; w < strays.count; w++) {
        uint32_t i = strays.words[w] / 4;
        ft_word_slot *home = all->homes[i], *slot = ft_in_set(home, strays.words[w] % 4);
        if (!ft_same_key(slot->key, all->keys[i])) continue; // an earlier exchange has moved it
        ft_word_slot stray = *slot;
        *slot = *home;
        *home = stray;
    }
}

// Searches the listed words' sets, and returns the words that are not there, in the same memory. A word goes
// to the far line only if the near one is full, so otherwise that need not be read.
static word_list look_in_sets(lookups *restrict all, word_list away, bool read_only) {
    word_list missed = {away.words, 0}, far = {all->lists[2], 0}, strays = {all->lists[3], 0};
    for (size_t w = 0; w < away.count; w++) {
        uint32_t i = away.words[w];
        bool found = find_in_line(all, i, 0, &strays);
        bool is_full = ft_line_is_full(all->homes[i]);
        add_if(&missed, i, !found & !is_full);
        add_if(&far, i, !found & is_full);
    }
    for (size_t w = 0; w < far.count; w++) ft_prefetch(ft_in_set(all->homes[far.words[w]], 2));
    for (size_t w = 0; w < far.count; w++)
        add_if(&missed, far.words[w], !find_in_line(all, far.words[w], 2, &strays));
    if (!read_only) bring_home(all, strays);
    return missed;
}

// A long word's key is only a hash. Compares the word with its entry, and takes the value from there.
// Returns how many had an entry.
static size_t check_long_words(const ft_word_batch *batch, lookups *restrict all, word_list long_words,
                               word_list *missed) {
    for (size_t m = 0; m < missed->count; m++) all->values[missed->words[m]].tag = 0;
    word_list found = {long_words.words, 0};
    for (size_t w = 0; w < long_words.count; w++) {
        uint32_t i = long_words.words[w];
        add_if(&found, i, all->values[i].tag == FT_SPILLED);
    }
    for (size_t w = 0; w < found.count; w++) ft_prefetch(all->values[found.words[w]].data);
    for (size_t w = 0; w < found.count; w++) {
        uint32_t i = found.words[w];
        const ft_long_entry *entry = all->values[i].data;
        all->values[i] = entry->value;
        add_if(missed, i, !ft_same_bytes(entry->bytes, batch->text + batch->starts[i], length_of(batch, i)));
    }
    return found.count;
}

FT_INLINE bool same_words(const ft_word_batch *batch, size_t a, size_t b) {
    return length_of(batch, a) == length_of(batch, b) &&
           ft_same_bytes(batch->text + batch->starts[a], batch->text + batch->starts[b], length_of(batch, a));
}

// The first miss of the batch whose home has some address bits in common with word i's.
FT_INLINE uint16_t *first_miss_like(lookups *all, size_t i) {
    return all->first_miss + (uintptr_t)all->homes[i] / sizeof(ft_word_slot) % FT_WORD_BATCH;
}

// A word that is new to the cache often recurs within its batch. Takes these repeats out of the misses, and
// lists each with the earlier word that it equals. A word whose entry of `first_miss` names another word is
// encoded each time, which is only slower.
static void drop_repeats(const ft_word_batch *batch, lookups *restrict all, word_list *missed,
                         word_list *repeats, uint32_t *originals) {
    for (size_t m = missed->count; m; m--) *first_miss_like(all, missed->words[m - 1]) = missed->words[m - 1];
    word_list distinct = {missed->words, 0}, same_keys = {repeats->words, 0};
    for (size_t m = 0; m < missed->count; m++) {
        uint32_t i = missed->words[m], earlier = *first_miss_like(all, i);
        bool has_same_key = (earlier != i) & ft_same_key(all->keys[earlier], all->keys[i]);
        add_if(&same_keys, i, has_same_key);
        add_if(&distinct, i, !has_same_key);
    }
    // Only a short word is its own key.
    for (size_t s = 0; s < same_keys.count; s++) {
        uint32_t i = same_keys.words[s], earlier = *first_miss_like(all, i);
        bool is_repeat = same_words(batch, earlier, i);
        originals[repeats->count] = earlier;
        add_if(repeats, i, is_repeat);
        add_if(&distinct, i, !is_repeat);
    }
    *missed = distinct;
}

static ft_status ask_model(const ft_word_model *model, const ft_word_batch *batch, lookups *all,
                           word_list missed, bool are_frequent, ft_lookup_scratch *scratch) {
    size_t bytes = batch->ends[batch->count - 1] - batch->starts[0];
    uint32_t *ids = ft_buffer_reserve(&scratch->missed_ids, bytes * sizeof(uint32_t));
    if (!ids) return FT_NO_MEMORY;
    for (size_t m = 0; m < missed.count; m++) {
        uint32_t i = missed.words[m];
        all->words[m] =
            (ft_word){.bytes = batch->text + batch->starts[i], .length = length_of(batch, i), .ids = ids};
        ids += length_of(batch, i);
    }
    return ft_encode_words(model, all->words, missed.count, are_frequent, &scratch->model, batch->poll);
}

static ft_status encode_misses(ft_word_cache *cache, const ft_word_model *model, ft_word_batch *batch,
                               lookups *all, word_list missed, ft_lookup_scratch *scratch) {
    word_list repeats = {all->lists[2], 0};
    uint32_t *originals = all->lists[3];
    drop_repeats(batch, all, &missed, &repeats, originals);
    batch->misses = missed.count;
    if (!batch->read_only) cache->missed += missed.count;
    FT_TRY(ask_model(model, batch, all, missed, cache->filled < WARM_CACHE, scratch));
    for (size_t m = 0; m < missed.count; m++) {
        __builtin_prefetch(all->homes[missed.words[FT_MIN(m + 8, missed.count - 1)]]);
        assert(all->words[m].count <= all->words[m].length);
        uint32_t i = missed.words[m];
        ft_quad value = ft_value_of(all->words + m);
        all->values[i].ids = value;
        if (!batch->read_only) ft_remember(cache, all->homes[i], all->keys[i], all->words + m, value);
    }
    for (size_t r = 0; r < repeats.count; r++) all->values[repeats.words[r]] = all->values[originals[r]];
    return FT_OK;
}

ft_status FT_KERNEL(ft_look_up_words)(ft_word_cache *cache, const ft_word_model *model, ft_word_batch *batch,
                                      ft_lookup_scratch *scratch) {
    assert(batch->count && batch->count <= FT_WORD_BATCH);
    uint8_t *memory = ft_buffer_reserve(&scratch->batch, sizeof(lookups));
    if (!memory) return FT_NO_MEMORY;
    lookups *all = (lookups *)(memory + -(uintptr_t)memory % _Alignof(lookups));
    if (ft_arena_is_outdated(cache) && !batch->read_only) ft_recycle_chunk(cache);
    batch->values = all->values;
    batch->misses = 0;

    ft_homes homes = ft_homes_of(cache);
    word_list away = look_at_home(homes, *batch, all);
    if (!away.count) return FT_OK;
    word_list long_words = key_long_words(&homes, batch, all, away);
    word_list missed = look_in_sets(all, away, batch->read_only);
    size_t recalled = long_words.count ? check_long_words(batch, all, long_words, &missed) : 0;
    if (!batch->read_only) ft_count_recalled(cache, recalled);
    return missed.count ? encode_misses(cache, model, batch, all, missed, scratch) : FT_OK;
}

size_t FT_KERNEL(ft_put_all_ids)(const ft_word_value *values, size_t count, uint32_t *ids) {
    uint32_t *out = ids;
    for (size_t first = 0; first < count; first += FT_GROUP) {
        if (count - first >= FT_GROUP && ft_put_group(values + first, &out)) continue;
        for (size_t i = first; i < FT_MIN(first + FT_GROUP, count); i++) out = ft_put_ids(values + i, out);
    }
    return out - ids;
}

// A word's new set is one of a few that are far apart, so the writes form a few ascending streams.
void FT_KERNEL(ft_move_words)(ft_word_cache *cache, ft_word_slot *slots, size_t table_size) {
    enum { STEP = 256 };
    const ft_word_slot *old = cache->slots, *old_end = old + cache->table_size / sizeof *old;
    cache->slots = slots;
    cache->table_size = table_size;
    cache->filled = 0;
    ft_homes homes = ft_homes_of(cache);
    for (; old < old_end; old += STEP) {
        word_list filled = {(uint32_t[STEP]){0}, 0};
        for (uint32_t i = 0; i < STEP; i++) add_if(&filled, i, ft_is_filled(old + i));
        for (size_t w = 0; w < filled.count; w++) {
            const ft_word_slot *slot = old + filled.words[w];
            *ft_claim_slot(cache, ft_home(&homes, slot->key)) = *slot;
        }
    }
}
