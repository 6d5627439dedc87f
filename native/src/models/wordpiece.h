// The WordPiece model: the longest token at each point of a word, or else one unknown token for all of it.
#pragma once

#include "base/image.h"
#include "fasttok/subword.h"
#include "models/word.h"

typedef struct ft_wordpiece ft_wordpiece;

ft_status ft_wordpiece_new(const ft_wordpiece_spec *spec, ft_wordpiece **model);
void ft_wordpiece_save(ft_wordpiece *const *field, ft_image *image);
void ft_wordpiece_free(ft_wordpiece *model);

// The words are valid UTF-8. Returns FT_DECLINED where stock needs an unknown token and the model has none.
ft_status ft_wordpiece_encode(const ft_wordpiece *model, ft_word *words, size_t count, ft_buffer *scratch);
