// An image is a built model or decoder as one run of bytes, which another process can use where it lies.
#pragma once

#include "fasttok/decoder.h"
#include "fasttok/encoder.h"

enum { FT_IMAGE_ALIGNMENT = 64 }; // of an image's start and its size

// The image replaces the buffer's contents. The model is one from ft_model_new or ft_model_load.
FT_API ft_status ft_model_save(const ft_model *model, ft_buffer *image, size_t *size);
FT_API ft_status ft_decoder_save(const ft_decoder *decoder, ft_buffer *image, size_t *size);

// The image is aligned, is never written to, and must outlive the result, which is freed as usual.
//
// Any bytes may be loaded: they give FT_BAD_TABLE, or a result whose tables all lie within the image. What
// the tables hold is not checked. Before the result is used, the caller must know by a checksum that this
// build of the core saved the image.
FT_API ft_status ft_model_load(const void *image, size_t size, ft_model **model);
FT_API ft_status ft_decoder_load(const void *image, size_t size, ft_decoder **decoder);

// The `token_texts` of the model's spec, which a process that has loaded the model lacks otherwise.
FT_API ft_strings ft_model_token_texts(const ft_model *model);

enum { FT_BUILT_PARTS = 3 };

// Start from zeros, and free the model, the decoder and the parts even after a failure.
typedef struct {
    ft_model *model;
    ft_decoder *decoder;
    ft_buffer parts[FT_BUILT_PARTS]; // the images of those two, and zeros up to the end of a huge page
    size_t sizes[FT_BUILT_PARTS];
    bool is_written;
} ft_built;

// Builds a model and a decoder. Unless `file` is negative, it also tries to write the parts to that
// descriptor, end to end. All this is one call so that a Python thread can do it while another holds the
// interpreter's lock.
FT_API ft_status ft_build_both(const ft_model_spec *model, const ft_decoder_spec *decoder, int file,
                               ft_built *built);
