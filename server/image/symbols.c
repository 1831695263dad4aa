/* Symbols, function bounds and imports: sorting what a format's reader found, and looking things up in it. */
#include <stdlib.h>

#include "base/search.h"
#include "image/format.h"

enum {
    COMPARED_MAX = 256, /* characters that order two aliases */
    NESTING_MAX = 64,   /* symbols to look back over for one that encloses an address */
    NAME_BLOCK_SIZE = 16384,
};

const char *image_keep_name(struct image *image, struct buf *name)
{
    struct image_state *state = image->state;
    size_t size = name->len + 1;
    if (state->kept_name_bytes >= IMAGE_KEPT_NAMES_MAX)
        return NULL;
    if (size > state->name_room_size) {
        state->name_room_size = max_u64(size, NAME_BLOCK_SIZE);
        state->kept_name_bytes += state->name_room_size;
        VEC_PUSH(&state->blocks, state->name_room = xcalloc(state->name_room_size, 1));
    }
    state->name_room_size -= size;
    return memcpy(state->name_room + state->name_room_size, buf_text(name), size);
}

void image_add_function(struct image *image, uint64_t start, uint64_t end, bool is_thumb)
{
    struct image_function function = {start, end, is_thumb};
    if (image->state->functions.count < IMAGE_SYMBOLS_MAX)
        VEC_PUSH(&image->state->functions, function);
}

void image_add_import(struct image *image, uint64_t slot, const char *name)
{
    struct image_import import = {slot, name};
    if (name && *name && image->state->imports.count < IMAGE_SYMBOLS_MAX)
        VEC_PUSH(&image->state->imports, import);
}

static int count_underscores(const char *name)
{
    int count = 0;
    while (count < 4 && name[count] == '_')
        count++;
    return count;
}

/* Among aliases, the name that a programmer would have written comes first: "raise", not "gsignal" or "__GI_raise". */
static int compare_symbols(const void *left, const void *right)
{
    const struct image_symbol *a = left, *b = right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    if (!a->size != !b->size)
        return a->size ? -1 : 1;
    if (a->is_global != b->is_global)
        return a->is_global ? -1 : 1;
    int order = count_underscores(a->name) - count_underscores(b->name);
    if (!order)
        order = (int)strnlen(a->name, COMPARED_MAX) - (int)strnlen(b->name, COMPARED_MAX);
    return order ? order : strncmp(a->name, b->name, COMPARED_MAX);
}

/* Of those with one start, the longest comes first. */
static int compare_functions(const void *left, const void *right)
{
    const struct image_function *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return a->end != b->end ? (a->end > b->end ? -1 : 1) : b->is_thumb - a->is_thumb;
}

/* Where the section that holds an address ends, or else its segment; the address itself if nothing holds it.
 * `last` remembers the answer, since addresses come in order. */
static uint64_t container_end(const struct image *image, uint64_t address, struct image_range *last)
{
    if (address >= last->start && address < last->end)
        return last->end;
    const struct image_segment *segment = image_segment_at(image, address);
    if (!segment)
        return address;
    *last = (struct image_range){address, segment->address + segment->size};
    for (size_t i = 0; i < image->section_count; i++) {
        const struct image_section *section = &image->sections[i];
        uint64_t edge = section->address > address ? section->address : section->address + section->size;
        if (section->protection && section->size && edge > address)
            last->end = min_u64(last->end, edge);
    }
    return last->end;
}

/* A start with no size counts only outside every function that has one. */
static void finish_functions(struct image *image)
{
    struct image_function *functions = image->state->functions.items;
    size_t count = 0;
    struct image_range container = {0};
    sort_array(functions, image->state->functions.count, sizeof *functions, compare_functions);
    for (size_t i = 0; i < image->state->functions.count; i++) {
        struct image_function next = functions[i], *previous = count ? &functions[count - 1] : NULL;
        if (previous && (next.start == previous->start || (!next.end && next.start < previous->end)))
            continue;
        const struct image_segment *segment = image_segment_at(image, next.start);
        if (segment && (segment->protection & IMAGE_EXECUTE))
            functions[count++] = next;
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t limit = container_end(image, functions[i].start, &container);
        if (i + 1 < count)
            limit = min_u64(limit, functions[i + 1].start);
        if (functions[i].end <= functions[i].start || functions[i].end > limit)
            functions[i].end = limit;
    }
    image->state->functions.count = count;
}

/* A symbol with no size reaches to the next thing that starts, unless it is a label within one that has a size. */
static void finish_symbols(struct image *image)
{
    struct image_state *state = image->state;
    struct image_symbol *symbols = state->symbols.items;
    size_t count = state->symbols.count, next = 0, next_function = 0;
    struct image_range container = {0};
    uint64_t covered = 0;
    sort_array(symbols, count, sizeof *symbols, compare_symbols);
    for (size_t i = 0; i < count; i++) {
        struct image_symbol *symbol = &symbols[i];
        if (symbol->size && symbol->address + symbol->size > covered)
            covered = symbol->address + symbol->size;
        if (symbol->size || symbol->address < covered)
            continue;
        uint64_t end = container_end(image, symbol->address, &container);
        while (next < count && symbols[next].address <= symbol->address)
            next++;
        if (next < count)
            end = min_u64(end, symbols[next].address);
        while (next_function < state->functions.count && state->functions.items[next_function].start <= symbol->address)
            next_function++;
        if (next_function < state->functions.count)
            end = min_u64(end, state->functions.items[next_function].start);
        symbol->size = end - symbol->address;
    }
}

