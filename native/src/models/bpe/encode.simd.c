// The words that the cache lacks. A word that is a token takes one lookup. The others become jobs that merge
// in lockstep; a long one is first cut where no merge can join the two sides.
#include "base/utf8.h"
#include "models/bpe/lockstep.h"

enum { LOOKAHEAD = 64 };

// Gives each word that is one token its id, and the others a count of zero.
static void find_whole_words(const ft_vocabulary *vocabulary, ft_word *words, size_t count) {
    uint64_t hashes[LOOKAHEAD];
    for (size_t i = 0; i < count; i++) {
        hashes[i] = ft_hash(words[i].bytes, FT_MIN(words[i].length, vocabulary->longest));
        __builtin_prefetch(ft_vocabulary_home(vocabulary, hashes[i]));
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t slot = *ft_vocabulary_home(vocabulary, hashes[i]);
        __builtin_prefetch(ft_vocabulary_record(vocabulary, (uint8_t)slot == (uint8_t)hashes[i] ? slot : 0));
    }
    for (size_t i = 0; i < count; i++) {
        const ft_record *record = ft_vocabulary_find(vocabulary, words[i].bytes, words[i].length, hashes[i]);
        words[i].count = record && record->whole;
        if (words[i].count) words[i].ids[0] = record->id;
    }
}

// Both return the number of symbols, or 0 if the vocabulary lacks a unit. They may write two symbols more.
FT_INLINE uint32_t spell_bytes(const ft_bpe *bpe, const uint8_t *bytes, uint32_t length, uint32_t *symbols) {
    const uint32_t *units = bpe->unit_symbols;
    uint32_t count = 0, known = 1;
    for (uint32_t i = 0; i < length;) {
        uint32_t lead = bytes[i], size = lead < 0xE0 ? 2 : 3;
        known &= (symbols[count] = units[lead]) != 0;
        if (lead < 0xC0 || lead >= 0xF0 || i + size > length) {
            i++, count++;
            continue;
        }
        const ft_whole_character *character = bpe->whole_characters + ft_utf8_decode(bytes + i);
        uint32_t robbed = (character->thieves_before >> (bytes[i - !!i] & 63) & !!i) |
                          (character->thieves_after >> (bytes[i + size] & 31) & (i + size < length));
        bool whole = !robbed & (character->symbol != 0);
        known &= (symbols[count + 1] = units[bytes[i + 1]]) != 0;
        known &= (symbols[count + 2] = units[bytes[i + size - 1]]) != 0;
        symbols[count] = whole ? character->symbol : symbols[count];
        count += whole ? 1 : size;
        i += size;
    }
    return known ? count : 0;
}

FT_INLINE uint32_t spell_characters(const ft_bpe *bpe, const uint8_t *bytes, uint32_t length,
                                    uint32_t *symbols) {
    uint32_t count = 0, known = 1;
    for (uint32_t i = 0; i < length; i += ft_utf8_length(bytes[i]))
        known &= (symbols[count++] = bpe->unit_symbols[ft_utf8_decode(bytes + i)]) != 0;
    return known ? count : 0;
}

static bool can_join(const ft_bpe *bpe, uint32_t left, uint32_t right) {
    uint32_t bit = ft_join_bit(bpe, left, right);
    return bpe->joins[bit / 64] >> bit % 64 & 1;
}

// The length of the next piece of a long word: the longest that fits a job, or else the shortest.
static uint32_t piece_length(const ft_bpe *bpe, const uint32_t *symbols, uint32_t count) {
    uint32_t length = FT_JOB_SYMBOLS;
    while (length && can_join(bpe, symbols[length - 1], symbols[length])) length--;
    if (length) return length;
    for (length = FT_JOB_SYMBOLS + 1; length < count && can_join(bpe, symbols[length - 1], symbols[length]);)
        length++;
    return length;
}

static ft_status merge_now(const ft_bpe *bpe, ft_word *word, uint32_t *symbols, uint32_t *positions,
                           uint32_t count, ft_bpe_scratch *scratch) {
    FT_TRY(ft_merge_by_heap(&bpe->pairs, symbols, positions, &count, &scratch->heap));
    for (uint32_t i = 0; i < count; i++) word->ids[word->count++] = bpe->ids[symbols[i]];
    for (uint32_t i = 0; positions && i < count; i++)
        word->ranges[i] = (ft_span){positions[i], positions[i + 1]};
    return FT_OK;
}

static ft_status merge_word(const ft_bpe *bpe, ft_word *word, ft_lockstep *queue, ft_bpe_scratch *scratch) {
    const ft_pairs pairs = bpe->pairs;
    uint32_t *symbols = ft_buffer_reserve(&scratch->symbols, (word->length + 1) * sizeof(uint32_t)),
             *positions = NULL;
    if (!symbols) return FT_NO_MEMORY;
    uint32_t count = 0;
    if (word->ranges) {
        if (!(positions = ft_buffer_reserve(&scratch->positions, (word->length + 1) * sizeof(uint32_t))))
            return FT_NO_MEMORY;
    } else {
        count = (bpe->byte_level ? spell_bytes : spell_characters)(bpe, word->bytes, word->length, symbols);
    }
    if (!count) FT_TRY(ft_spell_word(bpe, word, symbols, positions, &count));
    if (positions) return merge_now(bpe, word, symbols, positions, count, scratch);

    for (uint32_t length; count; symbols += length, count -= length) {
        length = count <= FT_JOB_SYMBOLS ? count : piece_length(bpe, symbols, count);
        if (queue->job_count == FT_JOBS ||
            (length > FT_JOB_SYMBOLS && queue->job_count && queue->jobs[queue->job_count - 1].word == word))
            ft_finish_jobs(queue, bpe);
        if (length > FT_JOB_SYMBOLS) {
            FT_TRY(merge_now(bpe, word, symbols, NULL, length, scratch));
        } else {
            memcpy(queue->jobs[queue->job_count].symbols + 1, symbols, FT_JOB_SYMBOLS * sizeof(uint32_t));
            ft_start_job(queue, &pairs, word, length);
        }
    }
    return FT_OK;
}

ft_status FT_KERNEL(ft_bpe_encode)(const ft_bpe *bpe, ft_word *words, size_t count, ft_bpe_scratch *scratch) {
    uint8_t *memory = ft_buffer_reserve(&scratch->queue, sizeof(ft_lockstep));
    if (!memory) return FT_NO_MEMORY;
    ft_lockstep *queue = (ft_lockstep *)(memory + -(uintptr_t)memory % _Alignof(ft_lockstep));
    queue->job_count = queue->lookup_count = 0;
    memset(queue->running_count, 0, sizeof queue->running_count);
    for (size_t i = 0; i < count; i++) {
        if (i % LOOKAHEAD == 0) find_whole_words(&bpe->vocabulary, words + i, FT_MIN(count - i, LOOKAHEAD));
        if (!words[i].count)
            FT_TRY(merge_word(bpe, words + i, queue, scratch));
        else if (words[i].ranges)
            words[i].ranges[0] = (ft_span){0, words[i].length};
    }
    if (queue->job_count) ft_finish_jobs(queue, bpe);
    return FT_OK;
}
