/* Writes an ELF file of linked tables, in the order that the driver does: contents first, headers last. */
#pragma once

#include <elf.h>
#include <stdio.h>

struct writer {
    FILE *file, *headers;
    char *header_bytes;
    size_t headers_size;
    uint32_t count;
};

/* A row of a parent table. */
struct parent {
    uint32_t section, row;
};

/* These end the program with a message on failure. */
void writer_open(struct writer *writer, const char *path);
void writer_close(struct writer *writer);

/* Pads each row with zeros to `stride` bytes, or cuts it to that. Returns the section's index. */
uint32_t writer_table(struct writer *writer, uint32_t type, struct parent parent, const void *rows,
                      size_t count, size_t row_size, size_t stride);
