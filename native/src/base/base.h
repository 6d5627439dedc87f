// Small helpers that every stage uses.
#pragma once

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "fasttok/common.h"

#define FT_INLINE static inline __attribute__((always_inline))
#define FT_OUT_OF_LINE static __attribute__((noinline)) // keeps a rarer path out of a hot function
#define FT_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define FT_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define FT_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FT_MAX(a, b) ((a) > (b) ? (a) : (b))

#define FT_TRY(call)                                                                                         \
    do {                                                                                                     \
        ft_status status_ = (call);                                                                          \
        if (FT_UNLIKELY(status_ != FT_OK)) return status_;                                                   \
    } while (0)

// Assertions are on in the builds of native/tests, and off in a release. FT_CHECKED guards loops of them.
#ifdef NDEBUG
#define FT_CHECKED 0
#else
#define FT_CHECKED 1
#endif

#define FT_NO_ID UINT32_MAX

// Sanitized builds shrink windows and tasks, so that short inputs meet every kind of cut.
#ifndef FT_SCALE
#define FT_SCALE 1024
#endif

// Every ft_buffer, and so every text inside the core, has this many bytes past its end that a kernel
// may read (they hold anything) or, in its own output, overwrite.
enum { FT_SLACK = 256 };

enum { FT_HUGE_PAGE = 2 << 20 };

// Asks for huge pages under a large block. It is new memory in every call, and faulting it in by small pages
// would cost as much as filling it.
FT_API void ft_expect_filling(void *start, size_t size);

FT_API void *ft_buffer_grow(ft_buffer *buffer, size_t size);

// Room for `size` bytes and the slack, keeping the contents. NULL when memory runs out.
FT_INLINE void *ft_buffer_reserve(ft_buffer *buffer, size_t size) {
    return FT_LIKELY(size < buffer->capacity) ? buffer->data : ft_buffer_grow(buffer, size);
}

// Hands the buffer's whole pages back to the system, which loses their contents. Freeing alone does not.
void ft_buffer_drop_pages(const ft_buffer *buffer);

// Zeroed, 128-byte aligned memory for a table that is read at random: on huge pages if it is large and the
// system grants them. It has the slack too.
FT_API void *ft_table_new(size_t size);
void ft_table_free(void *table);

// The memory that a table of this size takes: huge pages come whole.
size_t ft_table_footprint(size_t size);

// A heap copy with slack, to be freed with free().
void *ft_copy(const void *data, size_t size);

// Whether the offsets ascend and stay within the bytes.
bool ft_strings_valid(const ft_strings *strings);

// Fetches a line into the second-level cache, which can have many more reads under way than the first.
FT_INLINE void ft_prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
}

FT_INLINE uint64_t ft_load64(const void *address) {
    uint64_t value;
    memcpy(&value, address, sizeof value);
    return value;
}

FT_INLINE uint32_t ft_load32(const void *address) {
    uint32_t value;
    memcpy(&value, address, sizeof value);
    return value;
}

// The low `count` bits, for a count of 0 to 64 or more.
FT_INLINE uint64_t ft_low_bits(size_t count) {
    return count >= 64 ? ~0ull : (1ull << count) - 1;
}
