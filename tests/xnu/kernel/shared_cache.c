/* After dyld's cache_builder/NewSharedCacheBuilder.cpp, for 64-bit CPUs. Images fill one subcache after another, and
 * the last holds the selectors and the one __LINKEDIT. An image's data stays beside its code: moving them apart takes
 * the split-segment table, which lld does not write. */
#include "shared_cache.h"

#include <search.h>

enum {
    IMAGES_MAX = 4000,
    SUBCACHE_SIZE = 16 << 20,
    SELECTORS_SIZE = 1 << 20,
    /* Offsets in dyld_cache_header, and its size in dyld-852, dyld-940 and dyld-1378. */
    HEADER_SIZE_FIELD = 16,
    SUBCACHES_FIELD = 392,
    IMAGES_FIELD = 448,
    OBJC_OPTIONS_FIELD = 464,
    HEADER_SIZE_7195 = 320,
    HEADER_SIZE_8019 = 456,
    HEADER_SIZE = 552,
    /* Where this cache puts its tables. */
    OBJC_OPTIONS = 0x400,
    SUBCACHE_TABLE = 0x800,
    IMAGE_TABLE = 0x2000,
    PATH_ROOM = 224,
    /* Each image gains symbols, to have as many as the system's own. */
    MADE_UP_NAME_SIZE = 150,
    NLIST_SIZE = 16,
};

enum symbol_kind {
    LOCAL,
    EXPORTED,
    IMPORTED,
    KIND_COUNT
};
static const unsigned made_up_counts[KIND_COUNT] = {500, 1500, 500};

struct nlist {
    uint32_t name;
    uint8_t type, section;
    uint16_t description;
    uint64_t value;
};

struct image {
    struct macho *macho;
    unsigned copy;    /* from 1, of a library that is there several times */
    uint64_t address; /* before the slide */
    uint32_t tables;  /* where its old __LINKEDIT lies in the new one */
    struct nlist *symbols;
    uint32_t first[KIND_COUNT + 1], *new_indices, made_up_exports;
};

struct builder {
    struct vm_map *map;
    const struct machine *machine;
    uint64_t slide, next; /* addresses are those before the slide */
    struct image *images;
    unsigned image_count, subcache_count;
    uint8_t *header, *linkedit;
    uint64_t subcache, selectors, selectors_size, linkedit_address, linkedit_size;
    uint32_t pool, pool_size;
    struct hsearch_data pooled;
};

static uint8_t *bytes_at(const struct builder *builder, uint64_t address)
{
    const struct region *region = vm_find(builder->map, address + builder->slide);
    return region->object->bytes + region->offset + (address + builder->slide - region->start);
}

static void put(uint8_t *to, uint64_t value, size_t size)
{
    memcpy(to, &value, size);
}

static uint64_t get(const uint8_t *from, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, from, size);
    return value;
}

static uint64_t add_region(struct builder *builder, uint64_t size)
{
    uint64_t address = builder->next;
    builder->next += ROUND_UP(size, builder->map->page);
    struct region *region = vm_enter(builder->map, address + builder->slide, builder->next - address, VM_PROT_READ, 0);
    if (!region || region->end > builder->map->shared_cache.end)
        panic("XNU_CACHE: the libraries do not fit");
    region->object->shared = true;
    region->object->path = copy_text("dyld_shared_cache");
    return address;
}

static uint8_t *begin_subcache(struct builder *builder, uint64_t header_room)
{
    uint8_t *header = bytes_at(builder, builder->subcache = add_region(builder, header_room));
    snprintf((char *)header, 16, "dyld_v1%8s", builder->machine->name);
    put(header + HEADER_SIZE_FIELD,
        settings.kernel == XNU_7195   ? HEADER_SIZE_7195
        : settings.kernel == XNU_8019 ? HEADER_SIZE_8019
                                      : HEADER_SIZE,
        4);
    if (builder->header) { /* dyld_subcache_entry */
        uint8_t *entry = builder->header + SUBCACHE_TABLE + 56 * builder->subcache_count++;
        put(entry + 16, builder->subcache - builder->machine->shared_cache, 8);
        snprintf((char *)entry + 24, 32, ".%02u", builder->subcache_count);
        put(builder->header + SUBCACHES_FIELD, SUBCACHE_TABLE | (uint64_t)builder->subcache_count << 32, 8);
    }
    return header;
}

static void add_copies(struct builder *builder, struct macho *macho, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        if (builder->image_count == IMAGES_MAX)
            panic("XNU_CACHE: more than %d images", IMAGES_MAX);
        macho->references++;
        builder->images[builder->image_count++] = (struct image){macho, .copy = count > 1 ? i + 1 : 0};
    }
    macho_release(macho);
}

