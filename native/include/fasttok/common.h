// Types that every part of the public interface uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FT_API __attribute__((visibility("default")))

typedef enum {
    FT_OK,
    FT_NO_MEMORY,
    FT_BAD_TABLE, // a spec contradicts itself, or is past a limit of the core
    FT_BAD_TEXT,  // a lone surrogate, or bytes that are not UTF-8
    FT_TOO_LONG,  // a text is past FT_MAX_TEXT_BYTES
    FT_DECLINED,  // the stock tokenizer fails on this call, or answers by an accident that we do not copy
    FT_INTERRUPTED,
} ft_status;

enum {
    FT_CODE_POINTS = 0x110000,
    FT_MAX_IDS = 0x1FFF00,          // ids and merge symbols fit in 21 bits
    FT_MAX_TEXT_BYTES = 0x40000000, // of UTF-8, before and after normalizing
};

// String i is bytes[offsets[i] .. offsets[i + 1]), and offsets[count] is size.
typedef struct {
    const uint8_t *bytes;
    size_t size;
    const uint32_t *offsets;
    size_t count;
} ft_strings;

// A range of characters in the caller's text.
typedef struct {
    uint32_t start, end;
} ft_span;

// Memory that the core grows for its owner. Start from zeros, and end with ft_buffer_free.
typedef struct {
    void *data;
    size_t capacity;
} ft_buffer;

FT_API void ft_buffer_free(ft_buffer *buffer);
