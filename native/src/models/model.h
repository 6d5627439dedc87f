// The model that turns a word into ids: one of three kinds.
#pragma once

#include "models/bpe/bpe.h"
#include "models/unigram.h"
#include "models/wordpiece.h"

typedef struct {
    ft_bpe *bpe;
    ft_unigram *unigram;
    ft_wordpiece *wordpiece;
} ft_word_model;

typedef struct {
    ft_bpe_scratch bpe;
    ft_buffer subword;
} ft_model_scratch;

FT_INLINE ft_status ft_encode_words(const ft_word_model *model, ft_word *words, size_t count,
                                    bool are_frequent, ft_model_scratch *scratch, ft_poll *poll) {
    if (model->bpe)
        return FT_DISPATCH(ft_bpe_encode)(model->bpe, words, count, are_frequent, &scratch->bpe, poll);
    if (model->unigram) return ft_unigram_encode(model->unigram, words, count, &scratch->subword, poll);
    return ft_wordpiece_encode(model->wordpiece, words, count, &scratch->subword);
}