static void open_images(struct builder *builder)
{
    struct macho *macho;
    builder->images = allocate(IMAGES_MAX * sizeof *builder->images);
    for (enum built_in which = BUILT_IN_DYLD; which <= BUILT_IN_LIBSYSTEM; which++) {
        if (builder->machine->word != 8 || macho_open_built_in(which, builder->machine, &macho))
            panic("XNU_CACHE needs a 64-bit program");
        add_copies(builder, macho, 1);
    }
    char *list = copy_text(shared_cache_setting()), *rest = list;
    for (char *count; (count = strsep(&rest, ";"));) {
        const char *path = strsep(&count, "*");
        if (macho_open(path, builder->machine, true, &macho) || macho->type != MH_DYLIB)
            panic("XNU_CACHE: %s is not a library for %s", path, builder->machine->name);
        add_copies(builder, macho, count ? (unsigned)atoi(count) : 1);
    }
    free(list);
}

static const struct segment *linkedit_of(const struct macho *macho)
{
    return &macho->segments[macho->segment_count - 1];
}

static size_t symbol_count(const struct macho *macho)
{
    return (size_t)(macho->symbols.end - macho->symbols.at) / NLIST_SIZE;
}

static void map_images(struct builder *builder)
{
    for (struct image *image = builder->images; image < builder->images + builder->image_count; image++) {
        struct macho without_linkedit = *image->macho;
        without_linkedit.segment_count--;
        if (builder->next - builder->subcache > SUBCACHE_SIZE && settings.kernel != XNU_7195)
            begin_subcache(builder, HEADER_SIZE);
        image->address = builder->next;
        builder->next += image->macho->end;
        if (image->macho->base ||
            !macho_map(&without_linkedit, builder->map, image->address + builder->slide, "dyld_shared_cache"))
            panic("XNU_CACHE: a library cannot be mapped");
    }
}

/* Every image's tables, then every image's symbols, and last the pool. */
static void map_linkedit(struct builder *builder)
{
    const unsigned made_up = made_up_counts[LOCAL] + made_up_counts[EXPORTED] + made_up_counts[IMPORTED];
    uint64_t size = 0, symbols = 0, strings = 0;
    for (struct image *image = builder->images; image < builder->images + builder->image_count; image++) {
        image->tables = (uint32_t)size;
        size += ROUND_UP(linkedit_of(image->macho)->file_size, 8);
        symbols += NLIST_SIZE * (symbol_count(image->macho) + made_up);
        strings += linkedit_of(image->macho)->file_size + (made_up - made_up_counts[IMPORTED]) * MADE_UP_NAME_SIZE;
    }
    builder->pool = (uint32_t)(size + symbols);
    builder->linkedit_address = add_region(builder, builder->pool + strings);
    builder->linkedit_size = builder->next - builder->linkedit_address;
    builder->linkedit = bytes_at(builder, builder->linkedit_address);
    for (struct image *image = builder->images; image < builder->images + builder->image_count; image++) {
        const struct segment *old = linkedit_of(image->macho);
        memcpy(builder->linkedit + image->tables, image->macho->slice.at + old->file_offset, old->file_size);
        image->symbols = (struct nlist *)(builder->linkedit + size);
        image->new_indices = allocate(symbol_count(image->macho) * sizeof *image->new_indices);
        size += NLIST_SIZE * (symbol_count(image->macho) + made_up);
    }
}

/* The pool has each name once. */
static uint32_t pool_name(struct builder *builder, const char *name)
{
    ENTRY *entry;
    char *end = strcpy((char *)builder->linkedit + builder->pool + builder->pool_size, name);
    if (!hsearch_r((ENTRY){end, (void *)(uintptr_t)builder->pool_size}, ENTER, &entry, &builder->pooled))
        panic("XNU_CACHE: too many names");
    if (entry->key == end)
        builder->pool_size += (uint32_t)strlen(name) + 1;
    return (uint32_t)(uintptr_t)entry->data;
}

static struct nlist make_up_symbol(struct builder *builder, const struct image *image, enum symbol_kind kind)
{
    if (kind == IMPORTED) {
        uint64_t choice = scramble((uintptr_t)(image - builder->images) << 32 | image->first[kind + 1]);
        uint32_t exports = builder->images[choice % builder->image_count].made_up_exports;
        uint32_t name = exports + (uint32_t)(choice >> 32) % made_up_counts[EXPORTED] * MADE_UP_NAME_SIZE;
        return (struct nlist){name, .type = 0x01};
    }
    struct nlist symbol = {builder->pool_size, kind == LOCAL ? 0x0e : 0x0f, 1, .value = image->address};
    char *name = memset(builder->linkedit + builder->pool + builder->pool_size, '_', MADE_UP_NAME_SIZE - 1);
    for (uint32_t number = builder->pool_size, i = 1; i <= 8; number /= 16, i++)
        name[i] = (char)('a' + number % 16);
    name[MADE_UP_NAME_SIZE - 1] = '\0';
    builder->pool_size += MADE_UP_NAME_SIZE;
    return symbol;
}

