// The tokenizer core: its parts, and the settings that hold for the whole process.
//
// Words that all of the core uses:
//
//     stock     the library whose results we must equal: tokenizers, or tiktoken
//     compiler  vllm_fasttok/core/compile, which turns a stock pipeline into specs
//     spec      the description from which a model or a decoder is built
//     segment   the text between two added tokens
//     word      a piece that the pre-tokenizers leave, and that the model (BPE and so on) turns into tokens
//     cut       a position at which the two sides of a text provably encode as they do together
//     window    the text from one cut to another, which is encoded in one go
//     origin    the characters of the caller's text that a byte came from, for offsets
//     kernel    a function that is compiled once for each instruction set
#pragma once

#include "fasttok/decoder.h"
#include "fasttok/encoder.h"
#include "fasttok/image.h"
#include "fasttok/vocabulary.h"
#include "fasttok/words.h"

// The instruction set: "scalar", "avx2", "avx512" or "neon". The best is the default.
FT_API const char *ft_get_simd(void);
FT_API bool ft_set_simd(const char *name); // false if this machine lacks it

// How many threads one call may use, the caller's included. The default is 1.
FT_API void ft_set_threads(unsigned count);

// Smaller calls never use a second thread. To encode, a row counts as its units and FT_ROW_OVERHEAD more.
enum { FT_LEAST_SPREAD_UNITS = 0x10000, FT_ROW_OVERHEAD = 64, FT_LEAST_SPREAD_IDS = 0x10000 };

// The bytes that all word caches that outlive a call may take together. Reused segments may take half as much
// again. The default is 0.
FT_API void ft_set_cache_budget(size_t bytes);

// Hands the heap's free pages back to the system. Compiling a model frees about as much memory as stock's
// model takes, which the process would otherwise keep.
FT_API void ft_trim_heap(void);

// glibc maps each large block anew, until the process has freed one as large. This frees one, so that the
// heap reuses blocks of some megabytes. Without it, decoding a batch takes twice as long. It changes no
// setting, and does nothing if the process has chosen its own.
FT_API void ft_prime_heap(void);

typedef struct {
    uint64_t calls, bytes, tokens, nanoseconds, words, word_misses, reused_bytes;
} ft_statistics;

FT_API ft_statistics ft_get_statistics(void);
