/* ELF symbols and imports. The dynamic ones are found through .dynamic, which works without section headers. */
#include "base/search.h"
#include "image/format.h"

enum {
    DT_PLTRELSZ = 2,
    DT_HASH = 4,
    DT_STRTAB = 5,
    DT_SYMTAB = 6,
    DT_RELA = 7,
    DT_RELASZ = 8,
    DT_STRSZ = 10,
    DT_INIT = 12,
    DT_FINI = 13,
    DT_REL = 17,
    DT_RELSZ = 18,
    DT_PLTREL = 20,
    DT_JMPREL = 23,
    DT_COUNT = 24,
    DT_GNU_HASH = 0x6ffffef5,
    STT_NOTYPE = 0,
    STT_OBJECT = 1,
    STT_FUNC = 2,
    STT_GNU_IFUNC = 10,
    SHN_LORESERVE = 0xff00,
    SHN_XINDEX = 0xffff,
};

struct dynamic {
    uint64_t values[DT_COUNT];
    uint64_t gnu_hash;
};

/* A symbol table whose names are at a file offset, or at an address. */
struct symbol_table {
    struct cursor entries;
    bool is_dynamic;
    uint64_t names, names_size;
};

/* One of ARM's $a, $t, $x and $d symbols, which say what follows them. */
struct mapping {
    uint64_t address;
    char kind;
};

struct mappings {
    VEC(struct mapping) list;
};

static struct dynamic read_dynamic(struct image *image)
{
    struct dynamic dynamic = {0};
    const struct image_section *section = image_section_named(image, ".dynamic");
    struct cursor cursor = image_section_cursor(image, section);
    for (uint64_t tag; (tag = cursor_le(&cursor, image->pointer_size));) {
        uint64_t value = cursor_le(&cursor, image->pointer_size);
        if (tag < DT_COUNT)
            dynamic.values[tag] = value;
        else if (tag == DT_GNU_HASH)
            dynamic.gnu_hash = value;
    }
    return dynamic;
}

/* glibc's loader adds the slide to some of .dynamic's addresses in place; musl's and the kernel's do not. */
static uint64_t unslid(const struct image *image, uint64_t address)
{
    if (!image->in_memory || !address || image_segment_at(image, address))
        return address;
    return address - (image->state->header - image->base);
}

static uint32_t word_at(struct image *image, uint64_t address, uint32_t otherwise)
{
    const uint8_t *bytes = image_bytes(image, address, 4);
    return bytes ? load_u32(bytes) : otherwise;
}

/* Only the hash table knows how many dynamic symbols there are. In GNU's, the last chain ends at the last one. */
static uint64_t count_dynamic_symbols(struct image *image, const struct dynamic *dynamic)
{
    if (dynamic->values[DT_HASH])
        return word_at(image, unslid(image, dynamic->values[DT_HASH]) + 4, 0);
    if (!dynamic->gnu_hash)
        return 0;
    uint64_t table = unslid(image, dynamic->gnu_hash);
    uint64_t bucket_count = word_at(image, table, 0), first = word_at(image, table + 4, 0), last = 0;
    uint64_t buckets = table + 16 + (uint64_t)word_at(image, table + 8, 0) * image->pointer_size;
    for (struct cursor cursor = image_cursor(image, buckets, bucket_count * 4); cursor_left(&cursor);) {
        uint32_t chain = cursor_u32(&cursor);
        last = chain > last ? chain : last;
    }
    if (last < first)
        return first;
    while (last < IMAGE_SYMBOLS_MAX && !(word_at(image, buckets + (bucket_count + last - first) * 4, 1) & 1))
        last++;
    return last + 1;
}

static size_t symbol_size(const struct image *image)
{
    return image->pointer_size == 8 ? 24 : 16;
}

static const char *symbol_name(struct image *image, const struct symbol_table *table, const uint8_t *entry)
{
    uint32_t offset = load_u32(entry);
    if (offset >= table->names_size)
        return NULL;
    if (table->is_dynamic)
        return image_string(image, table->names + offset);
    return window_string(&image->state->file, table->names + offset);
}

static bool holds_code(const struct image *image, unsigned section_index, uint64_t address)
{
    const struct image_segment *segment = image_segment_at(image, address);
    if (!segment || !(segment->protection & IMAGE_EXECUTE))
        return false;
    if (section_index > image->section_count)
        return true;
    const struct image_section *section = &image->sections[section_index - 1];
    return (section->protection & IMAGE_EXECUTE) && address - section->address < section->size;
}

