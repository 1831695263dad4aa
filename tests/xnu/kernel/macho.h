/* Mach-O files, as far as loading them needs. */
#ifndef XNU_MACHO_H
#define XNU_MACHO_H

#include "cpu.h"

#pragma GCC visibility push(hidden)

enum {
    MH_EXECUTE = 2,
    MH_DYLIB = 6,
    MH_DYLINKER = 7,
    MH_BUNDLE = 8,
    MH_PIE = 0x200000
};
#define MH_DYLIB_IN_CACHE 0x80000000u

/* Never reads past its end, and remembers that it was asked to. */
struct reader {
    const uint8_t *at, *end;
    bool failed;
};

uint64_t read_number(struct reader *reader, unsigned size);
uint64_t read_uleb(struct reader *reader);
int64_t read_sleb(struct reader *reader);
const char *read_text(struct reader *reader);
struct reader reader_from(struct reader whole, uint64_t offset);

struct segment {
    uint64_t address, size, file_offset, file_size;
    vm_prot_t maximum, protection;
};

struct section {
    char name[17];
    uint64_t address, size;
    unsigned type;
};

struct library {
    const char *name;
    bool weak;
};

struct macho {
    unsigned references;
    uint8_t *file;
    struct reader slice;
    const struct machine *machine;
    cpu_subtype_t subtype;
    uint32_t type, flags;
    uint64_t base, end; /* of its segments, without page zero */
    uint64_t entry;     /* from the header, or 0 */

    struct segment segments[32];
    struct section sections[255];
    struct library *libraries;
    const char *search_paths[32];
    unsigned segment_count, section_count, library_count, search_path_count;
    struct reader symbols, strings, rebases, binds, lazy_binds, chains;
};

/* Takes the slice for `machine`, or if not `exactly`, any that can run. Each returns an errno. */
int macho_open(const char *path, const struct machine *machine, bool exactly, struct macho **macho);
enum built_in {
    BUILT_IN_DYLD,
    BUILT_IN_LIBSYSTEM,
    BUILT_IN_IDLE
};
int macho_open_built_in(enum built_in which, const struct machine *machine, struct macho **macho);
void macho_release(struct macho *macho);

/* An exported symbol's address before the slide, with bit 0 set for Thumb. */
bool macho_find_symbol(const struct macho *macho, const char *name, uint64_t *address);
bool macho_map(const struct macho *macho, struct vm_map *map, uint64_t slide, const char *path);

/* fixups.c. `resolve` returns false to fail the load. */
struct binder {
    bool (*resolve)(void *context, int ordinal, const char *name, bool weak, uint64_t *address);
    void *context;
};
bool macho_fix_up(const struct macho *macho, struct vm_map *map, uint64_t slide, const struct binder *binder);

#pragma GCC visibility pop
#endif
