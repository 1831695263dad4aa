/* The header of a loaded Mach-O image in the format's own terms, which is how lldb asks for it. */
#pragma once

#include "base/memory.h"
#include "base/vec.h"

struct macho_segment {
    char name[17];
    uint64_t address, size; /* as linked */
    uint64_t file_offset, file_size;
    uint32_t max_protection;
};

struct macho_header {
    uint32_t magic, cpu_type, cpu_subtype, file_type, flags;
    uint32_t size; /* with the load commands */
    uint8_t uuid[16];
    uint32_t platform;   /* as in LC_BUILD_VERSION; 0 if it names none */
    uint32_t minimum_os; /* 16, 8 and 8 bits */
    char install_name[256];
    VEC(struct macho_segment) segments;
};

/* False if no header is there. Load commands are taken up to the first damaged one. */
bool macho_header_read(const struct memory *memory, uint64_t address, struct macho_header *header);
void macho_header_free(struct macho_header *header);
