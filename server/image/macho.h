/* What a Mach-O header says in the format's own terms, which is how lldb asks for it. */
#pragma once

#include "base/vec.h"

#define MACHO_MAGIC_32 0xfeedfaceU
#define MACHO_MAGIC_64 0xfeedfacfU
#define MACHO_IN_SHARED_CACHE 0x80000000U /* among the flags */

struct macho_segment {
    char name[17];
    uint64_t address, size; /* as linked */
    uint64_t file_offset, file_size;
    uint32_t max_protection;
};

/* The tables in __LINKEDIT. */
enum macho_table {
    MACHO_SYMBOLS,
    MACHO_STRINGS,
    MACHO_INDIRECT_SYMBOLS,
    MACHO_EXPORTS,
    MACHO_FUNCTION_STARTS,
    MACHO_DATA_IN_CODE,
    MACHO_BINDS,
    MACHO_CHAINED_FIXUPS,
    MACHO_TABLE_COUNT,
};

struct macho_header {
    uint32_t magic, cpu_type, cpu_subtype, file_type, flags;
    uint32_t size;       /* with the load commands */
    uint32_t platform;   /* as in LC_BUILD_VERSION; 0 if it names none */
    uint32_t minimum_os; /* 16, 8 and 8 bits */
    bool is_encrypted;   /* in its file, as by the App Store. The kernel decrypts what it maps */
    char install_name[256];
    VEC(struct macho_segment) segments; /* __PAGEZERO too */
    struct macho_extent {
        uint64_t offset, size; /* bytes, in the file */
    } tables[MACHO_TABLE_COUNT];
};
