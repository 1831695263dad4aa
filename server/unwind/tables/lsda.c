#include "unwind/tables/lsda.h"

#include "unwind/tables/dwarf.h"

enum {
    HEADER_MAX = 40,
    ACTION_MAX = 20,
};

bool lsda_open(struct image *image, const struct unwind_entry *entry, struct lsda *lsda, struct error *err)
{
    struct cursor header = image_cursor(image, entry->lsda, HEADER_MAX);
    unsigned base_encoding = cursor_u8(&header);
    *lsda = (struct lsda){.image = image, .function = entry->start, .pad_base = entry->start};
    if (base_encoding != DW_EH_PE_OMIT)
        lsda->pad_base = dwarf_read_pointer(&header, base_encoding, image->pointer_size);
    lsda->type_encoding = cursor_u8(&header);
    if (lsda->type_encoding != DW_EH_PE_OMIT) {
        lsda->types = cursor_uleb(&header);
        lsda->types += cursor_address(&header);
    }
    lsda->site_encoding = cursor_u8(&header);
    uint64_t size = cursor_uleb(&header), start = cursor_address(&header);
    lsda->actions = start + size;
    if (size)
        lsda->sites = cursor_at(image_bytes(image, start, size), (size_t)size, start);
    if (!cursor_ok(&header) || !cursor_ok(&lsda->sites) || lsda->site_encoding == DW_EH_PE_OMIT)
        return fail(err, ERROR_MALFORMED, "the exception table at 0x%llx is damaged", (unsigned long long)entry->lsda);
    return true;
}

bool lsda_next_site(struct lsda *lsda, struct lsda_site *site)
{
    struct cursor *sites = &lsda->sites;
    unsigned word = lsda->image->pointer_size;
    if (!cursor_left(sites))
        return false;
    site->calls.start = lsda->function + dwarf_read_pointer(sites, lsda->site_encoding, word);
    site->calls.end = site->calls.start + dwarf_read_pointer(sites, lsda->site_encoding, word);
    uint64_t pad = dwarf_read_pointer(sites, lsda->site_encoding, word), action = cursor_uleb(sites);
    site->pad = pad ? lsda->pad_base + pad : 0;
    site->action = action ? lsda->actions + action - 1 : 0;
    return cursor_ok(sites);
}

bool lsda_next_action(const struct lsda *lsda, uint64_t *action, int64_t *filter)
{
    struct cursor cursor = image_cursor(lsda->image, *action, ACTION_MAX);
    *filter = cursor_sleb(&cursor);
    uint64_t place = cursor_address(&cursor), distance = (uint64_t)cursor_sleb(&cursor);
    *action = distance ? place + distance : 0;
    return cursor_ok(&cursor);
}
