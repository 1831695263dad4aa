/* The tables in a Mach-O's __LINKEDIT: symbols, function starts, data in code and indirect symbols. */
#include <stdlib.h>

#include "image/format.h"
#include "image/scattered.h"

enum {
    N_STAB = 0xe0,
    N_TYPE = 0x0e,
    N_SECT = 0x0e,
    N_EXT = 0x01,
    N_ARM_THUMB_DEF = 0x0008,
    N_ALT_ENTRY = 0x0200,
};

uint64_t image_linkedit_address(const struct image *image, struct macho_extent table)
{
    for (size_t i = 0; i < image->segment_count; i++) {
        const struct image_segment *segment = &image->segments[i];
        uint64_t offset = table.offset - segment->file_offset;
        if (!strcmp(segment->name, "__LINKEDIT") && fits_within(offset, table.size, segment->size))
            return image->state->header + (segment->address - image->base) + offset;
    }
    return 0;
}

/* The shared cache has one __LINKEDIT of hundreds of megabytes for all its images, so each table gets a window of
 * its own. NULL if the range is not there. */
static struct window *open_linkedit(struct image *image, uint64_t offset, uint64_t size)
{
    struct image_state *state = image->state;
    struct window window = {.source = &state->source, .start = state->header + offset, .size = size};
    bool found = image->in_memory
                     ? (window.start = image_linkedit_address(image, (struct macho_extent){offset, size})) != 0
                     : fits_within(offset, size, state->file.size);
    if (!found)
        return NULL;
    struct window *kept = xcalloc(1, sizeof *kept);
    *kept = window;
    VEC_PUSH(&state->linkedit_windows, kept);
    return kept;
}

struct cursor macho_read_table(struct image *image, enum macho_table which, unsigned entry_size)
{
    struct macho_extent table = image->macho.tables[which];
    uint64_t size = min_u64(table.size, (uint64_t)IMAGE_SYMBOLS_MAX * entry_size);
    struct window *window = open_linkedit(image, table.offset, size);
    return cursor_at(window ? window_bytes(window, 0, size) : NULL, (size_t)size, 0);
}

struct nlists {
    struct cursor entries;
    unsigned entry_size;
    struct window *names; /* of a file */
    /* In a process the names are copied one by one. The shared cache pools them: first every image's locals, then the
     * exports, and each name once. So one image's lie hundreds of megabytes apart. */
    uint64_t pool;
    struct scattered reader;
    struct buf name;
};

static struct nlists read_nlists(struct image *image)
{
    struct macho_extent strings = image->macho.tables[MACHO_STRINGS];
    struct nlists nlists = {.entry_size = 8 + image->pointer_size, .reader.source = &image->state->source};
    nlists.entries = macho_read_table(image, MACHO_SYMBOLS, nlists.entry_size);
    if (image->in_memory)
        nlists.pool = image_linkedit_address(image, strings);
    else
        nlists.names = open_linkedit(image, strings.offset, strings.size);
    return nlists;
}

static void close_nlists(struct nlists *nlists)
{
    scattered_free(&nlists->reader);
    buf_free(&nlists->name);
}

/* NULL for a name that says nothing. */
static const char *raw_name(struct image *image, struct nlists *nlists, const uint8_t *entry)
{
    uint64_t offset = load_u32(entry), size = image->macho.tables[MACHO_STRINGS].size;
    const char *name = nlists->names ? window_string(nlists->names, offset) : NULL;
    nlists->name.len = 0;
    if (nlists->pool && offset < size && image->state->kept_name_bytes < IMAGE_KEPT_NAMES_MAX &&
        scattered_string(&nlists->reader, nlists->pool + offset, min_u64(size - offset, WINDOW_BLOCK), &nlists->name))
        name = buf_text(&nlists->name);
    if (!offset || !name || !name[0] || starts_with(name, "ltmp") || !strcmp(name, "<redacted>"))
        return NULL;
    return nlists->pool ? image_keep_name(image, &nlists->name) : name;
}

static void add_symbol(struct image *image, struct nlists *nlists, const uint8_t *entry)
{
    unsigned type = entry[4], section_number = entry[5], description = load_u16(entry + 6);
    if ((type & N_STAB) || (type & N_TYPE) != N_SECT || !section_number || section_number > image->section_count)
        return;
    const char *name = raw_name(image, nlists, entry);
    if (!name)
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
    for (const uint8_t *entry; (entry = cursor_take(&nlists.entries, nlists.entry_size));)
        add_symbol(image, &nlists, entry);
    close_nlists(&nlists);

    struct cursor starts = macho_read_table(image, MACHO_FUNCTION_STARTS, 1);
    for (uint64_t address = image->base, delta; (delta = cursor_uleb(&starts));) {
        address += delta;
        bool is_thumb = image->cpu == CPU_ARMV7 && (address & 1);
        image_add_function(image, address - is_thumb, 0, is_thumb);
    }

    struct cursor data = macho_read_table(image, MACHO_DATA_IN_CODE, 1);
    for (const uint8_t *entry; (entry = cursor_take(&data, 8));) {
        uint64_t start = image->base + load_u32(entry);
        struct image_range range = {start, start + load_u16(entry + 4)};
        VEC_PUSH(&state->data, range);
    }
}

void macho_read_imports(struct image *image)
{
    struct image_state *state = image->state;
    struct nlists nlists = read_nlists(image);
    struct cursor indirect = macho_read_table(image, MACHO_INDIRECT_SYMBOLS, 4);
    size_t indirect_count = cursor_size(&indirect) / 4, budget = indirect_count;
    for (size_t i = 0; i < state->slots.count; i++) {
        const struct macho_slots *slots = &state->slots.items[i];
        for (uint64_t n = 0; n < slots->size / slots->stride && slots->first + n < indirect_count && budget; n++) {
            budget--;
            uint64_t offset = (uint64_t)load_u32(indirect.start + (slots->first + n) * 4) * nlists.entry_size;
            const char *name =
                offset < cursor_size(&nlists.entries) ? raw_name(image, &nlists, nlists.entries.start + offset) : NULL;
            if (name)
                image_add_import(image, slots->address + n * slots->stride, name + (name[0] == '_'));
        }
    }
    close_nlists(&nlists);
}
