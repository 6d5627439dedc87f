#include <sys/mman.h>
#include <unistd.h>

#include "base/base.h"
#include "fasttok.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

enum { CACHE_LINE = 64, HUGE_BUFFER = 32 << 20 };

static void ask_for_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    size_t offset = (uintptr_t)start % sysconf(_SC_PAGESIZE);
    madvise((uint8_t *)start - offset, size + offset, MADV_HUGEPAGE);
#endif
}

void ft_expect_filling(void *start, size_t size) {
    if (size >= 2 * FT_HUGE_PAGE) ask_for_huge_pages(start, size);
}

void *ft_buffer_grow(ft_buffer *buffer, size_t size) {
    size_t capacity = FT_MAX(size + 1, buffer->capacity + buffer->capacity / 2);
    void *data = realloc(buffer->data, capacity + FT_SLACK);
    if (!data) return NULL;
    ft_expect_filling(data, capacity + FT_SLACK);
    *buffer = (ft_buffer){data, capacity};
    return data;
}

void ft_buffer_free(ft_buffer *buffer) {
    free(buffer->data);
    // A huge buffer is a mapping of its own, but the heap would keep the blocks that it outgrew.
    if (buffer->capacity > HUGE_BUFFER) ft_trim_heap();
    *buffer = (ft_buffer){0};
}

void ft_buffer_drop_pages(const ft_buffer *buffer) {
    uintptr_t page = sysconf(_SC_PAGESIZE), start = ((uintptr_t)buffer->data + page - 1) / page * page;
    uintptr_t end = ((uintptr_t)buffer->data + buffer->capacity) / page * page;
    if (start < end) madvise((void *)start, end - start, MADV_DONTNEED);
}

// Stands in the cache line before a table. A size of zero means that the block came from the heap.
typedef struct {
    void *block;
    size_t mapped_size;
} table_header;

static size_t table_alignment(size_t size) {
    return size >= FT_HUGE_PAGE / 4 ? FT_HUGE_PAGE : 2 * CACHE_LINE;
}

size_t ft_table_footprint(size_t size) {
    return (size + table_alignment(size) - 1) & ~(table_alignment(size) - 1);
}

void *ft_table_new(size_t size) {
    size_t alignment = table_alignment(size), rounded = ft_table_footprint(size);
    bool huge = alignment == FT_HUGE_PAGE;
    size_t total = CACHE_LINE + alignment + rounded + FT_SLACK;
    void *block = huge ? mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                       : calloc(1, total);
    if (!block || block == MAP_FAILED) return NULL;
    uint8_t *table = (uint8_t *)(((uintptr_t)block + CACHE_LINE + alignment - 1) & ~(alignment - 1));
    if (huge) ask_for_huge_pages(table, rounded);
    *(table_header *)(table - CACHE_LINE) = (table_header){block, huge ? total : 0};
    return table;
}

void ft_table_free(void *table) {
    if (!table) return;
    table_header header = *(table_header *)((uint8_t *)table - CACHE_LINE);
    if (header.mapped_size)
        munmap(header.block, header.mapped_size);
    else
        free(header.block);
}

void ft_trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void ft_prime_heap(void) {
    void *volatile block = malloc(30 << 20); // never touched, so it costs no memory
    free(block);
}

void *ft_copy(const void *data, size_t size) {
    void *copy = calloc(1, size + FT_SLACK);
    if (copy && size) memcpy(copy, data, size);
    return copy;
}

bool ft_strings_valid(const ft_strings *strings) {
    if (!strings->offsets) return !strings->count;
    for (size_t i = 0; i < strings->count; i++)
        if (strings->offsets[i] > strings->offsets[i + 1]) return false;
    return strings->offsets[strings->count] <= strings->size;
}
