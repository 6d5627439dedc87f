// The GPT family of split regexes, as rules over bitmasks. With all its switches the grammar is
//
//     HAN+ | contraction | ascii-punctuation ascii-letter+ | PREFIX? word contraction? | " "? NUMBER{1,n}
//          | " "? OTHER+ tail* | SPACE++$ | SPACE* newline+ | SPACE+(?!\S) | SPACE+
//
// Each rule says where the regex would start a match, given the characters around. One block costs a fixed
// number of operations, plus a step for each apostrophe and unusual digit. Two rules look to the end of a
// run, once for each run.
#include "simd/vector.h"
#include "split/blocks.h"

enum { USUAL_DIGITS = 3 };

// What the regex makes of each byte of a block, where that depends on the text before it.
typedef struct {
    uint64_t blank, newline, number;
    uint64_t body, tail;  // of a punctuation match
    uint64_t lone_prefix; // punctuation that starts a match, and so would join a word after it
    uint64_t letter, space, han, han_number;
    uint64_t gap;             // characters that no alternative matches
    uint64_t prefix;          // characters that a word after them takes
    uint64_t lowered, either; // letters from a lower-case one on; caseless letters before that
    uint64_t ascii_prefix, ascii_word;
} roles;

typedef struct {
    const ft_masks *masks;
    const ft_grammar *grammar;
    unsigned first_plane;
    const ft_block *block;
    size_t base;   // the block's position in the text
    uint64_t open; // bytes that are not walls
    roles now, earlier;
    uint64_t contraction_spill; // the bytes of the next block that end a contraction
    uint32_t digits;            // in the current group; 0 after a Han numeral that is no digit
} scanner;

#define PLANE(name) (s->block->planes[s->first_plane + (name)])
#define NEXT_PLANE(name) (s->block[1].planes[s->first_plane + (name)])
// The bytes that follow a byte with this role, in the same piece.
#define AFTER(role) (ft_following(s->now.role, s->earlier.role) & s->open)
// Extends seeds through a mask, and carries the role on from the block before.
#define FILL(role, seeds, through)                                                                           \
    ft_fill((seeds) | (s->earlier.role >> 63 & (through) & s->open), (through) & s->open)

// Sets body, tail and lone_prefix, and returns the starts of punctuation matches.
//
// Combining marks are in both FT_LETTER and FT_OTHER, and a few Han symbols in both FT_HAN and FT_OTHER. Such
// a character is punctuation only inside a punctuation match. That is circular, but each byte depends on
// earlier bytes alone, so repeating until nothing changes gives the regex's answer.
FT_INLINE uint64_t scan_punctuation(scanner *s, uint64_t han) {
    const ft_grammar *grammar = s->grammar;
    uint64_t marks = PLANE(FT_OTHER) & PLANE(FT_LETTER), symbols = PLANE(FT_OTHER) & han;
    uint64_t certain = PLANE(FT_OTHER) & ~marks & ~symbols, other = certain;
    uint64_t newline = grammar->newline_tail ? s->block->newline : 0;
    uint64_t tail_class = newline | (grammar->slash_tail ? s->block->slash : 0);
    uint64_t after_blank = grammar->blank_before_other ? AFTER(blank) : 0;
    for (;;) {
        s->now.tail = FILL(tail, ft_following(other, s->earlier.body) & s->open & newline, tail_class);
        s->now.body = other & ~s->now.tail;
        uint64_t starts = s->now.body & ~AFTER(body) & ~after_blank;
        s->now.lone_prefix = FILL(lone_prefix, starts & PLANE(FT_WORD_PREFIX), s->block->trail);
        if (FT_LIKELY(!(marks | symbols))) return starts;
        uint64_t glued = ft_fill(AFTER(body) & ~AFTER(lone_prefix) & marks, marks & s->open) |
                         ft_fill((AFTER(body) | after_blank) & symbols, symbols & s->open);
        if (other == (certain | glued)) return starts;
        other = certain | glued;
    }
}

// The bytes of the contraction at an apostrophe, or 0. In any case, U+017F folds to "s".
FT_INLINE unsigned contraction_size(const scanner *s, size_t position) {
    const uint8_t *text = s->masks->text.bytes + position;
    if (ft_bit(s->masks->walls, position + 1)) return 0;
    unsigned fold = s->grammar->any_case ? 0x20 : 0, first = text[1] | fold;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    if (ft_bit(s->masks->walls, position + 2)) return 0;
    unsigned second = text[2] | fold;
    bool long_s = fold && text[1] == 0xC5 && text[2] == 0xBF;
    return long_s || (first == 'l' ? second == 'l' : (first == 'r' || first == 'v') && second == 'e') ? 3 : 0;
}

