// The encoder's steps up to the words. A round is cut into tasks that threads share. Each passage claims the
// next free bytes of the area, in any order, since an item says where its word is.
#include <stdatomic.h>

#include "encode/call.h"
#include "text/text.h"

enum { MOST_TASKS = 256, PART_OVERHEAD_UNITS = 16 };

_Static_assert((int)FT_MAX_IDS < (int)FT_ROW_END && FT_ROW_END == (1 << FT_OFFSET_BITS) - 1, "items differ");

typedef struct {
    const ft_export *batch;
    ft_cursor bounds[MOST_TASKS + 1];
    uint8_t *area;
    size_t area_size;
    const ft_merge_table *alphabet; // NULL if the vocabulary has every byte
    atomic_size_t claimed, host_words;
} round_job;

// ---- A passage

typedef struct {
    const ft_passage *passage;
    size_t offset, copied; // the passage's first `copied` bytes are at this offset in the area
    const ft_merge_table *alphabet;
} copied_passage;

FT_INLINE bool is_exported(const copied_passage *copy, size_t word) {
    uint32_t start = copy->passage->starts[word], end = copy->passage->ends[word];
    if (end - start > FT_LONGEST_ITEM || end > copy->copied) return false;
    if (!copy->alphabet) return true;
    const uint8_t *bytes = copy->passage->text.bytes;
    for (uint32_t i = start; i + 1 < end; i++)
        if (!copy->alphabet->byte_symbols[bytes[i]]) return false;
    return copy->alphabet->last_symbols[bytes[end - 1]];
}

static ft_status append(ft_sequence *out, const uint32_t *items, size_t count) {
    uint32_t *all = ft_buffer_reserve(&out->ids, (out->count + count) * sizeof *all);
    if (!all) return FT_NO_MEMORY;
    memcpy(all + out->count, items, count * sizeof *all);
    out->count += count;
    return FT_OK;
}

static ft_status merge_on_host(ft_call *call, round_job *job, ft_passage words, size_t first, size_t end,
                               ft_sequence *out) {
    words.text.length = words.ends[end - 1];
    words.starts += first;
    words.ends += first;
    words.word_count = end - first;
    words.insertion_count = 0;
    job->host_words += words.word_count;
    return ft_emit_passage(call, &words, out);
}

// The words from *next on that start before `limit`.
static ft_status export_words(ft_call *call, round_job *job, copied_passage copy, size_t *next,
                              uint32_t limit, ft_sequence *out) {
    const uint32_t *starts = copy.passage->starts, *ends = copy.passage->ends;
    size_t word = *next, count = copy.passage->word_count;
    while (word < count && starts[word] < limit) {
        uint32_t *items = ft_buffer_reserve(&out->ids, (out->count + count - word) * sizeof *items);
        if (!items) return FT_NO_MEMORY;
        uint32_t *end = items + out->count;
        for (; word < count && starts[word] < limit && is_exported(&copy, word); word++)
            *end++ = (ends[word] - starts[word]) << FT_OFFSET_BITS | (copy.offset + starts[word]);
        out->count = end - items;

        size_t first = word;
        while (word < count && starts[word] < limit && !is_exported(&copy, word)) word++;
        if (word > first) FT_TRY(merge_on_host(call, job, *copy.passage, first, word, out));
    }
    *next = word;
    return FT_OK;
}

static ft_status export_window(ft_call *call, round_job *job, ft_text text, size_t start, size_t end,
                               ft_sequence *out) {
    ft_passage passage;
    size_t word = 0;
    FT_TRY(ft_prepare_passage(call, text, start, end, NULL, &passage));
    size_t offset = atomic_fetch_add(&job->claimed, passage.text.length);
    offset = FT_MIN(offset, job->area_size);
    copied_passage copy = {&passage, offset, FT_MIN(passage.text.length, job->area_size - offset),
                           job->alphabet};
    memcpy(job->area + offset, passage.text.bytes, copy.copied);
    for (size_t i = 0; i < passage.insertion_count; i++) {
        const ft_insertion *insertion = passage.insertions + i;
        FT_TRY(export_words(call, job, copy, &word, insertion->position, out));
        if (insertion->count) FT_TRY(append(out, passage.inserted_ids + insertion->first, insertion->count));
    }
    return export_words(call, job, copy, &word, UINT32_MAX, out);
}

