// What the compiler hands over to build a model. The core checks all of it and copies what it keeps.
#pragma once

#include "fasttok/common.h"
#include "fasttok/normalizer.h"
#include "fasttok/subword.h"

// ---- Added tokens

enum { FT_SPECIAL = 1, FT_SINGLE_WORD = 2, FT_LSTRIP = 4, FT_RSTRIP = 8 };

typedef struct {
    ft_strings tokens; // distinct, not empty, and sorted by bytes
    const uint32_t *ids;
    const uint8_t *flags;
} ft_added_spec;

typedef struct {
    const uint8_t *bytes;
    uint32_t size, id;
    uint8_t flags;
    bool normalized;
} ft_added_token;

// ---- Splitting

// A plane is a class of characters, such as the letters. A table has a byte for each code point, whose bit p
// says whether it is in plane p. Stages may share a table: a stage's planes start at its `first_plane`, in
// these orders.
enum { FT_LETTER, FT_NUMBER, FT_SPACE, FT_OTHER, FT_WORD_PREFIX, FT_UPPER, FT_LOWER, FT_HAN }; // grammar
enum { FT_MEMBER, FT_MEMBER_PREFIX };                                                          // run

typedef enum {
    FT_SPLIT_GRAMMAR, // the GPT family of regexes
    FT_SPLIT_RUN,     // an optional prefix, then a class with a repeat count
    FT_SPLIT_CHOICES, // alternatives; its plane has the characters at which one may start
    FT_SPLIT_SEAMS,   // see below
    FT_SPLIT_PREFIX,  // Metaspace and add_prefix_space: the one stage that rewrites text
} ft_split_kind;

// A seam is a position inside one of stock's words that no token of the vocabulary spans, so splitting there
// changes no id and gives shorter words to cache. FT_SPLIT_SEAMS splits between a character of plane 2k and
// one of plane 2k + 1.

typedef enum {
    FT_ISOLATED,
    FT_REMOVED,
    FT_MERGED_WITH_PREVIOUS,
    FT_MERGED_WITH_NEXT,
    FT_CONTIGUOUS
} ft_behavior;
typedef enum { FT_NO_CONTRACTIONS, FT_CONTRACTIONS_ALONE, FT_CONTRACTIONS_ATTACHED } ft_contractions;
typedef enum { FT_PREPEND_NEVER, FT_PREPEND_FIRST, FT_PREPEND_ALWAYS } ft_prepend;

typedef struct {
    ft_contractions contractions;
    bool any_case;             // contractions match in any case
    bool cased;                // words end where the case changes: uses FT_UPPER and FT_LOWER
    bool han;                  // runs of FT_HAN come first
    bool ascii_words;          // ASCII punctuation takes the ASCII letters after it
    bool blank_before_number;  // " ?" before digits
    bool blank_before_other;   // " ?" before punctuation
    bool newline_tail;         // "[\r\n]*" after punctuation
    bool slash_tail;           // "/" in that class too
    bool newline_runs;         // "\s*[\r\n]+"
    bool whole_trailing_space; // "\s++$"
    uint32_t digits;           // the most in one piece, or 0 for any number
} ft_grammar;

// Where a choice may match: anywhere, only where the last match ended (\G), or only at the start of the
// piece. The start of a piece satisfies all three, and the end of the last match the first two.
typedef enum { FT_STARTS_ANYWHERE, FT_STARTS_SEARCH, FT_STARTS_PIECE } ft_choice_start;

// How much of a run of members a choice takes. An edge is a character of the choice's class `edge`: in
// \s+(?!\S), for example, the members are whitespace and the edges are all else.
typedef enum {
    FT_ENDS_GREEDILY,       // the only one with a prefix, a tail or a bridge
    FT_ENDS_BEFORE_NO_EDGE, // leaves the run's last member if an edge follows it
    FT_ENDS_AFTER_EDGE,     // after the last edge within the run
    FT_ENDS_BEFORE_GROUPS,  // leaves whole groups of the run, which no edge may follow
} ft_choice_ending;

// One alternative of a regex: either some literals, or an optional prefix, a run of members, and a tail.
// After the tail, a bridge character with a member behind it continues the match, as the hyphen does in
// "well-known". Characters that the regex cannot tell apart have one kind, a number below 64, and a class is
// a bit set of kinds.
typedef struct {
    uint32_t first_literal, literal_count;
    uint64_t prefix, members, tail, bridge, edge;
    uint32_t least, most, tail_least, tail_most; // a `most` of 0 means any number
    uint32_t group;                              // members in a group
    bool needs_group;                            // one group at least is left
    ft_choice_start start;
    ft_choice_ending ending;
} ft_choice;

