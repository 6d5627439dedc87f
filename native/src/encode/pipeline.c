#include "encode/pipeline.h"

#include "cache/pool.h"

static atomic_uint_fast64_t models_made;

static ft_status copy_template(ft_template *copy, const ft_template *template, bool is_pair,
                               uint32_t id_count) {
    for (const ft_template_item *item = template->items; item && item < template->items + template->count;
         item++)
        if (item->kind > (is_pair ? FT_TEMPLATE_SECOND : FT_TEMPLATE_FIRST) || item->id >= id_count)
            return FT_BAD_TABLE;
    *copy =
        (ft_template){ft_copy(template->items, template->count * sizeof *template->items), template->count};
    return copy->items ? FT_OK : FT_NO_MEMORY;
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

static ft_status build(ft_model *model, const ft_model_spec *spec) {
    if (spec->id_count > FT_MAX_IDS) return FT_BAD_TABLE;
    model->serial = ++models_made;
    model->keeps_prefix_margin = spec->keeps_prefix_margin;
    model->needs_origins = spec->needs_origins;
    model->may_decline = spec->may_decline;
    model->verbatim_id = spec->unigram && !spec->bpe ? (uint32_t)spec->unigram->unknown_id : FT_NO_ID;
    model->traits = ft_copy(spec->traits, FT_CODE_POINTS);
    model->widths = ft_copy(spec->widths, spec->id_count * sizeof *spec->widths);
    model->margins = spec->margins ? ft_copy(spec->margins, spec->id_count * sizeof *spec->margins) : NULL;
    if (!model->traits || !model->widths || (spec->margins && !model->margins)) return FT_NO_MEMORY;
    for (uint32_t code = 0; code < 0x10000; code++) model->can_cut |= model->traits[code] & FT_CUT_MARK;

    FT_TRY(copy_template(&model->single, &spec->single, false, spec->id_count));
    FT_TRY(copy_template(&model->pair, &spec->pair, true, spec->id_count));
    FT_TRY(ft_added_init(&model->raw_added, &spec->raw_added, spec->id_count));
    FT_TRY(ft_added_init(&model->normalized_added, &spec->normalized_added, spec->id_count));
    FT_TRY(ft_normalizer_new(&spec->normalizer, &model->normalizer));
    FT_TRY(ft_splitter_init(&model->splitter, spec->splits, spec->split_count));
    return build_word_model(&model->words, spec);
}

ft_status ft_model_new(const ft_model_spec *spec, ft_model **result) {
    ft_model *model = calloc(1, sizeof *model);
    ft_status status = model ? build(model, spec) : FT_NO_MEMORY;
    if (status == FT_OK)
        *result = model;
    else
        ft_model_free(model);
    return status;
}

void ft_model_free(ft_model *model) {
    if (!model) return;
    ft_drop_caches(model->serial);
    ft_added_clear(&model->raw_added);
    ft_added_clear(&model->normalized_added);
    ft_normalizer_free(model->normalizer);
    ft_splitter_clear(&model->splitter);
    ft_bpe_free(model->words.bpe);
    ft_unigram_free(model->words.unigram);
    ft_wordpiece_free(model->words.wordpiece);
    free((void *)model->single.items);
    free((void *)model->pair.items);
    free(model->traits);
    free(model->widths);
    free(model->margins);
    free(model);
}
