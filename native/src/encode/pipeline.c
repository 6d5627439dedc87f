#include "encode/pipeline.h"

#include "cache/pool.h"

static atomic_uint_fast64_t models_made;

static ft_status copy_strings(ft_strings *copy, const ft_strings *strings) {
    if (!strings->count) return FT_OK;
    if (!ft_strings_valid(strings)) return FT_BAD_TABLE;
    *copy = (ft_strings){ft_copy(strings->bytes, strings->size), strings->size,
                         ft_copy(strings->offsets, (strings->count + 1) * sizeof(uint32_t)), strings->count};
    return copy->bytes && copy->offsets ? FT_OK : FT_NO_MEMORY;
}

static void free_strings(const ft_strings *strings) {
    free((void *)strings->bytes);
    free((void *)strings->offsets);
}

static void free_template(const ft_template *template) {
    free((void *)template->items);
    free_strings(&template->texts);
}

static ft_status copy_template(ft_template *copy, const ft_template *template, bool is_pair,
                               uint32_t id_count) {
    for (const ft_template_item *item = template->items; item && item < template->items + template->count;
         item++)
        if (item->kind > (is_pair ? FT_TEMPLATE_SECOND : FT_TEMPLATE_FIRST) || item->id >= id_count)
            return FT_BAD_TABLE;
    copy->items = ft_copy(template->items, template->count * sizeof *template->items);
    copy->count = template->count;
    return copy->items ? copy_strings(&copy->texts, &template->texts) : FT_NO_MEMORY;
}

static ft_status build_word_model(ft_word_model *model, const ft_model_spec *spec) {
    // Only byte-level BPE takes words that were cut inside a character.
    bool cuts_characters = spec->split_count && spec->splits[spec->split_count - 1].bytewise;
    if (cuts_characters && !(spec->bpe && spec->bpe->byte_level)) return FT_BAD_TABLE;
    if (spec->bpe && spec->bpe->tokens.count <= spec->id_count) return ft_bpe_new(spec->bpe, &model->bpe);
    if (spec->unigram && spec->unigram->tokens.count <= spec->id_count)
        return ft_unigram_new(spec->unigram, &model->unigram);
    if (spec->wordpiece && spec->wordpiece->tokens.count <= spec->id_count)
        return ft_wordpiece_new(spec->wordpiece, &model->wordpiece);
    return FT_BAD_TABLE;
}

// The part of a model that an edit replaces.
static ft_status build_edits(ft_model *model, const ft_edit_spec *spec) {
    if (spec->id_count > FT_MAX_IDS) return FT_BAD_TABLE;
    model->types_every_slice = spec->types_every_slice;
    model->lacks_post_processor = spec->lacks_post_processor;
    model->traits = ft_copy(spec->traits, FT_CODE_POINTS);
    if (!model->traits) return FT_NO_MEMORY;
    model->can_cut = false;
    for (uint32_t code = 0; code < 0x10000; code++) model->can_cut |= model->traits[code] & FT_CUT_MARK;
    FT_TRY(copy_template(&model->single, &spec->single, false, spec->id_count));
    FT_TRY(copy_template(&model->pair, &spec->pair, true, spec->id_count));
    FT_TRY(ft_added_init(&model->raw_added, &spec->raw_added, spec->id_count));
    return ft_added_init(&model->normalized_added, &spec->normalized_added, spec->id_count);
}

static ft_status build(ft_model *model, const ft_model_spec *spec) {
    model->serial = ++models_made;
    model->owns = FT_OWNS_ALL;
    FT_TRY(build_edits(model, &(ft_edit_spec){NULL, spec->traits, spec->raw_added, spec->normalized_added,
                                              spec->single, spec->pair, spec->types_every_slice,
                                              spec->lacks_post_processor, spec->id_count}));
    model->keeps_prefix_margin = spec->keeps_prefix_margin;
    model->needs_origins = spec->needs_origins;
    model->may_decline = spec->may_decline;
    model->exchanged_in_normalizer = spec->exchanged_in_normalizer;
    model->exchanged_in_words = spec->exchanged_in_words;
    const ft_bpe_spec *bpe = spec->bpe;
    model->drops_bytes = bpe && bpe->byte_level && !bpe->has_unk && !bpe->byte_fallback && !bpe->suffix_size;
    model->verbatim_id = spec->unigram && !spec->bpe ? (uint32_t)spec->unigram->unknown_id : FT_NO_ID;
    model->width_count = spec->id_count;
    model->widths = ft_copy(spec->widths, spec->id_count * sizeof *spec->widths);
    model->margins = spec->margins ? ft_copy(spec->margins, spec->id_count * sizeof *spec->margins) : NULL;
    if (!model->widths || (spec->margins && !model->margins)) return FT_NO_MEMORY;

    FT_TRY(copy_strings(&model->token_texts, &spec->token_texts));
    FT_TRY(ft_normalizer_new(&spec->normalizer, &model->normalizer));
    FT_TRY(ft_splitter_init(&model->splitter, spec->splits, spec->split_count));
    return build_word_model(&model->words, spec);
}

