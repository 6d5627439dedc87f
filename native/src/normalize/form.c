// NFC, NFD, NFKC and NFKD. Nothing moves or composes across the start of a character without
// FT_ENTRY_FOLLOWS, so each cluster between two such starts is decomposed, ordered and composed on its own.
// The cost is linear, however long a cluster is.
#include "normalize/pass.h"

enum { RANKS = 64 };

// Stock gives the result's characters their origins by position, not by identity. Each element uses up the
// next `takes` characters of the source, and has the origin of the first. One that takes none (the second
// part of a decomposition) has the origin of the last one taken.
typedef struct {
    uint32_t code, entry, takes;
} element;

typedef struct {
    element *elements; // with room for twice the count
    size_t count;
    bool changed;
} cluster;

static unsigned rank_of(element item) {
    return item.entry & (RANKS - 1);
}

// Reads from `start` to the cluster's end, and gives that in `end`.
static ft_status decompose(const ft_step *step, ft_view text, size_t start, size_t *end, ft_buffer *work,
                           cluster *out) {
    size_t at = start;
    for (size_t size; at < text.length; at += size) {
        uint32_t entry = ft_entry_at(step, text.bytes + at), index = entry >> FT_ENTRY_STRING_SHIFT;
        if (at > start && !(entry & FT_ENTRY_FOLLOWS)) break;
        size = ft_utf8_length(text.bytes[at]);
        ft_string parts = index ? ft_step_string(step, index) : (ft_string){text.bytes + at, size};
        out->changed |= index != 0;
        out->elements = ft_buffer_reserve(work, 2 * (out->count + parts.length) * sizeof(element));
        if (!out->elements) return FT_NO_MEMORY;
        for (size_t i = 0; i < parts.length; i += ft_utf8_length(parts.bytes[i])) {
            uint32_t code = ft_utf8_decode(parts.bytes + i);
            out->elements[out->count++] =
                (element){code, index ? ft_entry_of(step->entries, code) : entry, !i};
        }
    }
    *end = at;
    return FT_OK;
}

// A stable counting sort.
static void sort_marks(element *marks, size_t count, element *spare) {
    uint32_t next_free[RANKS + 1] = {0};
    for (size_t i = 0; i < count; i++) next_free[rank_of(marks[i]) + 1]++;
    for (size_t rank = 1; rank < RANKS; rank++) next_free[rank] += next_free[rank - 1];
    for (size_t i = 0; i < count; i++) {
        size_t index = next_free[rank_of(marks[i])]++;
        spare[index] = marks[i];
    }
    memcpy(marks, spare, count * sizeof *marks);
}

static void order(cluster *all) {
    element *items = all->elements;
    for (size_t start = 0, end; start < all->count; start = end + 1) {
        bool sorted = true;
        for (end = start; end < all->count && rank_of(items[end]); end++)
            sorted &= end == start || rank_of(items[end - 1]) <= rank_of(items[end]);
        if (sorted) continue;
        sort_marks(items + start, end - start, items + all->count);
        all->changed = true;
    }
}

// What two characters compose to, or 0.
static uint32_t composite(const ft_step *step, uint32_t first, uint32_t second) {
    uint32_t initial = first - 0x1100, vowel = second - 0x1161, syllable = first - 0xAC00;
    if (initial < 19 && vowel < 21) return 0xAC00 + (initial * 21 + vowel) * 28;
    if (syllable < 19 * 21 * 28 && syllable % 28 == 0 && second - 0x11A8 < 27) return first + second - 0x11A7;
    return ft_step_lookup(step, first, second, 0);
}

static void compose(const ft_step *step, cluster *all) {
    element *items = all->elements, *starter = NULL;
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++) {
        element item = items[i];
        bool open = starter && starter->entry & FT_ENTRY_LEADS &&
                    (starter == &items[count - 1] || rank_of(items[count - 1]) < rank_of(item));
        uint32_t code = open ? composite(step, starter->code, item.code) : 0;
        if (code) {
            *starter = (element){code, ft_entry_of(step->entries, code), starter->takes + item.takes};
            all->changed = true;
        } else {
            if (!rank_of(item)) starter = &items[count];
            items[count++] = item;
        }
    }
    all->count = count;
}

FT_INLINE ft_status write_cluster(ft_pass *pass, size_t start, size_t end, cluster all) {
    size_t size = 0;
    for (size_t i = 0; i < all.count; i++) size += ft_utf8_encode(all.elements[i].code, (uint8_t[4]){0});
    FT_TRY(ft_pass_drop(pass, start, end, size));
    for (size_t i = 0, next = start; i < all.count; i++) {
        element item = all.elements[i];
        size_t from = next - (!item.takes && next > start);
        ft_pass_advance(pass, ft_utf8_encode(item.code, pass->bytes + pass->length), from);
        for (; item.takes; item.takes--) next += ft_utf8_length(pass->source.bytes[next]);
        assert(next <= end);
    }
    return FT_OK;
}

ft_status ft_normalize_form(const ft_step *step, ft_view *text, ft_normalizer_scratch *scratch) {
    uint32_t found[FT_SCAN_ROOM];
    ft_pass pass = ft_pass_begin(step, *text, found, scratch);
    const uint8_t *bytes = text->bytes;
    for (size_t at; ft_pass_next(&pass, &at);) {
        ft_char here = ft_char_at(step->entries, bytes + at);
        if (!(here.entry & FT_ENTRY_FLAGGED)) continue;
        uint32_t index = here.entry >> FT_ENTRY_STRING_SHIFT;
        size_t start = at, next = at + here.size;
        bool alone = next == text->length || !(ft_entry_at(step, bytes + next) & FT_ENTRY_FOLLOWS);
        // The character before was not flagged, or its cluster would have included this one. So it stays as
        // it is, unless this one or a later one composes with it, or with a part of it.
        if (here.entry & FT_ENTRY_FOLLOWS && at > pass.resume) {
            size_t before = ft_utf8_previous(bytes, at);
            if (ft_entry_at(step, bytes + before) & FT_ENTRY_LEADS) start = before;
        }
        if (start == at && alone) {
            if (!index) continue;
            // A lone character's decomposition is in order already, and final unless its parts compose.
            ft_string parts = ft_step_string(step, index);
            if (!step->key_count || parts.length == ft_utf8_length(parts.bytes[0])) {
                FT_TRY(ft_pass_replace(&pass, at, next, parts, at));
                continue;
            }
        }
        cluster all = {0};
        size_t end;
        FT_TRY(decompose(step, *text, start, &end, &scratch->buffers[FT_WORK_BUFFER], &all));
        order(&all);
        compose(step, &all);
        if (all.changed) FT_TRY(write_cluster(&pass, start, end, all));
        pass.resume = end;
    }
    return ft_pass_end(&pass, text);
}