// Returns the bytes of contractions. With no role of their own, they make whatever follows start a match.
FT_INLINE uint64_t scan_contractions(scanner *s, uint64_t punctuation_starts) {
    uint64_t bytes = s->contraction_spill;
    s->contraction_spill = 0;
    if (s->grammar->contractions == FT_NO_CONTRACTIONS) return 0;
    bool attached = s->grammar->contractions == FT_CONTRACTIONS_ATTACHED;
    uint64_t candidates = s->block->apostrophe & (attached ? AFTER(letter) : punctuation_starts);
    for (; candidates; candidates &= candidates - 1) {
        unsigned i = __builtin_ctzll(candidates);
        if (attached && bytes << 1 >> i & 1) continue; // a word takes one contraction only
        uint64_t run = (1u << contraction_size(s, s->base + i)) - 1;
        bytes |= run << i;
        s->contraction_spill |= run >> 1 >> (63 - i);
    }
    return bytes;
}

// The starts of digit groups in a block whose digits have one byte each. `inner` are the digits that follow
// one. A group starts `most` bytes after the last, so each step carries the starts twice as far as the one
// before.
FT_INLINE uint64_t group_ascii_digits(scanner *s, uint64_t inner, uint32_t most) {
    uint64_t carried = inner & ~(inner + 1); // the rest of a run from the block before
    uint64_t starts = (s->now.number & ~inner) | (carried & 1ull << (most - s->digits));
    uint64_t reach = inner; // digits that have `step` more of their run before them
    for (uint32_t step = 1; step < most; step++) reach &= inner << step;
    if (reach) {
        for (uint32_t step = most; step < 64; step *= 2) {
            starts |= starts << step & reach;
            reach &= reach << step;
        }
    }
    s->digits = FT_MIN((uint32_t)__builtin_clzll(starts | 1) + 1, most); // matters only if a digit is last
    return starts;
}

// Returns the starts of digit groups. A Han numeral where a group would start belongs to a Han run.
FT_INLINE uint64_t scan_numbers(scanner *s, uint64_t han) {
    uint64_t leads = s->now.number & ~s->block->trail, after_number = AFTER(number), starts = 0, numerals = 0;
    uint32_t most = s->grammar->digits;
    if (most <= 1 && !s->grammar->han) {
        starts = most ? leads : leads & ~after_number;
    } else if (most == USUAL_DIGITS && !s->grammar->han && !(s->now.number & s->block->high)) {
        starts = group_ascii_digits(s, leads & after_number, USUAL_DIGITS);
    } else {
        for (; leads; leads &= leads - 1) {
            uint64_t bit = leads & -leads;
            bool continues = !!(after_number & bit) & (s->digits - 1 < most - 1);
            s->digits = continues ? s->digits + 1 : !(han & bit);
            starts |= continues ? 0 : bit;
        }
        numerals = starts & han;
    }
    s->now.han_number = s->grammar->han ? FILL(han_number, numerals, s->block->trail) : 0;
    return starts & ~numerals & ~(s->grammar->blank_before_number ? AFTER(blank) : 0);
}

// The first bytes of the characters in `kind` that have a byte of `followers` right behind them.
FT_INLINE uint64_t last_before(const scanner *s, uint64_t kind, uint64_t followers, uint64_t next_followers) {
    next_followers &= ~s->masks->walls[s->base / 64 + 1];
    uint64_t found = (followers & s->open) >> 1 | next_followers << 63, ahead = next_followers >> 1;
    if (FT_UNLIKELY(kind & s->block->high))
        for (int step = 0; step < 3; step++) {
            ahead &= s->block[1].trail;
            found = (found & ~s->block->trail) | (found & s->block->trail) >> 1 | ahead << 63;
            ahead >>= 1;
        }
    return found & kind;
}

// Whitespace starts a match at the start of its run, after the run's last newline, and at its last character
// if text follows.
FT_INLINE uint64_t scan_spaces(scanner *s) {
    uint64_t space = s->now.space, newline = s->block->newline, starts = space & ~AFTER(space);
    uint64_t non_newlines = s->grammar->newline_runs ? space & ~newline : space;
    starts |= last_before(s, non_newlines, ~PLANE(FT_SPACE), ~NEXT_PLANE(FT_SPACE));
    if (!s->grammar->newline_runs) return starts;

    uint64_t indents = non_newlines & AFTER(newline), ends = (non_newlines & s->open) + indents;
    if (FT_LIKELY(!(ends & newline) && ends >= indents && !s->grammar->whole_trailing_space))
        return starts | indents;
    for (; indents; indents &= indents - 1) {
        size_t end =
            ft_run_end(s->masks, s->first_plane + FT_SPACE, s->base + __builtin_ctzll(indents), true);
        bool goes_on = ft_bit(s->masks->walls, end) ? s->grammar->whole_trailing_space
                                                    : ft_in_plane(s->masks, s->first_plane + FT_SPACE, end);
        if (!goes_on) starts |= indents & -indents;
    }
    return starts;
}