enum { FT_MAX_CHOICES = 64 };

typedef struct {
    const uint8_t *kinds; // below 64, for each entry of a table of planes
    const ft_choice *items;
    size_t count;
    ft_strings literals;
} ft_choices;

typedef struct {
    ft_split_kind kind;
    const uint8_t *planes; // a new table of FT_CODE_POINTS entries, or NULL to keep the one before
    bool bytewise;         // after ByteLevel: each byte counts as a character, and the table has 256 entries
    uint32_t first_plane;

    ft_grammar grammar;

    ft_behavior behavior; // of runs and choices
    bool invert;
    uint32_t least, most; // characters in a run; a `most` of 0 means any number
    bool prefixed;
    bool ends_line; // "$"
    ft_choices choices;

    uint32_t prefix, replaced; // every `replaced` becomes `prefix`, unless the two are equal
    ft_prepend prepend;
} ft_split_spec;

// ---- BPE. A word starts as units: its bytes if the model is byte-level, and otherwise its characters.

typedef struct {
    ft_strings tokens; // by id; empty where no text can give the token
    ft_strings merges; // left and right in turn, best first
    bool byte_level;   // words start as bytes, not as characters
    bool ranked_by_id; // tiktoken: any two parts of a token merge, and the lowest id goes first
    bool ignore_merges;
    const uint32_t *byte_fallback; // 256 ids, UINT32_MAX where missing; or NULL
    const uint8_t *suffix;         // of a word's last unit; no merge builds it out of other units
    size_t suffix_size;
    bool has_unk, fuse_unk;
    uint32_t unk; // UINT32_MAX if the vocabulary lacks it
} ft_bpe_spec;

// ---- The template

typedef enum { FT_TEMPLATE_ID, FT_TEMPLATE_FIRST, FT_TEMPLATE_SECOND } ft_template_kind;

typedef struct {
    ft_template_kind kind;
    uint32_t id;
    uint8_t type_id;
} ft_template_item;

typedef struct {
    const ft_template_item *items;
    size_t count;
    ft_strings texts; // for each item, its token's string
} ft_template;

// ---- The whole pipeline

// The traits of a character. A token's margins are the counts of FT_MARGIN_CHAR (whitespace) at its two ends.
enum {
    FT_WORD_CHAR = 1,   // for single_word
    FT_STRIP_CHAR = 2,  // for lstrip and rstrip
    FT_MARGIN_CHAR = 4, // for trim_offsets

    // A text may be cut before the second of three characters that have these flags in turn: in "a b",
    // say, before the space, which is the mark.
    FT_BEFORE_CUT = 8,
    FT_CUT_MARK = 16,
    FT_AFTER_MARK = 32,
};

typedef struct {
    const uint8_t *traits; // the flags above, for FT_CODE_POINTS characters
    ft_added_spec raw_added, normalized_added;
    ft_normalizer_spec normalizer;
    const ft_split_spec *splits;
    size_t split_count;

    const ft_bpe_spec *bpe; // exactly one of these three
    const ft_unigram_spec *unigram;
    const ft_wordpiece_spec *wordpiece;

    ft_template single, pair;
    // Stock gives a text's later slices the text's index as their type, whatever the template says. Only
    // RobertaProcessing overwrites that, and only if it adds its tokens.
    bool types_every_slice;
    bool lacks_post_processor; // stock then records a range only for the first slices of a pair

    ft_strings token_texts; // by id, as the vocabulary writes them
    // Where a space stands for U+2581 (see compile/spaces.py), which a token's string must show.
    bool exchanged_in_normalizer, exchanged_in_words;

    uint32_t id_count;
    const uint32_t *widths;   // by id: the fewest bytes of a word that the token covers, or 0 if that varies
    const ft_span *margins;   // by id: the spaces that trim_offsets takes from each end; NULL if it is off
    bool keeps_prefix_margin; // trim_offsets spares one space at the start of a text

    bool needs_origins; // FT_PREPEND_FIRST follows a stage that moves text
    bool may_decline;   // some text has no tokens, so truncation must read all of it
} ft_model_spec;
