#include "elfview/symbols.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    STUB_ALIGNMENT = 2,
    STUB_BYTES_MAX = 1 << 22,
    /* Any number of symbols can share one long name in Mach-O, but each gets a copy here. */
    NAME_BYTES_MAX = 1 << 27,
};

struct table {
    struct elf *elf;
    const uint16_t *section_numbers;
    struct image *image;
};

/* A symbol outside every section, like that of the header, is left out: gdb would not apply the slide to it. */
static void add(struct table *table, uint64_t address, struct elf_symbol symbol)
{
    const struct image_section *section = image_section_at(table->image, address);
    symbol.section = section ? table->section_numbers[section - table->image->sections] : 0;
    symbol.value += address;
    if (symbol.section != 0 && table->elf->symbol_names.len < NAME_BYTES_MAX)
        elf_add_symbol(table->elf, &symbol);
}

static void add_named(struct table *table, const struct image_symbol *symbols, size_t count)
{
    /* Of several names for one address gdb shows the last, while the best comes first here. */
    for (size_t i = count; i-- > 0;) {
        const struct image_symbol *symbol = &symbols[i];
        add(table, symbol->address,
            (struct elf_symbol){.name = symbol->name,
                                .value = symbol->is_code && symbol->is_thumb,
                                .size = symbol->size,
                                .type = symbol->is_code ? ELF_SYMBOL_FUNC : ELF_SYMBOL_OBJECT,
                                .is_global = symbol->is_global});
    }
}

/* gdb neither steps through nor disassembles a function that has no name. */
static void add_unnamed_functions(struct table *table, struct image *source)
{
    size_t count;
    const struct image_function *functions = image_functions(table->image, &count);
    for (size_t i = 0; i < count; i++) {
        const struct image_function *function = &functions[i];
        const struct image_symbol *symbol = image_name_at(source, function->start);
        if (symbol && symbol->address == function->start)
            continue;
        char name[32];
        snprintf(name, sizeof name, "unnamed_%" PRIx64, function->start - table->image->base);
        add(table, function->start,
            (struct elf_symbol){.name = name,
                                .value = function->is_thumb,
                                .size = function->end - function->start,
                                .type = ELF_SYMBOL_FUNC});
    }
}

static void add_stubs(struct table *table, const struct image_section *section)
{
    struct buf name = {0};
    uint64_t size = min_u64(section->size, STUB_BYTES_MAX);
    for (uint64_t start = 0, end; start < size; start = end) {
        const char *import = image_import_at(table->image, section->address + start);
        for (end = start + STUB_ALIGNMENT; end < size; end += STUB_ALIGNMENT) {
            const char *next = image_import_at(table->image, section->address + end);
            if (next && next != import)
                break;
        }
        if (!import || table->elf->symbol_names.len >= NAME_BYTES_MAX)
            continue;
        name.len = 0;
        buf_printf(&name, "%s@plt", import);
        add(table, section->address + start,
            (struct elf_symbol){.name = buf_text(&name), .size = end - start, .type = ELF_SYMBOL_FUNC});
    }
    buf_free(&name);
}

static void add_mapping_symbol(struct table *table, uint64_t address, bool thumb)
{
    add(table, address, (struct elf_symbol){.name = thumb ? "$t" : "$a", .type = ELF_SYMBOL_NOTYPE});
}

/* gdb takes the instruction set, and so the size of a breakpoint, from the ARM ABI's mapping symbols. */
static void add_instruction_sets(struct table *table)
{
    size_t count;
    const struct image_function *functions = image_functions(table->image, &count);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || functions[i].is_thumb != functions[i - 1].is_thumb || functions[i].start != functions[i - 1].end)
            add_mapping_symbol(table, functions[i].start, functions[i].is_thumb);
    }
    for (size_t i = 0; i < table->image->section_count; i++) {
        if (table->image->sections[i].is_stubs)
            add_mapping_symbol(table, table->image->sections[i].address, false);
    }
}

static size_t symbol_count(struct image *image)
{
    size_t count = 0;
    if (image)
        image_symbols(image, &count);
    return count;
}

void symbols_add(struct elf *elf, const uint16_t *section_numbers, struct image *image, struct image *dsym)
{
    struct table table = {elf, section_numbers, image};
    /* A dSYM keeps the symbols that were stripped from its image. */
    struct image *source = symbol_count(dsym) > symbol_count(image) ? dsym : image;
    size_t count;
    const struct image_symbol *symbols = image_symbols(source, &count);
    add_named(&table, symbols, count);
    symbols = image_objc_symbols(source, &count);
    add_named(&table, symbols, count);
    add_unnamed_functions(&table, source);
    for (size_t i = 0; i < image->section_count; i++) {
        if (image->sections[i].is_stubs && section_numbers[i] != 0)
            add_stubs(&table, &image->sections[i]);
    }
    if (image->cpu == CPU_ARMV7)
        add_instruction_sets(&table);
    elf_add_symbol_table(elf);
}
