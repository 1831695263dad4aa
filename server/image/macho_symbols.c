/* The tables in a Mach-O's __LINKEDIT: symbols, function starts, data in code and indirect symbols. */
#include <stdlib.h>

#include "image/format.h"

enum {
    N_STAB = 0xe0,
    N_TYPE = 0x0e,
    N_SECT = 0x0e,
    N_EXT = 0x01,
    N_ARM_THUMB_DEF = 0x0008,
    N_ALT_ENTRY = 0x0200,
};

/* The shared cache has one __LINKEDIT of hundreds of megabytes for all its images, so each table gets a window of
 * its own. NULL if the range is not there. */
static struct window *open_linkedit(struct image *image, uint64_t offset, uint64_t size)
{
    struct image_state *state = image->state;
    struct window window = {.source = &state->source, .start = state->header + offset, .size = size};
    bool found = !image->in_memory && fits_within(offset, size, state->file.size);
    for (size_t i = 0; image->in_memory && !found && i < image->segment_count; i++) {
        const struct image_segment *segment = &image->segments[i];
        found = !strcmp(segment->name, "__LINKEDIT") && fits_within(offset - segment->file_offset, size, segment->size);
        window.start = state->header + (segment->address - image->base) + (offset - segment->file_offset);
    }
    if (!found)
        return NULL;
    struct window *kept = xcalloc(1, sizeof *kept);
    *kept = window;
    VEC_PUSH(&state->linkedit_windows, kept);
    return kept;
}

static struct reader read_table(struct image *image, struct macho_table table, unsigned entry_size)
{
    uint64_t size = min_u64(table.count, IMAGE_SYMBOLS_MAX) * entry_size;
    struct window *window = open_linkedit(image, table.offset, size);
    return reader_of(window ? window_bytes(window, 0, size) : NULL, (size_t)size, 0);
}

struct nlists {
    struct reader entries;
    unsigned entry_size;
    struct window *names; /* only the stretch that these entries use, for the shared cache's sake */
    uint32_t first_name;
};

static struct nlists read_nlists(struct image *image)
{
    struct macho_table strings = image->state->macho.strings;
    struct nlists nlists = {.entry_size = 8 + image->pointer_size, .first_name = UINT32_MAX};
    nlists.entries = read_table(image, image->state->macho.symbols, nlists.entry_size);
    uint64_t last = 0;
    struct reader scan = nlists.entries;
    for (const uint8_t *entry; (entry = reader_take(&scan, nlists.entry_size));) {
        uint32_t name = load_u32(entry);
        if (!name || name >= strings.count)
            continue;
        nlists.first_name = (uint32_t)min_u64(nlists.first_name, name);
        last = name > last ? name : last;
    }
    if (last)
        nlists.names = open_linkedit(image, (uint64_t)strings.offset + nlists.first_name,
                                     min_u64(last + WINDOW_BLOCK, strings.count) - nlists.first_name);
    return nlists;
}

static const char *raw_name(const struct nlists *nlists, const uint8_t *entry)
{
    return nlists->names ? window_string(nlists->names, (uint64_t)load_u32(entry) - nlists->first_name) : NULL;
}

static void add_symbol(struct image *image, const struct nlists *nlists, const uint8_t *entry)
{
    unsigned type = entry[4], section_number = entry[5], description = load_u16(entry + 6);
    if ((type & N_STAB) || (type & N_TYPE) != N_SECT || !section_number || section_number > image->section_count)
        return;
    const char *name = raw_name(nlists, entry);
    if (!name || !name[0] || !strncmp(name, "ltmp", 4) || !strcmp(name, "<redacted>"))
        return;
    const struct image_section *section = &image->sections[section_number - 1];
    struct image_symbol symbol = {.name = name + (name[0] == '_' && name[1]),
                                  .address = load_word(entry + 8, image->pointer_size),
                                  .is_global = type & N_EXT,
                                  .is_thumb = image->cpu == CPU_ARMV7 && (description & N_ARM_THUMB_DEF)};
    symbol.address &= ~(uint64_t)symbol.is_thumb;
    symbol.is_code = (section->protection & IMAGE_EXECUTE) && symbol.address - section->address < section->size;
    VEC_PUSH(&image->state->symbols, symbol);
    if (symbol.is_code && !(description & N_ALT_ENTRY))
        image_add_function(image, symbol.address, 0, symbol.is_thumb);
}

void macho_read_symbols(struct image *image)
{
    struct image_state *state = image->state;
    struct nlists nlists = read_nlists(image);
    for (const uint8_t *entry; (entry = reader_take(&nlists.entries, nlists.entry_size));)
        add_symbol(image, &nlists, entry);

    struct reader starts = read_table(image, state->macho.starts, 1);
    for (uint64_t address = image->base, delta; (delta = reader_uleb(&starts));) {
        address += delta;
        bool is_thumb = image->cpu == CPU_ARMV7 && (address & 1);
        image_add_function(image, address - is_thumb, 0, is_thumb);
    }

    struct reader data = read_table(image, state->macho.data, 1);
    for (const uint8_t *entry; (entry = reader_take(&data, 8));) {
        uint64_t start = image->base + load_u32(entry);
        struct image_range range = {start, start + load_u16(entry + 4)};
        VEC_PUSH(&state->data, range);
    }
}

void macho_read_imports(struct image *image)
{
    struct image_state *state = image->state;
    struct nlists nlists = read_nlists(image);
    struct reader indirect = read_table(image, state->macho.indirect, 4);
    size_t indirect_count = indirect.size / 4, budget = indirect_count;
    for (size_t i = 0; i < state->slots.count; i++) {
        const struct macho_slots *slots = &state->slots.items[i];
        for (uint64_t n = 0; n < slots->size / slots->stride && slots->first + n < indirect_count && budget; n++) {
            budget--;
            uint64_t offset = (uint64_t)load_u32(indirect.bytes + (slots->first + n) * 4) * nlists.entry_size;
            const char *name = offset < nlists.entries.size ? raw_name(&nlists, nlists.entries.bytes + offset) : NULL;
            if (name)
                image_add_import(image, slots->address + n * slots->stride, name + (name[0] == '_'));
        }
    }
}