static ft_status hand_over(ft_model *model, ft_status status, ft_model **result) {
    if (status == FT_OK)
        *result = model;
    else
        ft_model_free(model);
    return status;
}

ft_status ft_model_new(const ft_model_spec *spec, ft_model **result) {
    ft_model *model = calloc(1, sizeof *model);
    return hand_over(model, model ? build(model, spec) : FT_NO_MEMORY, result);
}

// A model that borrows from the base, with nothing yet in the fields that it owns. NULL if memory has run
// out.
static ft_model *borrow(const ft_model *base, ft_ownership owns) {
    ft_model *model = malloc(sizeof *model);
    if (!model) return NULL;
    *model = *base;
    model->owns = owns;
    model->raw_added = (ft_added){0};
    model->normalized_added = (ft_added){0};
    if (owns == FT_OWNS_ADDED) return model;
    model->traits = NULL;
    model->single = (ft_template){0};
    model->pair = (ft_template){0};
    return model;
}

ft_status ft_model_edit(const ft_edit_spec *spec, ft_model **result) {
    ft_model *model = borrow(spec->base, FT_OWNS_EDITS);
    return hand_over(model, model ? build_edits(model, spec) : FT_NO_MEMORY, result);
}

static ft_status add_token(ft_model *model, const ft_model *base, const ft_added_token *token) {
    if (token->normalized) {
        FT_TRY(ft_added_copy(&model->raw_added, &base->raw_added));
        return ft_added_insert(&model->normalized_added, &base->normalized_added, token);
    }
    FT_TRY(ft_added_copy(&model->normalized_added, &base->normalized_added));
    return ft_added_insert(&model->raw_added, &base->raw_added, token);
}

ft_status ft_model_add_token(const ft_model *base, const ft_added_token *token, ft_model **result) {
    ft_model *model = borrow(base, FT_OWNS_ADDED);
    return hand_over(model, model ? add_token(model, base, token) : FT_NO_MEMORY, result);
}

static void save_template(const ft_template *template, ft_image *image) {
    ft_image_table(image, &template->items, template->count * sizeof *template->items);
    ft_image_strings(image, &template->texts);
}

static void save_splitter(const ft_splitter *splitter, ft_image *image) {
    ft_image_record(image, &splitter->stages, splitter->count * sizeof *splitter->stages);
    for (const ft_split_spec *stage = splitter->stages; stage < splitter->stages + splitter->count; stage++) {
        size_t table_size = stage->bytewise ? 256 : FT_CODE_POINTS;
        ft_image_table(image, &stage->planes, table_size);
        ft_image_table(image, &stage->choices.kinds, table_size);
        ft_image_table(image, &stage->choices.items, stage->choices.count * sizeof *stage->choices.items);
        ft_image_strings(image, &stage->choices.literals);
    }
}

ft_status ft_model_save(const ft_model *model, ft_buffer *output, size_t *size) {
    assert(model->owns == FT_OWNS_ALL || model->owns == FT_OWNS_RECORDS);
    ft_image image = ft_image_begin(output, model, sizeof *model);
    if (model->words.bpe) ft_bpe_save(&model->words.bpe, &image);
    if (model->words.unigram) ft_unigram_save(&model->words.unigram, &image);
    if (model->words.wordpiece) ft_wordpiece_save(&model->words.wordpiece, &image);
    save_splitter(&model->splitter, &image);
    ft_normalizer_save(&model->normalizer, &image);
    ft_added_save(&model->raw_added, &image);
    ft_added_save(&model->normalized_added, &image);
    save_template(&model->single, &image);
    save_template(&model->pair, &image);
    ft_image_table(&image, &model->traits, FT_CODE_POINTS);
    ft_image_strings(&image, &model->token_texts);
    ft_image_table(&image, &model->widths, model->width_count * sizeof *model->widths);
    ft_image_table(&image, &model->margins, model->width_count * sizeof *model->margins);
    return ft_image_end(&image, size);
}

ft_status ft_model_load(const void *image, size_t size, ft_model **model) {
    FT_TRY(ft_image_read(image, size, sizeof **model, (void **)model));
    (*model)->serial = ++models_made;
    (*model)->owns = FT_OWNS_RECORDS;
    return FT_OK;
}

ft_strings ft_model_token_texts(const ft_model *model) {
    return model->token_texts;
}

void ft_model_free(ft_model *model) {
    if (!model) return;
    if (model->owns == FT_OWNS_RECORDS) {
        ft_drop_caches(model->serial);
        ft_table_free(model);
        return;
    }
    ft_added_clear(&model->raw_added);
    ft_added_clear(&model->normalized_added);
    if (model->owns >= FT_OWNS_EDITS) {
        free(model->traits);
        free_template(&model->single);
        free_template(&model->pair);
    }
    if (model->owns == FT_OWNS_ALL) {
        ft_drop_caches(model->serial);
        ft_normalizer_free(model->normalizer);
        ft_splitter_clear(&model->splitter);
        ft_bpe_free(model->words.bpe);
        ft_unigram_free(model->words.unigram);
        ft_wordpiece_free(model->words.wordpiece);
        free_strings(&model->token_texts);
        free(model->widths);
        free(model->margins);
    }
    free(model);
}
