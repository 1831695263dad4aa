/* Following the pointers in a Mach-O's data, as a file stores them or as dyld has left them in a process. Addresses are
 * those of the link. In a process they may lead out of the image. */
#pragma once

#include "base/cursor.h"
#include "base/vec.h"
#include "image/image.h"
#include "image/scattered.h"

struct macho_pointers {
    struct image *image;
    struct scattered reader; /* of the process */
    uint64_t slide;
    bool is_fixed_up;
    unsigned chain_format; /* 0 if pointers are stored as plain addresses */
    struct cursor chains;
    bool has_read_binds;
    VEC(struct macho_bind {
        uint64_t slot;
        const char *name;
    })
    binds;
};

/* `sample` is the address of a pointer to something in the image. It shows whether dyld has been at work yet. */
void macho_pointers_open(struct macho_pointers *pointers, struct image *image, uint64_t sample);
void macho_pointers_close(struct macho_pointers *pointers);

/* A number of up to 8 bytes, or 0. */
uint64_t macho_number_at(struct macho_pointers *pointers, uint64_t address, unsigned size);

/* Appends a C string, cut at `limit` bytes. False if it is empty or unreadable. */
bool macho_string_at(struct macho_pointers *pointers, uint64_t address, size_t limit, struct buf *out);

/* Where the pointer at `slot` leads, without its signature. 0 if it is null or has yet to be bound. */
uint64_t macho_pointer_at(struct macho_pointers *pointers, uint64_t slot);

/* The symbol that it is to be bound to, as the file spells it, or NULL. */
const char *macho_bind_at(struct macho_pointers *pointers, uint64_t slot);
