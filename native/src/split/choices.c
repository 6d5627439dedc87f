// Splits on alternatives that the vector stages cannot express: the first that matches at a position wins.
//
// The stage's plane has the characters at which a match may start, and from there the text is read one
// character at a time. Nothing backtracks. A choice that depends on the end of its run remembers that run, so
// that it reads each character twice at most, however often it is tried.
#include "base/utf8.h"
#include "split/matches.h"

typedef struct {
    const ft_choices *choices;
    const uint8_t *text;
    bool bytewise;
    size_t limit; // the end of the piece
} reader;

// What is left of a run of members: `count` characters from `start` to `end`.
typedef struct {
    size_t start, end, count, after_last_edge;
} run;

FT_INLINE size_t size_at(const reader *r, size_t at) {
    return r->bytewise ? 1 : ft_utf8_length(r->text[at]);
}

FT_INLINE bool is_in(const reader *r, uint64_t kinds, size_t at) {
    return at < r->limit &&
           kinds >> r->choices->kinds[r->bytewise ? r->text[at] : ft_utf8_decode(r->text + at)] & 1;
}

// Passes up to `most` characters, or any number if that is 0, and returns how many.
FT_INLINE size_t pass(const reader *r, uint64_t kinds, size_t most, size_t *at) {
    size_t count = 0;
    for (; count <= most - 1 && is_in(r, kinds, *at); count++) *at += size_at(r, *at);
    return count;
}

// These return the end of the match, or 0 if there is none.
static size_t match_literals(const reader *r, const ft_choice *choice, size_t at) {
    const ft_strings *literals = &r->choices->literals;
    for (size_t i = choice->first_literal; i < choice->first_literal + choice->literal_count; i++) {
        const uint8_t *literal = literals->bytes + literals->offsets[i];
        size_t size = literals->offsets[i + 1] - literals->offsets[i];
        if (*literal == r->text[at] && size <= r->limit - at && !memcmp(literal, r->text + at, size))
            return at + size;
    }
    return 0;
}

FT_INLINE size_t match_greedily(const reader *r, const ft_choice *choice, size_t at) {
    if (pass(r, choice->members, choice->most, &at) < choice->least) return 0;
    if ((choice->tail ? pass(r, choice->tail, choice->tail_most, &at) : 0) < choice->tail_least) return 0;
    while (choice->bridge && is_in(r, choice->bridge, at) && is_in(r, choice->members, at + size_at(r, at))) {
        at += size_at(r, at);
        pass(r, choice->members | choice->tail, 0, &at);
    }
    return at;
}

static size_t match_by_ending(const reader *r, const ft_choice *choice, size_t at, run *known) {
    if (at >= known->end) {
        *known = (run){at, at, 0, 0};
        for (; is_in(r, choice->members, known->end); known->count++) {
            bool is_edge = is_in(r, choice->edge, known->end);
            known->end += size_at(r, known->end);
            if (is_edge) known->after_last_edge = known->end;
        }
    }
    for (; known->start < at; known->count--) known->start += size_at(r, known->start);
    if (choice->ending == FT_ENDS_AFTER_EDGE) return known->after_last_edge > at ? known->after_last_edge : 0;
    if (!known->count) return 0;

    bool edge_follows = is_in(r, choice->edge, known->end);
    size_t most = choice->most ? choice->most : SIZE_MAX, count = FT_MIN(known->count - edge_follows, most);
    if (choice->ending == FT_ENDS_BEFORE_GROUPS) {
        count = (known->count - 1) % choice->group + 1;
        if (edge_follows || count > most || (choice->needs_group && count == known->count)) return 0;
    }
    if (count < choice->least) return 0;
    pass(r, choice->members, count, &at);
    return at;
}

FT_INLINE size_t match(const reader *r, const ft_choice *choice, size_t at, run *known) {
    if (choice->literal_count) return match_literals(r, choice, at);
    if (choice->ending != FT_ENDS_GREEDILY) return match_by_ending(r, choice, at, known);
    size_t end = is_in(r, choice->prefix, at) ? match_greedily(r, choice, at + size_at(r, at)) : 0;
    return end ? end : match_greedily(r, choice, at);
}

FT_INLINE size_t next_wall(const ft_masks *masks, size_t position) {
    size_t b = position / 64;
    uint64_t walls = masks->walls[b] & ~1ull << position % 64;
    while (!walls) {
        b++;
        walls = masks->walls[b];
    }
    return b * 64 + __builtin_ctzll(walls);
}

void ft_find_choices(const ft_masks *masks, const ft_split_spec *stage) {
    const ft_choices *choices = &stage->choices;
    reader r = {choices, masks->text.bytes, stage->bytewise, 0};
    run known[FT_MAX_CHOICES];
    memset(known, 0, choices->count * sizeof *known);
    size_t taken = 0; // the end of the last match
    size_t at = ft_next_in_plane(masks, stage->first_plane, 0);
    while (at != SIZE_MAX) {
        if (at >= r.limit) r.limit = next_wall(masks, at);
        ft_choice_start here = ft_bit(masks->walls, at) ? FT_STARTS_PIECE
                               : at == taken            ? FT_STARTS_SEARCH
                                                        : FT_STARTS_ANYWHERE;
        size_t end = 0;
        for (size_t i = 0; !end && i < choices->count; i++)
            if (choices->items[i].start <= here) end = match(&r, choices->items + i, at, known + i);
        assert(end <= r.limit);
        if (end) {
            ft_mark_match(masks, at, end);
            taken = end;
        }
        at = ft_next_in_plane(masks, stage->first_plane, end ? end : at + size_at(&r, at));
    }
}

static bool choices_valid(const ft_choices *spec, bool bytewise) {
    const ft_strings *literals = &spec->literals;
    if (!spec->kinds || !spec->items || spec->count > FT_MAX_CHOICES || !literals->offsets ||
        !ft_strings_valid(literals))
        return false;
    uint8_t all_kinds = 0;
    for (size_t code = 0; code < (bytewise ? 256 : FT_CODE_POINTS); code++) all_kinds |= spec->kinds[code];
    for (size_t i = 0; i < literals->count; i++) {
        size_t size = literals->offsets[i + 1] - literals->offsets[i];
        if (!size || !(bytewise || ft_utf8_valid(literals->bytes + literals->offsets[i], size))) return false;
    }
    for (const ft_choice *choice = spec->items; choice < spec->items + spec->count; choice++)
        if ((size_t)choice->first_literal + choice->literal_count > literals->count || !choice->least ||
            (choice->ending == FT_ENDS_BEFORE_GROUPS && !choice->group))
            return false;
    return all_kinds < 64;
}

ft_status ft_choices_init(ft_choices *copy, const ft_choices *spec, bool bytewise) {
    if (!choices_valid(spec, bytewise)) return FT_BAD_TABLE;
    *copy = *spec;
    copy->kinds = ft_copy(spec->kinds, bytewise ? 256 : FT_CODE_POINTS);
    copy->items = ft_copy(spec->items, spec->count * sizeof *spec->items);
    copy->literals.bytes = ft_copy(spec->literals.bytes, spec->literals.size);
    copy->literals.offsets = ft_copy(spec->literals.offsets, (spec->literals.count + 1) * sizeof(uint32_t));
    return copy->kinds && copy->items && copy->literals.bytes && copy->literals.offsets ? FT_OK
                                                                                        : FT_NO_MEMORY;
}

void ft_choices_clear(ft_choices *choices) {
    free((void *)choices->kinds);
    free((void *)choices->items);
    free((void *)choices->literals.bytes);
    free((void *)choices->literals.offsets);
}
