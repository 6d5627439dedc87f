// The tokenizer core: its parts, and the settings that hold for the whole process.
#pragma once

#include "fasttok/decoder.h"
#include "fasttok/encoder.h"
#include "fasttok/words.h"

// The instruction set: "scalar", "avx2", "avx512" or "neon". The best is the default.
FT_API const char *ft_get_simd(void);
FT_API bool ft_set_simd(const char *name); // false if this machine lacks it

// How many threads one call may use, the caller's included. The default is 1.
FT_API void ft_set_threads(unsigned count);

// The bytes that all word caches may take together. Reused segments may take half as much again. The default
// is 0.
FT_API void ft_set_cache_budget(size_t bytes);

// Hands the heap's free pages back to the system. Compiling leaves about as many as stock's whole model
// takes.
FT_API void ft_trim_heap(void);

typedef struct {
    uint64_t calls, bytes, tokens, nanoseconds, words, word_misses, reused_bytes;
} ft_statistics;

FT_API ft_statistics ft_get_statistics(void);
