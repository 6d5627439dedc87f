// The steps of encoding, from the outside in:
//
//     batch.c     rows, spread over threads
//     row.c       truncation and the template
//     sequence.c  one text, cut into windows
//     passage.c   a window's added tokens and normalized segments
//     emit.c      its words' ids and places
#pragma once

#include "cache/segments.h"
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

// A segment that the store lacks. Its ids will lie between an insertion and the next.
typedef struct {
    ft_segment_key key;
    size_t insertion;
} ft_new_segment;

// Makes the words of text[start .. end), which are ends or cuts of the text. The passage lies in the
// workspace, as do the `new_segment_count` segments to store.
ft_status ft_prepare_passage(ft_call *call, ft_text text, size_t start, size_t end, ft_passage *passage,
                             size_t *new_segment_count);

// The place of a token whose string is its text.
ft_place ft_place_of(ft_view token, const uint8_t *traits);

// Makes one passage of the rows' whole texts, with an insertion that starts each. Not with `reuse`.
ft_status ft_prepare_rows(ft_call *call, const ft_row *rows, size_t count, ft_passage *passage);

ft_status ft_emit_passage(ft_call *call, const ft_passage *passage, ft_sequence *out);

// ---- A text

enum { FT_UNITS_PER_TOKEN = 5 }; // a first guess at how much text truncation keeps

// What can be refused before a text is read.
ft_status ft_check_text(ft_text text, const ft_options *options);

FT_INLINE bool ft_is_worth_cutting(const ft_model *model, size_t length, size_t part_size) {
    return model->can_cut && length > part_size + part_size / 4;
}

// The end of a part of about `size` units: a cut, or the text's length.
size_t ft_cut_after(const ft_model *model, ft_text text, size_t start, size_t size);

// Encodes at least the `wanted` tokens that truncation would keep. Sets `whole` if the sequence has them all.
ft_status ft_encode_sequence(ft_call *call, ft_text text, size_t wanted, ft_sequence *out, bool *whole);

// Appends the rows' tokens, and writes where each row's end.
ft_status ft_encode_rows(ft_call *call, const ft_row *rows, size_t count, ft_tokens *out, int64_t *ends);

// Makes room for `added` more tokens in each array that the options ask for.
ft_status ft_reserve_tokens(ft_tokens *tokens, size_t added, const ft_options *options);

// ---- Threads

// Jobs of fewer units than two tasks stay on the calling thread.
enum { FT_TASK_UNITS = 32 * FT_SCALE };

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
