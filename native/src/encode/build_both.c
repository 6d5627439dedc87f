#include <sys/uio.h>

#include "base/base.h"
#include "fasttok.h"

static ft_status save_both(ft_built *built) {
    FT_TRY(ft_model_save(built->model, &built->parts[0], &built->sizes[0]));
    FT_TRY(ft_decoder_save(built->decoder, &built->parts[1], &built->sizes[1]));
    built->sizes[2] = -(built->sizes[0] + built->sizes[1]) % FT_HUGE_PAGE;
    void *padding = ft_buffer_reserve(&built->parts[2], built->sizes[2]);
    if (!padding) return FT_NO_MEMORY;
    memset(padding, 0, built->sizes[2]);
    return FT_OK;
}

// The kernel holds a file in huge pages only where one call has written all of a page.
static bool write_parts(const ft_built *built, int file) {
    struct iovec parts[FT_BUILT_PARTS];
    ssize_t size = 0;
    for (size_t i = 0; i < FT_BUILT_PARTS; i++) {
        parts[i] = (struct iovec){built->parts[i].data, built->sizes[i]};
        size += built->sizes[i];
    }
    return writev(file, parts, FT_BUILT_PARTS) == size;
}

ft_status ft_build_both(const ft_model_spec *model, const ft_decoder_spec *decoder, int file,
                        ft_built *built) {
    FT_TRY(ft_model_new(model, &built->model));
    FT_TRY(ft_decoder_new(decoder, &built->decoder));
    built->is_written = file >= 0 && save_both(built) == FT_OK && write_parts(built, file);
    return FT_OK;
}
