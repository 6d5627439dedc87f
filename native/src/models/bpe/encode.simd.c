// The words that the cache lacks become jobs that merge in lockstep; a long one is first cut where no merge
// can join the two sides.
//
// Frequent words are mostly tokens, so they are first looked up in the vocabulary. For rare words its two
// cold reads cost more than merging the few tokens among them, so only lone tokens (see bpe.h) are looked up.
#include "base/utf8.h"
#include "models/bpe/lockstep.h"

enum { LOOKAHEAD = 64 };

// Gives each word that is one token its id.
static void find_whole_words(const ft_vocabulary *vocabulary, ft_word *words, size_t count) {
    uint64_t hashes[LOOKAHEAD];
    for (size_t i = 0; i < count; i++) {
        hashes[i] =
            ft_vocabulary_hash(vocabulary, words[i].bytes, FT_MIN(words[i].length, vocabulary->longest));
        ft_prefetch(ft_vocabulary_home(vocabulary, hashes[i]));
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t slot = *ft_vocabulary_home(vocabulary, hashes[i]);
        ft_prefetch(ft_vocabulary_record(vocabulary, (uint8_t)slot == (uint8_t)hashes[i] ? slot : 0));
    }
    for (size_t i = 0; i < count; i++) {
        const ft_record *record = ft_vocabulary_find(vocabulary, words[i].bytes, words[i].length, hashes[i]);
        if (!record || !record->whole) continue;
        words[i].count = 1;
        words[i].ids[0] = record->id;
        if (words[i].ranges) words[i].ranges[0] = (ft_span){0, words[i].length};
    }
}

FT_INLINE bool may_be_lone_token(const ft_bpe *bpe, const ft_word *word) {
    ft_lone_bits lone = ft_lone_bits_of(word->bytes, word->length);
    return !(lone.bits & ~bpe->lone_tokens[lone.index]);
}

// Returns whether it is a symbol, and not the 0 of a unit that the vocabulary lacks.
FT_INLINE bool put_symbol(uint32_t *out, uint32_t symbol) {
    *out = symbol;
    return symbol != 0;
}

FT_INLINE uint32_t symbols_of_bytes(const ft_bpe *bpe, const uint8_t *bytes, uint32_t length,
                                    uint32_t *restrict symbols) {
    const uint32_t *units = bpe->unit_symbols;
    const ft_whole_characters *characters = bpe->whole_characters;
    uint32_t *next = symbols;
    bool known = true;
    uint64_t before = 0; // the bit of the byte before, among the thieves
    for (const uint8_t *end = bytes + length; bytes < end; before = 1ull << (bytes[-1] & 63)) {
        uint32_t lead = *bytes, size = lead < 0xE0 ? 2 : 3;
        if (lead - 0xC0 < 0x30 && size <= end - bytes) { // a character of two or three bytes
            uint32_t code = (lead & 0x1F) << 6 | (bytes[1] & 0x3F);
            uint32_t whole = characters->by_code[size == 2 ? code : code << 6 | (bytes[2] & 0x3F)];
            const ft_thieves *thieves = characters->thieves + (whole >> FT_SYMBOL_BITS);
            uint32_t after = (uint32_t)(bytes + size < end) << (bytes[size] & 31);
            if (whole && !((thieves->before & before) | (thieves->after & after))) {
                *next++ = whole & FT_NO_SYMBOL;
                bytes += size;
                continue;
            }
            known &= put_symbol(next++, units[*bytes++]);
            if (size == 3) known &= put_symbol(next++, units[*bytes++]);
        }
        known &= put_symbol(next++, units[*bytes++]);
    }
    return known ? next - symbols : 0;
}

FT_INLINE uint32_t symbols_of_characters(const ft_bpe *bpe, const uint8_t *bytes, uint32_t length,
                                         uint32_t *restrict symbols) {
    uint32_t count = 0, known = 1;
    for (uint32_t i = 0; i < length; i += ft_utf8_length(bytes[i]))
        known &= put_symbol(symbols + count++, bpe->unit_symbols[ft_utf8_decode(bytes + i)]);
    return known ? count : 0;
}

// Returns the number of symbols, or 0 if the vocabulary lacks a unit.
FT_INLINE uint32_t known_symbols(const ft_bpe *bpe, const ft_word *word, uint32_t *symbols) {
    return bpe->byte_level ? symbols_of_bytes(bpe, word->bytes, word->length, symbols)
                           : symbols_of_characters(bpe, word->bytes, word->length, symbols);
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
    length = FT_JOB_SYMBOLS + 1;
    while (length < count && can_join(bpe, symbols[length - 1], symbols[length])) length++;
    return length;
}

