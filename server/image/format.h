/* What the reader of each file format shares with the rest of server/image. */
#pragma once

#include "base/cursor.h"
#include "base/vec.h"
#include "image/image.h"
#include "image/window.h"

enum {
    IMAGE_SEGMENTS_MAX = 1024,
    IMAGE_SECTIONS_MAX = 65536,
    IMAGE_SYMBOLS_MAX = 4 << 20,
    IMAGE_KEPT_NAMES_MAX = 64 << 20, /* bytes */
};

struct image_import {
    uint64_t slot;
    const char *name;
};

/* A Mach-O section of stubs or pointers, whose targets the indirect symbol table names from index `first` on. */
struct macho_slots {
    uint64_t address, size;
    uint32_t first, stride;
};

struct image_state {
    const struct format *format;
    struct memory source;
    unsigned other_users;
    int fd;
    uint64_t device;
    const uint8_t *contents; /* instead of fd, from image_open_bytes */
    uint64_t source_size;
    uint64_t header;        /* where the image starts in the source */
    struct window file;     /* the whole file, or its slice */
    struct window *windows; /* or, in memory, one for each segment */
    VEC(void *) blocks;     /* to free with the image */
    char *name_room;        /* in the latest block of names */
    size_t name_room_size, kept_name_bytes;
    VEC(struct window *) linkedit_windows;
    VEC(struct image_segment) segments;
    VEC(struct image_section) sections;
    VEC(struct macho_slots) slots;

    bool symbols_loaded, objc_symbols_loaded, imports_loaded;
    VEC(struct image_symbol) symbols, objc_symbols;
    VEC(struct image_function) functions; /* while loading: the starts, with end 0 where it is unknown */
    VEC(struct image_range) data;
    VEC(struct image_import) imports;

    union {
        struct {
            uint64_t symtab_offset, symtab_size, strtab_offset, strtab_size;
        } elf;
        struct {
            uint32_t exports, exports_size, imports;
        } pe;
    };
};

struct format {
    enum image_format id;
    bool (*read_headers)(struct image *image, struct error *err);
    void (*read_symbols)(struct image *image); /* with function starts and data in code, in any order */
    void (*read_imports)(struct image *image);
};

extern const struct format elf_format, macho_format, pe_format;

/* These three give up on a file system that does not answer. The first gives S_IFDIR or the like, or 0. */
unsigned image_path_kind(const char *path);
bool image_open_path(struct image *image, const char *path, struct error *err);
size_t image_read_file(const struct image_state *state, uint64_t offset, void *bytes, size_t size);

/* Copies bytes that lie `offset` after the start of the header. */
bool image_read_header(struct image *image, uint64_t offset, void *bytes, size_t size);

/* These refuse a range that wraps around, or that passes the end of the file. */
bool image_add_segment(struct image *image, const struct image_segment *segment, struct error *err);
bool image_add_section(struct image *image, const struct image_section *section, struct error *err);

/* A string that starts at this address, as window_string gives it. */
const char *image_string(struct image *image, uint64_t address);

/* A copy that lasts as long as the image; NULL once it has IMAGE_KEPT_NAMES_MAX of them. */
const char *image_keep_name(struct image *image, struct buf *name);

void image_add_function(struct image *image, uint64_t start, uint64_t end, bool is_thumb);
void image_add_import(struct image *image, uint64_t slot, const char *name);

void elf_read_symbols(struct image *image);
void elf_read_imports(struct image *image);
void macho_read_symbols(struct image *image);
void macho_read_imports(struct image *image);
void objc_read_symbols(struct image *image); /* in any order, and without sizes */

/* Up to IMAGE_SYMBOLS_MAX entries of a table. The cursor has failed if that cannot be read. */
struct cursor macho_read_table(struct image *image, enum macho_table which, unsigned entry_size);

/* Where the selectors of the shared cache's methods count from, before the slide. 0 if each counts from its method, as
 * in iOS 14 and macOS 11. */
uint64_t shared_cache_selector_base(const struct image *image);

bool macho_cpu(uint32_t cputype, enum cpu *cpu);