static void add_symbol(struct image *image, const struct symbol_table *table, const uint8_t *entry,
                       struct mappings *mappings)
{
    bool wide = image->pointer_size == 8;
    unsigned info = entry[wide ? 4 : 12], type = info & 15, section = load_u16(entry + (wide ? 6 : 14));
    bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
    if (!section || (section >= SHN_LORESERVE && section != SHN_XINDEX) || (type > STT_OBJECT && !is_function))
        return;
    struct image_symbol symbol = {.name = symbol_name(image, table, entry),
                                  .address = wide ? load_u64(entry + 8) : load_u32(entry + 4),
                                  .size = wide ? load_u64(entry + 16) : load_u32(entry + 8),
                                  .is_global = info >> 4 != 0};
    const char *name = symbol.name;
    if (!name || !name[0] || !strncmp(name, ".L", 2) || !fits_within(symbol.address, symbol.size, UINT64_MAX))
        return;
    if (name[0] == '$' && name[1] && strchr("adtx", name[1]) && (!name[2] || name[2] == '.')) {
        struct mapping mapping = {symbol.address, name[1]};
        if (holds_code(image, section, symbol.address))
            VEC_PUSH(&mappings->list, mapping);
        return;
    }
    symbol.is_thumb = is_function && image->cpu == CPU_ARMV7 && (symbol.address & 1);
    symbol.address -= symbol.is_thumb;
    symbol.is_code = is_function || (type == STT_NOTYPE && holds_code(image, section, symbol.address));
    VEC_PUSH(&image->state->symbols, symbol);
    /* An untyped armv7 label does not say which instruction set it is in. */
    if (is_function || (symbol.is_code && symbol.is_global && image->cpu != CPU_ARMV7))
        image_add_function(image, symbol.address, symbol.size ? symbol.address + symbol.size : 0, symbol.is_thumb);
}

static void add_data_in_code(struct image *image, struct mapping *mappings, size_t count)
{
    sort_array(mappings, count, sizeof *mappings, compare_keys);
    for (size_t i = 0; i < count; i++) {
        const struct image_section *section =
            mappings[i].kind == 'd' ? image_section_at(image, mappings[i].address) : NULL;
        if (!section)
            continue;
        struct image_range data = {mappings[i].address, section->address + section->size};
        if (i + 1 < count)
            data.end = min_u64(data.end, mappings[i + 1].address);
        if (data.end > data.start)
            VEC_PUSH(&image->state->data, data);
    }
}

static struct symbol_table dynamic_table(struct image *image, const struct dynamic *dynamic, uint64_t count)
{
    uint64_t entries = unslid(image, dynamic->values[DT_SYMTAB]);
    return (struct symbol_table){.entries = image_cursor(image, entries, count * symbol_size(image)),
                                 .is_dynamic = true,
                                 .names = unslid(image, dynamic->values[DT_STRTAB]),
                                 .names_size = dynamic->values[DT_STRSZ]};
}

void elf_read_symbols(struct image *image)
{
    struct image_state *state = image->state;
    struct dynamic dynamic = read_dynamic(image);
    struct mappings mappings = {0};
    struct symbol_table table = {.names = state->elf.strtab_offset, .names_size = state->elf.strtab_size};
    if (state->elf.symtab_size) {
        const uint8_t *entries = window_bytes(&state->file, state->elf.symtab_offset, state->elf.symtab_size);
        table.entries = cursor_at(entries, (size_t)state->elf.symtab_size, 0);
    } else {
        table = dynamic_table(image, &dynamic, count_dynamic_symbols(image, &dynamic));
    }
    for (size_t i = 0; i < IMAGE_SYMBOLS_MAX && cursor_left(&table.entries) >= symbol_size(image); i++)
        add_symbol(image, &table, cursor_take(&table.entries, symbol_size(image)), &mappings);
    add_data_in_code(image, mappings.list.items, mappings.list.count);
    VEC_FREE(&mappings.list);

    for (unsigned tag = DT_INIT; tag <= DT_FINI; tag++) {
        uint64_t address = unslid(image, dynamic.values[tag]);
        bool is_thumb = image->cpu == CPU_ARMV7 && (address & 1);
        if (address)
            image_add_function(image, address - is_thumb, 0, is_thumb);
    }
}

static void add_relocations(struct image *image, const struct dynamic *dynamic, unsigned tag, unsigned size_tag,
                            bool has_addend)
{
    unsigned word = image->pointer_size, size = word * (has_addend ? 3 : 2);
    struct symbol_table table = dynamic_table(image, dynamic, 0);
    struct cursor relocations = image_cursor(image, unslid(image, dynamic->values[tag]), dynamic->values[size_tag]);
    for (const uint8_t *entry; (entry = cursor_take(&relocations, size));) {
        uint64_t index = load_word(entry + word, word) >> (word == 8 ? 32 : 8);
        const uint8_t *symbol =
            index ? image_bytes(image, table.entries.address + index * symbol_size(image), 4) : NULL;
        if (symbol)
            image_add_import(image, load_word(entry, word), symbol_name(image, &table, symbol));
    }
}

void elf_read_imports(struct image *image)
{
    struct dynamic dynamic = read_dynamic(image);
    add_relocations(image, &dynamic, DT_JMPREL, DT_PLTRELSZ, dynamic.values[DT_PLTREL] == DT_RELA);
    add_relocations(image, &dynamic, DT_RELA, DT_RELASZ, true);
    add_relocations(image, &dynamic, DT_REL, DT_RELSZ, false);
}
