// The tokenizer core.
#pragma once

#include "fasttok/common.h"
#include "fasttok/decoder.h"
#include "fasttok/normalizer.h"
#include "fasttok/subword.h"

// The instruction set, for the whole process: "scalar", "avx2", "avx512" or "neon". The best is the default.
FT_API const char *ft_get_simd(void);
FT_API bool ft_set_simd(const char *name); // false if this machine lacks it

// How many threads one call may use, the caller's included. The default is 1.
FT_API void ft_set_threads(unsigned count);
