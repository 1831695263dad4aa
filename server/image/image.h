/* One executable or library: ELF, Mach-O or PE, for any CPU, read from a file or out of a process.
 *
 * Every address here is the one the image was linked at (for PE, image base included); a process adds its slide.
 * Opening reads the headers alone and the rest is read on first use. Pointers stay valid until image_close.
 * The contents are untrusted: a damaged part reads as absent or gives an error. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "arch/arch.h"
#include "base/cursor.h"
#include "base/error.h"
#include "base/memory.h"
#include "image/macho.h"

enum image_format {
    IMAGE_ELF,
    IMAGE_MACHO,
    IMAGE_PE,
};

enum image_kind {
    IMAGE_PROGRAM,
    IMAGE_LIBRARY, /* also a bundle, and an ELF position-independent program */
    IMAGE_LOADER,  /* dyld */
    IMAGE_DEBUG,   /* a dSYM */
    IMAGE_OBJECT,  /* not linked yet, or a core file */
};

enum {
    IMAGE_READ = 1,
    IMAGE_WRITE = 2,
    IMAGE_EXECUTE = 4,
    IMAGE_ID_MAX = 32,
    IMAGE_ID_TEXT_MAX = 2 * IMAGE_ID_MAX + 5,
    IMAGE_ANY_CPU = -1,
};

/* An ELF PT_LOAD, a Mach-O segment other than __PAGEZERO, or a PE section. */
struct image_segment {
    char name[17]; /* empty in ELF */
    uint64_t address, size;
    uint64_t file_offset, file_size; /* from the start of the slice, in a fat file */
    unsigned protection;
};

struct image_section {
    char name[33];    /* as the format spells it: ".eh_frame", "__eh_frame" */
    char segment[17]; /* Mach-O only */
    uint64_t address, size;
    uint64_t file_offset;
    unsigned protection; /* 0 if it is not loaded; IMAGE_EXECUTE only if it holds instructions */
    bool has_bytes;      /* false for zero fill */
    bool is_compressed;  /* then `has_bytes` is false, and image_section_cursor unpacks it */
    bool is_stubs;       /* a PLT, __stubs, __stub_helper or __objc_stubs */
};

struct image_symbol {
    const char *name; /* not demangled, but without Mach-O's leading underscore */
    uint64_t address; /* never has the Thumb bit */
    uint64_t size;    /* where the format gives none: up to the next symbol, function start or section end */
    bool is_code, is_global, is_thumb;
};

struct image_function {
    uint64_t start, end;
    bool is_thumb;
};

struct image_range {
    uint64_t start, end;
};

struct image {
    enum image_format format;
    enum image_kind kind;
    enum cpu cpu;
    unsigned pointer_size;
    bool in_memory;
    char *path;               /* that it was opened by, or NULL */
    uint64_t base;            /* the address of the file's header; slide = where it is loaded - base */
    uint64_t entry;           /* 0 if none; keeps the Thumb bit */
    uint8_t id[IMAGE_ID_MAX]; /* UUID or build id */
    size_t id_size;           /* 0 if none */
    struct image_segment *segments;
    size_t segment_count;
    /* An ELF without section headers still has .eh_frame_hdr, .ARM.exidx and .dynamic, made from its program
     * headers. PE has .pdata wherever its exception directory points. */
    struct image_section *sections;
    size_t section_count;
    struct macho_header macho; /* zero in other formats */
    struct image_state *state; /* private */
};

/* `cpu` is an enum cpu, or IMAGE_ANY_CPU for a fat file's first slice that rspd knows. Returns NULL on failure. */
struct image *image_open_file(const char *path, int cpu, struct error *err);

/* The same for a file's contents, which must outlive the image. */
struct image *image_open_bytes(const void *bytes, size_t size, int cpu, struct error *err);

/* A loaded image whose header is at `header`. `memory` is copied; its context must outlive the image. */
struct image *image_open_memory(const struct memory *memory, uint64_t header, struct error *err);

