#include "base/image.h"

typedef struct {
    uintptr_t address;
    size_t size, offset; // the offset of its copy in the records
} original;

static size_t with_slack(size_t size) {
    return (size + FT_SLACK + FT_IMAGE_ALIGNMENT - 1) / FT_IMAGE_ALIGNMENT * FT_IMAGE_ALIGNMENT;
}

// Writes the data at `offset`, and then zeros until it takes `room` bytes.
static void put(ft_image *image, ft_buffer *buffer, size_t offset, const void *data, size_t size,
                size_t room) {
    uint8_t *bytes = image->has_failed ? NULL : ft_buffer_reserve(buffer, offset + room);
    image->has_failed = !bytes;
    if (!bytes) return;
    if (size) memcpy(bytes + offset, data, size);
    memset(bytes + offset + size, 0, room - size);
}

static void add_table(ft_image *image, const void *table, size_t size) {
    put(image, image->output, image->output_size, table, size, with_slack(size));
    image->output_size += with_slack(size);
}

static void add_record(ft_image *image, const void *record, size_t size) {
    original source = {(uintptr_t)record, size, image->records_size};
    put(image, &image->originals, image->record_count * sizeof source, &source, sizeof source, sizeof source);
    image->record_count++;
    put(image, &image->records, image->records_size, record, size, with_slack(size));
    image->records_size += with_slack(size);
}

// Also clears the pointer in the record's copy, so that an image holds no address.
static void add_link(ft_image *image, const void *field, ft_image_link link) {
    if (image->has_failed) return;
    const original *holder = image->originals.data;
    while ((uintptr_t)field - holder->address >= holder->size) {
        holder++;
        assert(holder < (original *)image->originals.data + image->record_count);
    }
    link.field = holder->offset + ((uintptr_t)field - holder->address);
    memset((uint8_t *)image->records.data + link.field, 0, sizeof(void *));
    put(image, &image->links, image->link_count * sizeof link, &link, sizeof link, sizeof link);
    image->link_count++;
}

ft_image ft_image_begin(ft_buffer *output, const void *root, size_t size) {
    ft_image image = {.output = output};
    add_table(&image, &(ft_image_header){0}, sizeof(ft_image_header));
    add_record(&image, root, size);
    return image;
}

void ft_image_record(ft_image *image, const void *field, size_t size) {
    const void *record = *(const void *const *)field;
    if (!record) return;
    add_link(image, field, (ft_image_link){.target = image->records_size, .size = size, .is_to_record = 1});
    add_record(image, record, size);
}

void ft_image_table(ft_image *image, const void *field, size_t size) {
    const void *table = *(const void *const *)field;
    if (!table) return;
    add_link(image, field, (ft_image_link){.target = image->output_size, .size = size});
    add_table(image, table, size);
}

void ft_image_strings(ft_image *image, const ft_strings *strings) {
    ft_image_table(image, &strings->bytes, strings->size);
    ft_image_table(image, &strings->offsets, (strings->count + 1) * sizeof *strings->offsets);
}

ft_status ft_image_end(ft_image *image, size_t *size) {
    ft_image_header header = {image->output_size, image->records_size, image->link_count};
    size_t links_start = header.records_start + header.records_size;
    size_t links_size = header.link_count * sizeof(ft_image_link);
    put(image, image->output, 0, &header, sizeof header, sizeof header);
    put(image, image->output, header.records_start, image->records.data, header.records_size,
        header.records_size);
    put(image, image->output, links_start, image->links.data, links_size, with_slack(links_size));
    ft_buffer_free(&image->records);
    ft_buffer_free(&image->links);
    ft_buffer_free(&image->originals);
    *size = links_start + with_slack(links_size);
    return image->has_failed ? FT_NO_MEMORY : FT_OK;
}

// Whether `size` bytes at `start` end at or before `limit`, for any three numbers.
static bool fits(uint64_t start, uint64_t size, uint64_t limit) {
    return start <= limit && size <= limit - start;
}

static bool header_valid(const ft_image_header *header, size_t size, size_t root_size) {
    if (header->records_start % FT_IMAGE_ALIGNMENT || header->records_size % FT_IMAGE_ALIGNMENT) return false;
    if (header->records_size < root_size || !fits(header->records_start, header->records_size, size))
        return false;
    size_t rest = size - header->records_start - header->records_size;
    return header->link_count <= rest / sizeof(ft_image_link) &&
           with_slack(header->link_count * sizeof(ft_image_link)) == rest;
}

static bool link_valid(const ft_image_header *header, const ft_image_link *link) {
    uint64_t limit = link->is_to_record ? header->records_size : header->records_start;
    return link->field % sizeof(void *) == 0 && fits(link->field, sizeof(void *), header->records_size) &&
           link->target % FT_IMAGE_ALIGNMENT == 0 && fits(link->target, link->size, limit) &&
           fits(link->target + link->size, FT_SLACK, limit);
}

ft_status ft_image_read(const void *image, size_t size, size_t root_size, void **root) {
    const uint8_t *bytes = image;
    if ((uintptr_t)image % FT_IMAGE_ALIGNMENT || size < sizeof(ft_image_header)) return FT_BAD_TABLE;
    ft_image_header header = *(const ft_image_header *)image;
    if (!header_valid(&header, size, root_size)) return FT_BAD_TABLE;
    uint8_t *records = ft_table_new(header.records_size);
    if (!records) return FT_NO_MEMORY;
    memcpy(records, bytes + header.records_start, header.records_size);
    const ft_image_link *links = (const void *)(bytes + header.records_start + header.records_size);
    for (size_t i = 0; i < header.link_count; i++) {
        ft_image_link link = links[i];
        if (!link_valid(&header, &link)) {
            ft_table_free(records);
            return FT_BAD_TABLE;
        }
        *(const void **)(records + link.field) = (link.is_to_record ? records : bytes) + link.target;
    }
    *root = records;
    return FT_OK;
}