// ---- A task

// A row's parts are the items of its template, and then its end.
static ft_cursor next_part(const ft_model *model, ft_cursor at) {
    return at.part < model->single.count ? (ft_cursor){at.row, at.part + 1, 0}
                                         : (ft_cursor){at.row + 1, 0, 0};
}

static bool is_text(const ft_model *model, ft_cursor at) {
    return at.part < model->single.count && model->single.items[at.part].kind != FT_TEMPLATE_ID;
}

static ft_status export_range(ft_call *call, round_job *job, ft_cursor at, ft_cursor stop, ft_sequence *out) {
    const ft_model *model = call->model;
    for (;; at = next_part(model, at)) {
        bool last = at.row == stop.row && at.part == stop.part;
        if (last && !stop.position) return FT_OK;
        if (is_text(model, at)) {
            ft_text text = job->batch->texts[at.row];
            size_t end = last ? stop.position : text.length;
            if (at.position < end) FT_TRY(export_window(call, job, text, at.position, end, out));
            if (last) return FT_OK;
        } else if (at.part == model->single.count) {
            FT_TRY(append(out, &(uint32_t){FT_ROW_END}, 1));
        } else if (job->batch->add_special_tokens) {
            FT_TRY(append(out, &model->single.items[at.part].id, 1));
        }
    }
}

static ft_status run_task(ft_call *call, const ft_task *task, const void *shared, ft_tokens *spool) {
    round_job *job = (round_job *)shared;
    ft_sequence out = {.count = spool->count, .ids = spool->ids};
    ft_status status = export_range(call, job, job->bounds[task->start], job->bounds[task->end], &out);
    spool->count = out.count;
    spool->ids = out.ids;
    return status;
}

// ---- A round

// Moves the cursor over one task, and adds its units to *planned.
static ft_status plan_task(const ft_model *model, const ft_export *batch, ft_cursor *at, size_t *planned) {
    for (size_t goal = *planned + FT_TASK_UNITS; at->row < batch->text_count && *planned < goal;) {
        *planned += PART_OVERHEAD_UNITS;
        if (is_text(model, *at)) {
            ft_text text = batch->texts[at->row];
            size_t start = at->position;
            FT_TRY(ft_check_text(text, &(ft_options){0}));
            at->position = ft_cut_after(model, text, start, FT_TASK_UNITS);
            *planned += at->position - start;
            if (at->position < text.length) break;
        }
        *at = next_part(model, *at);
    }
    return FT_OK;
}

static bool lacks_bytes(const ft_merge_table *table) {
    for (unsigned byte = 0; byte <= 0xF4; byte = byte == 0xBF ? 0xC2 : byte + 1) // those of UTF-8
        if (!table->byte_symbols[byte] || !table->last_symbols[byte]) return true;
    return false;
}

ft_status ft_export_words(const ft_model *model, ft_export *batch, size_t units, uint8_t *area,
                          size_t area_size) {
    ft_merge_table table;
    if (!ft_get_merge_table(model, &table)) return FT_BAD_TABLE;
    round_job job = {batch, {batch->next}, area, area_size, lacks_bytes(&table) ? &table : NULL, 0, 0};
    ft_task tasks[MOST_TASKS];
    size_t count = 0, planned = 0;
    while (count < MOST_TASKS && planned < units && batch->next.row < batch->text_count) {
        FT_TRY(plan_task(model, batch, &batch->next, &planned));
        tasks[count] = (ft_task){.start = count, .end = count + 1};
        count++;
        job.bounds[count] = batch->next;
    }

    const ft_options options = {.split_special_tokens = batch->split_special_tokens};
    ft_call call = {.model = model,
                    .options = &options,
                    .workspace = ft_borrow_workspace(model->serial, &options, planned)};
    if (!call.workspace) return FT_NO_MEMORY;
    ft_tokens items = {.ids = batch->items};
    ft_status status = ft_spread(&call, tasks, count, run_task, &job, &options, &items);
    ft_return_workspace(call.workspace);
    batch->items = items.ids;
    batch->item_count = items.count;
    batch->area_used = FT_MIN(job.claimed, area_size);
    batch->host_words += job.host_words;
    return status;
}