/* Of a fat file, the slice with this UUID; otherwise the file, provided it has this UUID or build id. */
struct image *image_open_matching(const char *path, const uint8_t *id, size_t id_size, struct error *err);

/* Opens slice 0, 1, ... of a fat file, skipping CPUs that rspd does not know. Any other file is one slice. */
struct image *image_open_slice(const char *path, size_t index, size_t *slice_count, struct error *err);

/* An image in memory never touches that memory again. What has been read of it stays. */
void image_leave_memory(struct image *image);

/* Appends up to `size_max` bytes of any regular file, with the same care. False if that gives none. */
bool image_read_whole(const char *path, uint64_t size_max, struct buf *out);

/* Each use of it needs an image_close of its own. NULL stays NULL. */
struct image *image_retain(struct image *image);
void image_close(struct image *image);

/* The open file, for a tool that is to read the same one; -1 if it came from none. */
int image_descriptor(const struct image *image);

/* Fails for a file whose code and constants are encrypted. */
bool image_check_decrypted(const struct image *image, struct error *err);

bool image_has_id(const struct image *image, const uint8_t *id, size_t id_size);

/* As each system's own tools spell an id, or "none". Returns `text`. */
const char *image_id_text(const uint8_t *id, size_t id_size, bool is_uuid, char text[IMAGE_ID_TEXT_MAX]);

/* Each returns NULL when there is none. */
const struct image_segment *image_segment_at(const struct image *image, uint64_t address);
const struct image_section *image_section_at(const struct image *image, uint64_t address);
const struct image_section *image_section_named(const struct image *image, const char *name);

/* The bytes at an address, or NULL unless one segment holds them all. Cheap once they have been read. */
const uint8_t *image_bytes(struct image *image, uint64_t address, uint64_t size);

/* Up to `limit` bytes from an address, fewer where its segment ends. The cursor has failed if there are none. */
struct cursor image_cursor(struct image *image, uint64_t address, uint64_t limit);

/* All of a section, loaded or not (DWARF); NULL if it has no bytes or they cannot be read. */
const uint8_t *image_section_bytes(struct image *image, const struct image_section *section);

/* The same as a cursor, which has failed if `section` is NULL. Each call unpacks a compressed section anew. */
struct cursor image_section_cursor(struct image *image, const struct image_section *section);

/* Where a table of a Mach-O in memory lies; 0 if not within its __LINKEDIT. */
uint64_t image_linkedit_address(const struct image *image, struct macho_extent table);

/* Defined symbols by rising address; among aliases the best name for display comes first. PE has its exports. */
const struct image_symbol *image_symbols(struct image *image, size_t *count);
const struct image_symbol *image_symbol_at(struct image *image, uint64_t address); /* the one that covers it */
const struct image_symbol *image_symbol_named(struct image *image, const char *name);

/* The Objective-C methods and objc_msgSend stubs that no symbol names, by rising address. A system framework has
 * hundreds of thousands, so they are read apart from the symbols. */
const struct image_symbol *image_objc_symbols(struct image *image, size_t *count);

/* For showing to people: the symbol, or else one of those, that covers an address. */
const struct image_symbol *image_name_at(struct image *image, uint64_t address);

/* Disjoint functions by rising address, from symbols, LC_FUNCTION_STARTS and the entry point. A stripped ELF or PE
 * has more functions than these: its unwind table knows them. */
const struct image_function *image_functions(struct image *image, size_t *count);
const struct image_function *image_function_at(struct image *image, uint64_t address);

/* Data amid instructions, by rising address: LC_DATA_IN_CODE, or ARM's $d mapping symbols. */
const struct image_range *image_data_in_code(struct image *image, size_t *count);

/* The name of the imported symbol that the loader stores at `slot` (a GOT entry, a lazy or non-lazy pointer, an
 * import address table entry), or that the Mach-O stub at that address jumps to. NULL if unknown. */
const char *image_import_at(struct image *image, uint64_t slot);
