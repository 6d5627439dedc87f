// The Unigram model: the segmentation of a word whose scores have the greatest sum.
#pragma once

#include "base/image.h"
#include "fasttok/subword.h"
#include "models/word.h"

typedef struct ft_unigram ft_unigram;

ft_status ft_unigram_new(const ft_unigram_spec *spec, ft_unigram **model);
void ft_unigram_save(ft_unigram *const *field, ft_image *image);
void ft_unigram_free(ft_unigram *model);

// The words are valid UTF-8. Returns FT_DECLINED where stock needs an unknown token and the model has none.
ft_status ft_unigram_encode(const ft_unigram *model, ft_word *words, size_t count, ft_buffer *scratch,
                            ft_poll *poll);
