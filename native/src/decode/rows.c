// Decodes many rows. Threads claim parts of about equal numbers of ids, each with its own output, and the
// outputs are joined at the end.
#include <stdatomic.h>

#include "base/threads.h"
#include "decode/steps.h"
#include "fasttok.h"

enum { MAX_PARTS = 64, MIN_PART_IDS = FT_LEAST_SPREAD_IDS / 2, USUAL_TOKEN_BYTES = 5 };

typedef struct {
    size_t first_row, end_row;
    ft_token_list text;
    ft_status status;
} part;

typedef struct {
    const ft_decoder *decoder;
    const uint32_t *ids;
    const int64_t *offsets;
    size_t row_count;
    bool skip_special;
    int64_t *text_offsets; // within the row's part, until the parts are joined
    part parts[MAX_PARTS];
    size_t part_count;
    atomic_size_t next_part;
} batch;

static ft_status decode_part(batch *job, part *part, ft_decode_scratch *scratch) {
    // A guess that spares most parts the copies of growing. The first part takes in the others at the end.
    size_t end_row = part->first_row ? part->end_row : job->row_count;
    size_t id_count = job->offsets[end_row] - job->offsets[part->first_row];
    if (!ft_buffer_reserve(&part->text.bytes, id_count * USUAL_TOKEN_BYTES)) return FT_NO_MEMORY;
    for (size_t row = part->first_row; row < part->end_row; row++) {
        ft_decoded text;
        FT_TRY(ft_decode(job->decoder, job->ids + job->offsets[row],
                         job->offsets[row + 1] - job->offsets[row], job->skip_special, scratch, &text));
        FT_TRY(ft_list_write(&part->text, (ft_piece){text.bytes, text.size}));
        job->text_offsets[row + 1] = part->text.size;
    }
    return FT_OK;
}

static void decode_parts(void *context) {
    batch *job = context;
    ft_decode_scratch scratch = {0};
    for (size_t i = job->next_part++; i < job->part_count; i = job->next_part++) {
        part own = job->parts[i]; // neighbours share cache lines
        own.status = decode_part(job, &own, &scratch);
        job->parts[i] = own;
    }
    ft_decode_scratch_free(&scratch);
}

static void divide(batch *job, size_t rows) {
    size_t total = job->offsets[rows] - job->offsets[0], row = 0;
    size_t wanted = FT_MIN(FT_MIN(total / MIN_PART_IDS, ft_thread_count()), MAX_PARTS);
    job->part_count = FT_MAX(wanted, 1);
    for (size_t i = 0; i < job->part_count; i++) {
        int64_t end = job->offsets[0] + total * (i + 1) / job->part_count;
        job->parts[i].first_row = row;
        while (row < rows && job->offsets[row + 1] <= end) row++;
        job->parts[i].end_row = row;
    }
    assert(row == rows);
}

static ft_status join_parts(batch *job) {
    ft_token_list *all = &job->parts[0].text;
    FT_TRY(job->parts[0].status);
    for (part *next = job->parts + 1; next < job->parts + job->part_count; next++) {
        FT_TRY(next->status);
        for (size_t row = next->first_row; row < next->end_row; row++)
            job->text_offsets[row + 1] += all->size;
        uint8_t *bytes = ft_buffer_reserve(&all->bytes, all->size + next->text.size);
        if (!bytes) return FT_NO_MEMORY;
        ft_copy_shared(bytes + all->size, next->text.bytes.data, next->text.size);
        all->size += next->text.size;
    }
    return FT_OK;
}

ft_status ft_decode_rows(const ft_decoder *decoder, const uint32_t *ids, const int64_t *offsets, size_t rows,
                         bool skip_special, ft_buffer *text, int64_t *text_offsets) {
    batch job = {.decoder = decoder,
                 .ids = ids,
                 .offsets = offsets,
                 .row_count = rows,
                 .skip_special = skip_special,
                 .text_offsets = text_offsets};
    divide(&job, rows);
    job.parts[0].text.bytes = *text;
    text_offsets[0] = 0;
    ft_run_parallel(decode_parts, &job, job.part_count);
    ft_status status = join_parts(&job);
    *text = job.parts[0].text.bytes;
    for (size_t i = 1; i < job.part_count; i++) ft_list_free(&job.parts[i].text);
    return status;
}