/* copyLocalSymbols, copyExportedSymbols and copyImportedSymbols. iOS keeps the names of locals out of memory. */
static void copy_symbols(struct builder *builder, struct image *image, enum symbol_kind kind)
{
    bool is_redacted = kind == LOCAL && settings.ios;
    uint32_t *count = &image->first[kind + 1];
    *count = image->first[kind];
    for (size_t i = 0; i < symbol_count(image->macho); i++) {
        struct nlist symbol;
        memcpy(&symbol, image->macho->symbols.at + i * NLIST_SIZE, NLIST_SIZE);
        if (symbol.type & 0xe0 || kind != (!(symbol.type & 1) ? LOCAL : symbol.type & 0x0e ? EXPORTED : IMPORTED))
            continue;
        struct reader name = reader_from(image->macho->strings, symbol.name);
        symbol.name = pool_name(builder, is_redacted ? "<redacted>" : read_text(&name));
        symbol.value += kind == IMPORTED ? 0 : image->address;
        image->symbols[image->new_indices[i] = (*count)++] = symbol;
    }
    if (kind == EXPORTED)
        image->made_up_exports = builder->pool_size;
    for (unsigned i = 0; i < made_up_counts[kind] && !is_redacted; i++, ++*count)
        image->symbols[*count] = make_up_symbol(builder, image, kind);
}

static void fill_pool(struct builder *builder)
{
    hcreate_r(1 << 18, &builder->pooled);
    pool_name(builder, "");
    if (settings.ios)
        pool_name(builder, "<redacted>");
    for (enum symbol_kind kind = LOCAL; kind < KIND_COUNT; kind++)
        for (unsigned i = 0; i < builder->image_count; i++)
            copy_symbols(builder, &builder->images[i], kind);
    hdestroy_r(&builder->pooled);
}

/* Relative methods come to name their selectors directly: from the start of the cache's own or, at first, from the
 * method. */
static void point_methods_at_selectors(struct builder *builder, const struct image *image, const struct section *lists)
{
    for (uint64_t at = image->address + lists->address, end = at + lists->size; at < end;) {
        uint8_t *list = bytes_at(builder, at);
        put(list, get(list, 4) | 0x40000000, 4);
        at += 8;
        for (uint64_t left = get(list + 4, 4); left; left--, at += 12) {
            uint64_t reference = at + (uint64_t)(int32_t)get(bytes_at(builder, at), 4);
            const char *name = (char *)bytes_at(builder, image->address + get(bytes_at(builder, reference), 4));
            uint64_t selector = builder->selectors + builder->selectors_size;
            if ((builder->selectors_size += strlen(name) + 1) > SELECTORS_SIZE)
                panic("XNU_CACHE: too many selectors");
            strcpy((char *)bytes_at(builder, selector), name);
            put(bytes_at(builder, at), selector - (settings.kernel == XNU_7195 ? at : builder->selectors), 4);
        }
    }
}

static void optimise_objc(struct builder *builder, const struct image *image)
{
    for (unsigned i = 0; i < image->macho->section_count; i++) {
        const struct section *section = &image->macho->sections[i];
        uint64_t address = image->address + section->address;
        if (!strcmp(section->name, "__objc_methlist"))
            point_methods_at_selectors(builder, image, section);
        if (!strcmp(section->name, "__objc_opt_ro") && settings.kernel == XNU_8019) { /* objc_opt_t */
            put(bytes_at(builder, address), 16, 4);
            put(bytes_at(builder, address) + 40, builder->selectors - address, 8);
        }
    }
}

static void adjust_segment(const struct builder *builder, const struct image *image, uint8_t *command)
{
    uint64_t *fields = (uint64_t *)(command + 24); /* address, size, file offset, file size */
    fields[0] += image->address;
    for (uint64_t i = 0; i < get(command + 64, 4); i++)
        *(uint64_t *)(command + 72 + 80 * i + 32) += image->address;
    if (!strcmp((char *)command + 8, "__LINKEDIT"))
        memcpy(fields, (uint64_t[]){builder->linkedit_address, builder->linkedit_size, 0, builder->linkedit_size}, 32);
}