// A cased word is upper* lower+ or else upper+, where a caseless letter counts as both. So a capital starts a
// word after a lower-case letter, and after a caseless one if only capitals follow.
FT_INLINE uint64_t scan_cases(scanner *s) {
    uint64_t upper = s->now.letter & PLANE(FT_UPPER), others = s->now.letter & ~upper;
    s->now.lowered = FILL(lowered, others & PLANE(FT_LOWER), others);
    s->now.either = others & ~s->now.lowered;
    uint64_t starts = upper & AFTER(lowered);
    for (uint64_t left = upper & AFTER(either); left; left &= left - 1) {
        size_t end = ft_run_end(s->masks, s->first_plane + FT_UPPER, s->base + __builtin_ctzll(left), false);
        if (ft_bit(s->masks->walls, end) || !ft_in_plane(s->masks, s->first_plane + FT_LETTER, end))
            starts |= left & -left;
    }
    return starts;
}

FT_INLINE uint64_t scan_words(scanner *s, uint64_t punctuation_starts) {
    s->now.prefix = s->now.lone_prefix | (PLANE(FT_WORD_PREFIX) & (s->now.space | s->now.gap));
    uint64_t starts = s->now.letter & ~AFTER(letter) & ~AFTER(prefix);
    if (s->grammar->cased) starts |= scan_cases(s);
    if (s->grammar->ascii_words) {
        uint64_t ascii_letter = s->now.letter & ~s->block->high;
        s->now.ascii_prefix = punctuation_starts & ~s->block->high;
        s->now.ascii_word = FILL(ascii_word, AFTER(ascii_prefix) & ascii_letter, ascii_letter);
        starts = (starts | AFTER(ascii_word)) & ~s->now.ascii_word;
    }
    return starts;
}

// Text that no alternative matches is a piece too, less a last character that a word takes as its prefix.
FT_INLINE uint64_t scan_gaps(scanner *s) {
    if (FT_LIKELY(!s->now.gap)) return 0;
    return (s->now.gap & ~AFTER(gap)) |
           last_before(s, s->now.gap & PLANE(FT_WORD_PREFIX), PLANE(FT_LETTER), NEXT_PLANE(FT_LETTER));
}

FT_INLINE uint64_t scan_block(scanner *s) {
    uint64_t han = s->grammar->han ? PLANE(FT_HAN) : 0;
    s->now.blank = s->block->blank;
    s->now.newline = s->block->newline;
    s->now.number = PLANE(FT_NUMBER);
    s->now.gap = ~(PLANE(FT_LETTER) | PLANE(FT_NUMBER) | PLANE(FT_SPACE) | PLANE(FT_OTHER) | han);

    uint64_t punctuation_starts = scan_punctuation(s, han);
    s->now.letter = PLANE(FT_LETTER) & ~s->now.body;
    s->now.space = PLANE(FT_SPACE) & ~s->now.tail;
    uint64_t contractions = scan_contractions(s, punctuation_starts);
    s->now.letter &= ~contractions;
    if (s->grammar->contractions == FT_CONTRACTIONS_ATTACHED) punctuation_starts &= ~contractions;

    uint64_t starts = punctuation_starts | scan_numbers(s, han) | scan_spaces(s) | scan_gaps(s);
    s->now.han = (han & ~s->now.body & ~s->now.number) | s->now.han_number;
    return starts | (s->now.han & ~AFTER(han)) | scan_words(s, punctuation_starts);
}

FT_INLINE void scan_text(const ft_masks *original, ft_grammar grammar, unsigned first_plane) {
    const ft_masks masks = *original;
    scanner s = {.masks = &masks, .grammar = &grammar, .first_plane = first_plane};
    for (size_t b = 0; b < masks.count; b++) {
        s.block = masks.blocks + b;
        s.base = b * 64;
        s.open = ~masks.walls[b];
        masks.walls[b] |= scan_block(&s);
        s.earlier = s.now;
    }
}

// The branches differ only in what the compiler knows, which lets it drop the rules that are off.
void FT_KERNEL(ft_split_grammar)(const ft_masks *masks, const ft_split_spec *stage) {
    const ft_grammar grammar = stage->grammar;
    bool usual =
        !grammar.han && !grammar.ascii_words && !grammar.whole_trailing_space && grammar.blank_before_other;
    if (usual && !grammar.cased && !grammar.slash_tail && grammar.contractions == FT_CONTRACTIONS_ALONE)
        scan_text(masks, grammar, stage->first_plane);
    else
        scan_text(masks, grammar, stage->first_plane);
}