static struct image_state *load_symbols(struct image *image)
{
    struct image_state *state = image->state;
    if (state->symbols_loaded)
        return state;
    state->symbols_loaded = true;
    state->format->read_symbols(image);
    bool is_thumb = image->cpu == CPU_ARMV7 && (image->entry & 1);
    if (image->entry)
        image_add_function(image, image->entry - is_thumb, 0, is_thumb);
    finish_functions(image);
    finish_symbols(image);
    sort_array(state->data.items, state->data.count, sizeof *state->data.items, compare_keys);
    return state;
}

const struct image_symbol *image_symbols(struct image *image, size_t *count)
{
    *count = load_symbols(image)->symbols.count;
    return image->state->symbols.items;
}

const struct image_symbol *image_symbol_at(struct image *image, uint64_t address)
{
    size_t count;
    const struct image_symbol *symbols = image_symbols(image, &count), *best = NULL;
    size_t end = COUNT_LEADING(i, count, symbols[i].address <= address);
    for (size_t i = end; i-- > 0 && end - i <= NESTING_MAX;) {
        if (best && symbols[i].address != best->address)
            break;
        if (address - symbols[i].address < symbols[i].size)
            best = &symbols[i];
    }
    return best;
}

/* The shared cache lists a category's methods under the class too, and the longer name says more. */
static int compare_objc_symbols(const void *left, const void *right)
{
    const struct image_symbol *a = left, *b = right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    int order = !!strchr(b->name, '(') - !!strchr(a->name, '(');
    return order ? order : strncmp(a->name, b->name, COMPARED_MAX);
}

/* Each reaches to the end of its function, or to the next of them. */
static void finish_objc_symbols(struct image *image)
{
    struct image_symbol *symbols = image->state->objc_symbols.items;
    struct image_range container = {0};
    size_t count = 0, function_count;
    const struct image_function *functions = image_functions(image, &function_count);
    sort_array(symbols, image->state->objc_symbols.count, sizeof *symbols, compare_objc_symbols);
    for (size_t i = 0; i < image->state->objc_symbols.count; i++) {
        struct image_symbol symbol = symbols[i], *previous = count ? &symbols[count - 1] : NULL;
        const struct image_symbol *named = image_symbol_at(image, symbol.address);
        if ((named && named->address == symbol.address) || (previous && previous->address == symbol.address))
            continue;
        size_t next = COUNT_LEADING(n, function_count, functions[n].start <= symbol.address);
        uint64_t end = container_end(image, symbol.address, &container);
        symbol.size = min_u64(end, next < function_count ? functions[next].start : end) - symbol.address;
        if (previous)
            previous->size = min_u64(previous->size, symbol.address - previous->address);
        symbols[count++] = symbol;
    }
    image->state->objc_symbols.count = count;
}

const struct image_symbol *image_objc_symbols(struct image *image, size_t *count)
{
    struct image_state *state = load_symbols(image);
    if (!state->objc_symbols_loaded && image->format == IMAGE_MACHO) {
        state->objc_symbols_loaded = true;
        objc_read_symbols(image);
        finish_objc_symbols(image);
    }
    *count = state->objc_symbols.count;
    return state->objc_symbols.items;
}

const struct image_symbol *image_name_at(struct image *image, uint64_t address)
{
    /* With no list of function starts, a symbol seems to cover the stripped functions after it. */
    const struct image_symbol *symbol = image_symbol_at(image, address);
    if (symbol && image->macho.tables[MACHO_FUNCTION_STARTS].size)
        return symbol;
    size_t count;
    const struct image_symbol *symbols = image_objc_symbols(image, &count);
    size_t end = COUNT_LEADING(i, count, symbols[i].address <= address);
    return end && address - symbols[end - 1].address < symbols[end - 1].size ? &symbols[end - 1] : symbol;
}

const struct image_symbol *image_symbol_named(struct image *image, const char *name)
{
    size_t count, length = strlen(name);
    const struct image_symbol *symbols = image_symbols(image, &count), *local = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *other = symbols[i].name;
        if (other[0] != name[0] || strncmp(other, name, length) || (other[length] && other[length] != '@'))
            continue;
        if (symbols[i].is_global)
            return &symbols[i];
        local = local ? local : &symbols[i];
    }
    return local;
}

const struct image_function *image_functions(struct image *image, size_t *count)
{
    *count = load_symbols(image)->functions.count;
    return image->state->functions.items;
}

const struct image_function *image_function_at(struct image *image, uint64_t address)
{
    size_t count;
    const struct image_function *functions = image_functions(image, &count);
    size_t end = COUNT_LEADING(i, count, functions[i].start <= address);
    return end && address < functions[end - 1].end ? &functions[end - 1] : NULL;
}

const struct image_range *image_data_in_code(struct image *image, size_t *count)
{
    *count = load_symbols(image)->data.count;
    return image->state->data.items;
}

const char *image_import_at(struct image *image, uint64_t slot)
{
    struct image_state *state = image->state;
    if (!state->imports_loaded) {
        state->imports_loaded = true;
        state->format->read_imports(image);
        sort_array(state->imports.items, state->imports.count, sizeof *state->imports.items, compare_keys);
    }
    size_t end = COUNT_LEADING(i, state->imports.count, state->imports.items[i].slot <= slot);
    return end && state->imports.items[end - 1].slot == slot ? state->imports.items[end - 1].name : NULL;
}
