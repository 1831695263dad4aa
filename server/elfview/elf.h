/* Lays out a little-endian ELF file of either class. The names and numbers are those of the System V ABI. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/vec.h"

enum {
    ELF_TYPE_EXEC = 2,
    ELF_TYPE_DYN = 3,

    ELF_SECTION_PROGBITS = 1,
    ELF_SECTION_SYMTAB = 2,
    ELF_SECTION_STRTAB = 3,
    ELF_SECTION_NOTE = 7,
    ELF_SECTION_NOBITS = 8,

    ELF_SECTION_WRITE = 1,
    ELF_SECTION_ALLOC = 2,
    ELF_SECTION_EXECUTE = 4,

    ELF_SEGMENT_EXECUTE = 1,
    ELF_SEGMENT_WRITE = 2,
    ELF_SEGMENT_READ = 4,

    ELF_SYMBOL_NOTYPE = 0,
    ELF_SYMBOL_OBJECT = 1,
    ELF_SYMBOL_FUNC = 2,
};

struct elf_segment {
    uint64_t address, size, file_size;
    uint32_t flags;
    uint64_t offset; /* set by elf_lay_out */
};

/* One with ELF_SECTION_ALLOC lies in `segment`. Any other has `bytes`, which it does not own. */
struct elf_section {
    char name[56];
    uint32_t type, flags, link, info, entry_size;
    uint64_t address, size;
    size_t segment;
    const uint8_t *bytes;
    uint64_t offset; /* set by elf_lay_out */
};

struct elf_symbol {
    const char *name;
    uint64_t value, size;
    uint16_t section; /* its number in the file, where the first is 1 */
    uint8_t type;
    bool is_global;
};

struct elf {
    unsigned word; /* 4 or 8 */
    uint16_t type, machine;
    uint32_t flags;
    uint64_t entry;
    VEC(struct elf_segment) segments;
    VEC(struct elf_section) sections;

    struct buf local_symbols, global_symbols, symbol_names;

    /* Set by elf_lay_out. */
    struct buf headers; /* what stands at offset 0 */
    struct buf section_names;
    uint64_t size;
};

/* Adds a section that is not loaded. The bytes must last as long as the file. */
void elf_add_data(struct elf *elf, const char *name, uint32_t type, const void *bytes, uint64_t size);

void elf_add_symbol(struct elf *elf, const struct elf_symbol *symbol);

/* Adds the sections that hold the symbols, once all of them have been added. */
void elf_add_symbol_table(struct elf *elf);

/* Gives everything its offset: the headers, the sections that are not loaded in the order they were added, and last
 * the segments. A reader that fetches large blocks over a slow link thus gets what it needs first, in few of them. */
bool elf_lay_out(struct elf *elf, struct error *err);

void elf_free(struct elf *elf);
