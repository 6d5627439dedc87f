#include <sys/uio.h>

#include "base/base.h"
#include "fasttok.h"

static ft_status save_both(ft_built *built) {
    FT_TRY(ft_model_save(built->model, &built->images[0], &built->sizes[0]));
    return ft_decoder_save(built->decoder, &built->images[1], &built->sizes[1]);
}

// In one call, so that the kernel can hold the file in huge pages.
static bool write_both(const ft_built *built, int file) {
    struct iovec parts[] = {{built->images[0].data, built->sizes[0]},
                            {built->images[1].data, built->sizes[1]}};
    return writev(file, parts, 2) == (ssize_t)(built->sizes[0] + built->sizes[1]);
}

ft_status ft_build_both(const ft_model_spec *model, const ft_decoder_spec *decoder, int file,
                        ft_built *built) {
    FT_TRY(ft_model_new(model, &built->model));
    FT_TRY(ft_decoder_new(decoder, &built->decoder));
    built->is_written = file >= 0 && save_both(built) == FT_OK && write_both(built, file);
    return FT_OK;
}
