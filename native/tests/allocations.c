// allocations steady FIXTURE...   after a warm-up, encoding new words and decoding allocate nothing
// allocations failing FIXTURE...  each allocation fails in turn: nothing leaks, and the next call works
//
// The linker sends the core's allocations through the wrappers below.
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "harness.h"

static atomic_long asked, live, failing = -1;

static bool fails(void) {
    return asked++ == failing;
}

static void *counted(void *memory) {
    live += memory != NULL;
    return memory;
}

__typeof__(malloc) __real_malloc;
__typeof__(calloc) __real_calloc;
__typeof__(realloc) __real_realloc;
__typeof__(free) __real_free;
__typeof__(mmap) __real_mmap;
__typeof__(munmap) __real_munmap;
__typeof__(pthread_create) __real_pthread_create;

void *__wrap_malloc(size_t size) {
    return fails() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size) {
    return fails() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size) {
    return !memory ? __wrap_malloc(size) : fails() ? NULL : __real_realloc(memory, size);
}

void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    return fails() ? MAP_FAILED : counted(__real_mmap(address, size, protection, flags, file, offset));
}

int __wrap_munmap(void *address, size_t size) {
    live--;
    return __real_munmap(address, size);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *settings, void *(*run)(void *),
                          void *input) {
    return fails() ? EAGAIN : __real_pthread_create(thread, settings, run, input);
}

// One trial's inputs, made beforehand, and its outputs.
typedef struct {
    const fixture *source;
    const test_case *expected;
    ft_row row;
    case_batch batch;
    const char *salt;
    ft_tokens tokens;
    ft_decode_scratch scratch;
} trial;

static ft_status build_model(trial *t) {
    ft_model *model;
    FT_TRY(ft_model_new(t->source->model_spec, &model));
    ft_model_free(model);
    return FT_OK;
}

static ft_status build_decoder(trial *t) {
    ft_decoder *decoder;
    FT_TRY(ft_decoder_new(t->source->decoder_spec, &decoder));
    ft_decoder_free(decoder);
    return FT_OK;
}

static ft_status save_and_load(trial *t) {
    static _Alignas(FT_IMAGE_ALIGNMENT) uint8_t image[32 << 20];
    ft_buffer saved = {0};
    size_t size;
    ft_status status = ft_model_save(t->source->model, &saved, &size);
    REQUIRE(size <= sizeof image);
    if (status == FT_OK) memcpy(image, saved.data, size);
    ft_buffer_free(&saved);
    FT_TRY(status);
    ft_model *model;
    FT_TRY(ft_model_load(image, size, &model));
    ft_model_free(model);
    return FT_OK;
}

static ft_status encode_and_decode(trial *t) {
    ft_options options = *(const ft_options *)t->expected->options.data;
    options.salt = t->salt;
    FT_TRY(ft_encode(t->source->model, &t->row, 1, &options, &t->tokens, &(int64_t){0}));
    REQUIRE(matches_stock(&t->tokens, 0, t->tokens.count, &options, t->expected));
    if (same_bytes("\xFF", 1, t->expected->decoded[0])) return FT_OK;
    ft_decoded text;
    FT_TRY(ft_decode(t->source->decoder, t->tokens.ids.data, t->tokens.count, false, &t->scratch, &text));
    REQUIRE(same_bytes(text.bytes, text.size, t->expected->decoded[0]));
    return FT_OK;
}

static ft_status run_batch(trial *t) {
    const ft_options *options = t->source->cases->options.data;
    case_batch batch = t->batch;
    FT_TRY(ft_encode(t->source->model, batch.rows, batch.count, options, &t->tokens, batch.offsets + 1));
    REQUIRE(batch_matches_stock(t->source, batch, &t->tokens, options));
    ft_buffer text = {0};
    ft_status status = ft_decode_rows(t->source->decoder, t->tokens.ids.data, batch.offsets, batch.count,
                                      true, &text, (int64_t[1000]){0});
    ft_buffer_free(&text);
    return status == FT_DECLINED ? FT_OK : status;
}

static void start_afresh(trial *t) {
    ft_tokens_clear(&t->tokens);
    ft_decode_scratch_free(&t->scratch);
    ft_set_cache_budget(4 << 20);
}

// Returns how often the action reported the failure. It may also get by without a cache or a helper.
static size_t fail_each(ft_status (*action)(trial *), trial *t, bool retry) {
    size_t reported = 0;
    start_afresh(t);
    for (long turn = 0, before = live;; turn++) {
        asked = 0;
        failing = turn;
        ft_status status = action(t);
        bool failed = asked > turn;
        failing = -1;
        REQUIRE(status == FT_OK || (failed && status == FT_NO_MEMORY));
        REQUIRE(!failed || !retry || action(t) == FT_OK);
        start_afresh(t);
        REQUIRE(live == before);
        reported += status == FT_NO_MEMORY;
        if (!failed) return reported;
    }
}

static void check_failing(const fixture *source) {
    trial t = {.source = source, .batch = make_batch(source)};
    REQUIRE(t.batch.count < 1000);
    REQUIRE(fail_each(build_model, &t, false) && fail_each(build_decoder, &t, false));
    REQUIRE(fail_each(save_and_load, &t, false));
    ft_set_threads(3);
    REQUIRE(fail_each(run_batch, &t, true));
    free_batch(t.batch);
    ft_set_threads(1);
    for (size_t left = source->case_count; left > 0; left -= FT_MIN(left, 5)) {
        current_case = left - 1;
        t.expected = source->cases + current_case;
        t.row = make_row(t.expected, FT_ASCII);
        REQUIRE(fail_each(encode_and_decode, &t, true));
        free_row(t.row);
    }
}

// A salted pass caches no word, so every word goes through the model, and no cache grows.
static void check_steady(const fixture *source) {
    ft_set_cache_budget(48 << 20);
    trial t = {.source = source};
    uint64_t misses = 0;
    long warming = 0;
    for (int pass = 0; pass < 3; pass++) { // two, since a decoder's lists change roles
        t.salt = pass < 2 ? "" : "other";
        misses = ft_get_statistics().word_misses;
        for (current_case = 0; current_case < source->case_count; current_case++) {
            t.expected = source->cases + current_case;
            t.row = make_row(t.expected, FT_ASCII);
            asked = 0;
            REQUIRE(encode_and_decode(&t) == FT_OK && (pass < 2 || !asked));
            warming += asked;
            free_row(t.row);
        }
    }
    REQUIRE(warming && ft_get_statistics().word_misses > misses);
    ft_tokens_clear(&t.tokens);
    ft_decode_scratch_free(&t.scratch);
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        fixture source = load_fixture(argv[i]);
        (strcmp(argv[1], "steady") ? check_failing : check_steady)(&source);
        free_fixture(&source);
    }
    return 0;
}
