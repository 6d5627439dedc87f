// The kernels behind ft_decoded_measure and ft_decoded_store.
#pragma once

#include "fasttok/decoder.h"
#include "simd/dispatch.h"

FT_DECLARE_KERNEL(bool, ft_measure_characters, (ft_decoded * text));
FT_DECLARE_KERNEL(void, ft_store_characters, (const ft_decoded *text, void *characters));
