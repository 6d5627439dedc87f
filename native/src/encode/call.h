// The steps of encoding, from the outside in. Each file calls only those below it.
//
//     batch.c     rows, spread over threads
//     row.c       truncation, and the slices that it leaves over
//     part.c      the template around slices
//     sequence.c  one text, cut into windows
//     spread.c    tasks on several threads
//     emit.c      the ids and places of a passage's words
//     passage.c   a window's added tokens and normalized segments, as a passage (see split/split.h)
//     reuse.c     the segments that earlier calls encoded
//     tokens.c    the arrays of the output
#pragma once

#include "encode/pipeline.h"
#include "encode/workspace.h"

// One thread's part of a call.
typedef struct {
    const ft_model *model;
    const ft_options *options;
    ft_workspace *workspace;
    ft_poll poll;
    bool may_spread; // false inside a job that is spread over threads already
} ft_call;

// ---- A window

// Makes the words of text[start .. end), which are ends or cuts of the text. The passage lies in the
// workspace. `chain` is NULL without reuse, and otherwise has followed the text up to `start`.
ft_status ft_prepare_passage(ft_call *call, ft_text text, size_t start, size_t end, ft_chain *chain,
                             ft_passage *passage);

// The place of a token whose string is its text.
ft_place ft_place_of(ft_view token, const uint8_t *traits);

// Makes one passage of the rows' whole texts, with an insertion that starts each. It reuses nothing.
ft_status ft_prepare_rows(ft_call *call, const ft_row *rows, size_t count, ft_passage *passage);

// The same for words that the caller has split.
ft_status ft_prepare_words(ft_call *call, const ft_text *words, size_t count, ft_passage *passage);

ft_status ft_emit_passage(ft_call *call, const ft_passage *passage, ft_sequence *out);

// Appends a token's string to `*size` bytes. If `exchanged`, each space becomes U+2581 again.
ft_status ft_append_text(ft_buffer *texts, size_t *size, ft_view text, bool exchanged);

// ---- A text

enum { FT_UNITS_PER_TOKEN = 5 }; // a first guess at how much text truncation keeps

// About how many characters the text has.
FT_INLINE size_t ft_units_of(ft_text text) {
    return text.encoding == FT_WORDS ? text.length * FT_UNITS_PER_TOKEN : text.length;
}

// The end of a window of about `size` units: a cut, or the text's length.
size_t ft_cut_after(const ft_model *model, ft_text text, size_t start, size_t size);

// Encodes at least `wanted` tokens, which is more than truncation keeps, from the end that it keeps. Sets
// `whole` if the sequence has them all.
ft_status ft_encode_sequence(ft_call *call, ft_text text, size_t wanted, bool reuse, ft_sequence *out,
                             bool *whole);

// Some tokens of one text of a row.
typedef struct {
    const ft_sequence *sequence;
    size_t start, count; // in the sequence
    uint32_t index;      // among the text's slices
} ft_slice;

// Appends the template's tokens, with the slices in their places.
ft_status ft_add_part(const ft_call *call, bool is_pair, const ft_slice slices[2], ft_tokens *out);

// Appends the rows' tokens, and writes where each row's end.
ft_status ft_encode_rows(ft_call *call, const ft_row *rows, size_t count, ft_tokens *out, int64_t *ends);

// Makes room for `added` more tokens in each array that the options ask for.
ft_status ft_reserve_tokens(ft_tokens *tokens, size_t added, const ft_options *options);

// ---- Threads

// Jobs of fewer units than two tasks stay on the calling thread.
enum { FT_TASK_UNITS = FT_LEAST_SPREAD_UNITS / 2 / 1024 * FT_SCALE };

typedef struct {
    size_t start, end;     // of its rows or units
    const ft_tokens *made; // the spool of the thread that took it
    size_t made_at, count;
    size_t placed_at; // in the output
} ft_task;

typedef ft_status ft_task_function(ft_call *call, const ft_task *task, const void *job, ft_tokens *out);

// Runs the tasks on several threads, and appends their tokens in order. `layout` says which arrays they fill.
ft_status ft_spread(ft_call *call, ft_task *tasks, size_t count, ft_task_function *run, const void *job,
                    const ft_options *layout, ft_tokens *out);
