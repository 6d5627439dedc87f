#include "harness.h"

enum { ROOTS, LINKS, SITES };

typedef struct {
    uint64_t model_spec, decoder_spec, first_case;
} roots;

// A pointer to the block `target`.
typedef struct {
    uint64_t block, offset, target;
} link_to;

static block *read_blocks(const char *path, size_t *count) {
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fread(count, sizeof *count, 1, file));
    block *blocks = calloc(*count, sizeof *blocks);
    for (block *next = blocks; next < blocks + *count; next++) {
        REQUIRE(fread(&next->size, sizeof next->size, 1, file));
        next->data = malloc(next->size);
        REQUIRE(fread(next->data, 1, next->size, file) == next->size);
    }
    fclose(file);
    return blocks;
}

fixture load_fixture(const char *path) {
    current_fixture = path;
    fixture loaded = {.path = path};
    block *blocks = read_blocks(path, &loaded.block_count);
    loaded.blocks = blocks;
    const link_to *links = blocks[LINKS].data;
    for (const link_to *link = links; link < links + blocks[LINKS].size / sizeof *link; link++)
        *(void **)((char *)blocks[link->block].data + link->offset) = blocks[link->target].data;

    const roots *root = blocks[ROOTS].data;
    loaded.model_spec = blocks[root->model_spec].data;
    loaded.decoder_spec = blocks[root->decoder_spec].data;
    loaded.sites = blocks[SITES].data;
    loaded.site_count = blocks[SITES].size / sizeof(site);
    loaded.cases = (const test_case *)(blocks + root->first_case);
    loaded.case_count = (loaded.block_count - root->first_case) * sizeof(block) / sizeof(test_case);
    REQUIRE(ft_model_new(loaded.model_spec, &loaded.model) == FT_OK);
    REQUIRE(ft_decoder_new(loaded.decoder_spec, &loaded.decoder) == FT_OK);
    return loaded;
}

void free_fixture(fixture *loaded) {
    ft_model_free(loaded->model);
    ft_decoder_free(loaded->decoder);
    for (size_t i = 0; i < loaded->block_count; i++) free(loaded->blocks[i].data);
    free(loaded->blocks);
}

// Moves the image to an aligned allocation of just its size.
static block take_image(ft_buffer *saved, size_t size) {
    block image = {aligned_alloc(FT_IMAGE_ALIGNMENT, size), size};
    memcpy(image.data, saved->data, size);
    ft_buffer_free(saved);
    return image;
}

fixture reload_fixture(const fixture *source) {
    fixture loaded = *source;
    ft_buffer saved = {0};
    size_t size;
    REQUIRE(ft_model_save(source->model, &saved, &size) == FT_OK);
    loaded.images[0] = take_image(&saved, size);
    REQUIRE(ft_model_load(loaded.images[0].data, size, &loaded.model) == FT_OK);
    REQUIRE(ft_decoder_save(source->decoder, &saved, &size) == FT_OK);
    loaded.images[1] = take_image(&saved, size);
    REQUIRE(ft_decoder_load(loaded.images[1].data, size, &loaded.decoder) == FT_OK);
    return loaded;
}

void free_reloaded(fixture *loaded) {
    ft_model_free(loaded->model);
    ft_decoder_free(loaded->decoder);
    for (size_t i = 0; i < COUNT_OF(loaded->images); i++) free(loaded->images[i].data);
}
