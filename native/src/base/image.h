// Writes a structure and all that it points to as an image, and reads that back.
//
// A record is a struct, or an array of them, that holds pointers. A table is an array that holds none. The
// reader copies the records, which are small, and sets their pointers by the links. The tables stay where
// they are, so processes that map one image share them.
//
//     header | tables | records, the root first | links
//
// Each table and record, and the list of links, is aligned and has FT_SLACK zeros after it.
#pragma once

#include "base/base.h"
#include "fasttok/image.h"

typedef struct {
    uint64_t records_start, records_size, link_count;
} ft_image_header;

// The pointer at `field` in the records leads to `size` bytes at `target`, in the records or in the image.
typedef struct {
    uint64_t field, target, size, is_to_record;
} ft_image_link;

// The writer's state. After a failure its functions do nothing, and ft_image_end reports it.
typedef struct {
    ft_buffer *output, records, links;
    ft_buffer originals; // where each record was copied from
    size_t output_size, records_size, link_count, record_count;
    bool has_failed;
} ft_image;

ft_image ft_image_begin(ft_buffer *output, const void *root, size_t size);

// `field` is the address of a pointer within a record that has been added. These add the `size` bytes that it
// leads to, unless it is NULL. Every pointer of every record must be passed to one of them.
void ft_image_record(ft_image *image, const void *field, size_t size);
void ft_image_table(ft_image *image, const void *field, size_t size);

// The same for both pointers of an ft_strings.
void ft_image_strings(ft_image *image, const ft_strings *strings);

ft_status ft_image_end(ft_image *image, size_t *size);

// Gives the copy of the records, to be freed with ft_table_free.
ft_status ft_image_read(const void *image, size_t size, size_t root_size, void **root);