// The general case: a word of any length, with any units, and with ranges if it asks for them.
static ft_status merge_any_word(const ft_bpe *bpe, ft_word *word, ft_lockstep *queue, ft_bpe_scratch *scratch,
                                ft_poll *poll) {
    size_t size = (word->length + 1) * sizeof(uint32_t);
    uint32_t *symbols = ft_buffer_reserve(&scratch->symbols, size);
    uint32_t *positions = word->ranges ? ft_buffer_reserve(&scratch->positions, size) : NULL;
    if (!symbols || (word->ranges && !positions)) return FT_NO_MEMORY;
    uint32_t count = positions ? 0 : known_symbols(bpe, word, symbols);
    if (!count) FT_TRY(ft_first_symbols(bpe, word, symbols, positions, &count));
    if (positions)
        return ft_merge_long_word(bpe, (ft_symbol_run){symbols, positions, count}, word, &scratch->heap,
                                  poll);

    while (count) {
        uint32_t length = count <= FT_JOB_SYMBOLS ? count : piece_length(bpe, symbols, count);
        bool has_jobs = queue->job_count && queue->jobs[queue->job_count - 1].word == word;
        if (queue->job_count == FT_JOBS || (length > FT_JOB_SYMBOLS && has_jobs)) ft_finish_jobs(queue, bpe);
        if (length > FT_JOB_SYMBOLS) {
            FT_TRY(
                ft_merge_long_word(bpe, (ft_symbol_run){symbols, NULL, length}, word, &scratch->heap, poll));
        } else {
            memcpy(queue->jobs[queue->job_count].symbols + 1, symbols, length * sizeof(uint32_t));
            ft_ask_first_offers(queue, ft_start_job(queue, word, length), length);
            FT_TRY(ft_poll_after(poll, length));
        }
        symbols += length;
        count -= length;
    }
    return FT_OK;
}

// Known ASCII has a symbol for each byte, and its first offers come from a table that stays in cache.
FT_INLINE bool start_ascii_word(const ft_bpe *bpe, ft_word *word, ft_lockstep *queue) {
    if (ft_low_bits(word->length) & ~ft_vec_in_set(ft_vec_load(word->bytes), &bpe->known_ascii)) return false;
    ft_job *job = ft_start_job(queue, word, word->length);
    const uint8_t *bytes = word->bytes;
    uint32_t length = word->length;
    for (uint32_t position = 1; position < length; position++) {
        job->symbols[position] = bpe->unit_symbols[bytes[position - 1]];
        queue->offers[job->first_offer + position] =
            ft_offer(bpe->ascii_pairs[bytes[position - 1]][bytes[position]], position);
    }
    job->symbols[length] = bpe->unit_symbols[bytes[length - 1]];
    return true;
}

FT_INLINE ft_status merge_word(const ft_bpe *bpe, ft_word *word, ft_lockstep *queue, ft_bpe_scratch *scratch,
                               ft_poll *poll) {
    if (word->length > FT_JOB_SYMBOLS || word->ranges) return merge_any_word(bpe, word, queue, scratch, poll);
    if (queue->job_count == FT_JOBS) ft_finish_jobs(queue, bpe);
    if (start_ascii_word(bpe, word, queue)) return FT_OK;
    uint32_t count = known_symbols(bpe, word, queue->jobs[queue->job_count].symbols + 1);
    if (!count) return merge_any_word(bpe, word, queue, scratch, poll);
    ft_ask_first_offers(queue, ft_start_job(queue, word, count), count);
    return FT_OK;
}

ft_status FT_KERNEL(ft_bpe_encode)(const ft_bpe *bpe, ft_word *words, size_t count, bool are_frequent,
                                   ft_bpe_scratch *scratch, ft_poll *poll) {
    uint8_t *memory = ft_buffer_reserve(&scratch->queue, sizeof(ft_lockstep));
    if (!memory) return FT_NO_MEMORY;
    ft_lockstep *queue = (ft_lockstep *)(memory + -(uintptr_t)memory % _Alignof(ft_lockstep));
    queue->job_count = 0;
    queue->lookup_count = 0;
    memset(queue->running_count, 0, sizeof queue->running_count);
    for (size_t i = 0; i < count; i++) {
        if (are_frequent && i % LOOKAHEAD == 0)
            find_whole_words(&bpe->vocabulary, words + i, FT_MIN(count - i, LOOKAHEAD));
        if (!are_frequent && may_be_lone_token(bpe, words + i))
            find_whole_words(&bpe->vocabulary, words + i, 1);
        if (!words[i].count) FT_TRY(merge_word(bpe, words + i, queue, scratch, poll));
    }
    if (queue->job_count) ft_finish_jobs(queue, bpe);
    return FT_OK;
}