static void adjust_symbol_ranges(const struct builder *builder, const struct image *image, uint32_t *words)
{
    for (enum symbol_kind kind = LOCAL; kind < KIND_COUNT; kind++) {
        words[2 + 2 * kind] = image->first[kind];
        words[3 + 2 * kind] = image->first[kind + 1] - image->first[kind];
    }
    uint32_t *indirect = (uint32_t *)(builder->linkedit + words[14]);
    for (uint32_t i = 0; i < words[15]; i++)
        if (indirect[i] < symbol_count(image->macho))
            indirect[i] = image->new_indices[indirect[i]];
}

/* Adjustor::rebuildLinkEditAndLoadCommands. Returns the install name. */
static const char *adjust_header(const struct builder *builder, const struct image *image)
{
    uint32_t *header = (uint32_t *)bytes_at(builder, image->address), *words = header + 8;
    uint32_t moved = image->tables - (uint32_t)linkedit_of(image->macho)->file_offset;
    char *name = NULL;
    header[6] |= MH_DYLIB_IN_CACHE;
    for (uint32_t i = 0; i < header[4]; i++, words += words[1] / 4) {
        switch (words[0] & 0xff) {
        case 0x19: /* LC_SEGMENT_64 */
            adjust_segment(builder, image, (uint8_t *)words);
            break;
        case 0x02: /* LC_SYMTAB */
            words[2] = (uint32_t)((uint8_t *)image->symbols - builder->linkedit);
            memcpy(words + 3, (uint32_t[]){image->first[KIND_COUNT], builder->pool, builder->pool_size}, 12);
            break;
        case 0x0b: /* LC_DYSYMTAB */
            words[14] += words[15] ? moved : 0;
            adjust_symbol_ranges(builder, image, words);
            break;
        case 0x22: /* LC_DYLD_INFO keeps only its exports */
            memset(words + 2, 0, 32);
            words[10] += moved;
            break;
        case 0x26: /* LC_FUNCTION_STARTS */
        case 0x29: /* LC_DATA_IN_CODE */
        case 0x33: /* LC_DYLD_EXPORTS_TRIE */
            words[2] += moved;
            break;
        case 0x1d: /* LC_CODE_SIGNATURE */
        case 0x34: /* LC_DYLD_CHAINED_FIXUPS */
            words[2] = words[3] = 0;
            break;
        case 0x1b: /* LC_UUID */
            words[2] ^= image->copy;
            break;
        case 0x0d: /* LC_ID_DYLIB */
        case 0x0f: /* LC_ID_DYLINKER */
            name = (char *)words + words[2];
            break;
        }
    }
    if (!name || strlen(name) < 4 || strlen(name) >= PATH_ROOM)
        panic("XNU_CACHE: a library's install name is too short or too long");
    if (image->copy)
        snprintf(name + strlen(name) - 4, 5, "%04u", image->copy % 10000);
    return name;
}

/* dyld_cache_image_info */
static void list_image(const struct builder *builder, unsigned index, const char *path)
{
    uint8_t *info = builder->header + IMAGE_TABLE + 32 * index;
    uint32_t path_offset = IMAGE_TABLE + 32 * builder->image_count + PATH_ROOM * index;
    put(info, builder->images[index].address, 8);
    put(info + 24, path_offset, 4);
    strcpy((char *)builder->header + path_offset, path);
}

uint8_t *shared_cache_build(struct vm_map *map, const struct machine *machine, cached_image_taker *take, void *context)
{
    uint64_t base = machine->shared_cache;
    struct builder builder = {map, machine, map->shared_cache.start - base, .next = base};
    open_images(&builder);
    builder.header = begin_subcache(&builder, IMAGE_TABLE + (32 + PATH_ROOM) * builder.image_count);
    map_images(&builder);
    if (settings.kernel != XNU_7195)
        begin_subcache(&builder, HEADER_SIZE);
    builder.selectors = add_region(&builder, SELECTORS_SIZE);
    map_linkedit(&builder);
    fill_pool(&builder);
    if (settings.kernel >= XNU_8019)
        put(builder.header + IMAGES_FIELD, IMAGE_TABLE | (uint64_t)builder.image_count << 32, 8);
    if (settings.kernel > XNU_8019) { /* ObjCOptimizationHeader */
        put(builder.header + OBJC_OPTIONS_FIELD, OBJC_OPTIONS, 8);
        put(builder.header + OBJC_OPTIONS + 48, builder.selectors - base, 8);
    }
    for (unsigned i = 0; i < builder.image_count; i++) {
        struct image *image = &builder.images[i];
        const char *path = adjust_header(&builder, image);
        optimise_objc(&builder, image);
        list_image(&builder, i, path);
        free(image->new_indices);
        take(context, image->macho, path, image->address + builder.slide);
    }
    free(builder.images);
    return builder.header;
}
