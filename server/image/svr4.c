/* The list of libraries that an ELF dynamic loader keeps for debuggers: r_debug and its link_map chain. */
#include "image/loader.h"

/* ELF's numbers for auxiliary values, segments and dynamic entries. */
enum {
    AT_PHDR = 3,
    AT_PHNUM = 5,
    PT_DYNAMIC = 2,
    PT_PHDR = 6,
    DT_STRTAB = 5,
    DT_SYMTAB = 6,
    DT_DEBUG = 21,
};

enum {
    PROGRAM_HEADERS_MAX = 1024,
    DYNAMIC_ENTRIES_MAX = 4096,
    LOADER_SYMBOLS_MAX = 4096,
    NAMESPACES_MAX = 64,
    LIBRARY_PATH_MAX = 4096,
    SMALLEST_PAGE = 4096,
};

/* Each field of the two structures takes one pointer-sized word. R_NEXT exists from version 2. */
enum {
    R_VERSION,
    R_MAP,
    R_BRK,
    R_STATE,
    R_LDBASE,
    R_NEXT,
    R_WORDS
};
enum {
    L_ADDR,
    L_NAME,
    L_LD,
    L_NEXT,
    L_PREV,
    L_WORDS
};

struct space {
    const struct memory *memory;
    size_t word_size;
};

void loaded_images_free(struct loaded_images *images)
{
    VEC_EACH (image, &images->list)
        free(image->path);
    VEC_FREE(&images->list);
}

uint64_t auxv_value(const struct arch *arch, struct cursor auxv, uint64_t type)
{
    while (cursor_left(&auxv)) {
        uint64_t entry_type = cursor_le(&auxv, arch->pointer_size);
        uint64_t value = cursor_le(&auxv, arch->pointer_size);
        if (entry_type == type)
            return value;
    }
    return 0;
}

/* Words that cannot be read come out as zero. Returns how many could. */
static size_t read_words(const struct space *space, uint64_t address, uint64_t *words, size_t count)
{
    uint8_t bytes[R_WORDS * sizeof *words] = {0};
    size_t got = space->memory->read(space->memory->context, address, bytes, count * space->word_size);
    for (size_t i = 0; i < count; i++)
        words[i] = load_le(bytes + i * space->word_size, space->word_size);
    return got / space->word_size;
}

static uint64_t find_dynamic_section(const struct space *space, uint64_t headers, uint64_t count, uint64_t *bias)
{
    size_t header_size = space->word_size == 8 ? 56 : 32;
    uint64_t dynamic = 0;
    *bias = align_down(headers, SMALLEST_PAGE); /* a file without PT_PHDR is linked at 0, if it is dynamic at all */
    for (uint64_t i = 0; i < min_u64(count, PROGRAM_HEADERS_MAX); i++) {
        uint64_t words[3]; /* in both classes, p_type starts the first word and p_vaddr is the third */
        if (read_words(space, headers + i * header_size, words, COUNT(words)) < COUNT(words))
            return 0;
        if ((uint32_t)words[0] == PT_PHDR)
            *bias = headers - words[2];
        if ((uint32_t)words[0] == PT_DYNAMIC)
            dynamic = words[2];
    }
    return dynamic ? dynamic + *bias : 0;
}

/* When the loader is itself run as the program, there is no DT_DEBUG, but it exports the structure. */
static uint64_t find_exported_r_debug(const struct space *space, uint64_t symbols, uint64_t names, uint64_t bias)
{
    static const char wanted[] = "_r_debug";
    for (size_t i = 0; symbols && i < LOADER_SYMBOLS_MAX; i++) {
        uint64_t words[2]; /* in both classes, st_name starts the first word and st_value is the second */
        char name[sizeof wanted];
        if (read_words(space, symbols + i * (2 * space->word_size + 8), words, COUNT(words)) < COUNT(words))
            break;
        if (words[1] && memory_read(space->memory, names + (uint32_t)words[0], name, sizeof name) &&
            memcmp(name, wanted, sizeof name) == 0)
            return bias + words[1];
    }
    return 0;
}

static uint64_t find_r_debug(const struct space *space, uint64_t dynamic, uint64_t bias)
{
    uint64_t symbols = 0, names = 0;
    for (size_t i = 0; dynamic && i < DYNAMIC_ENTRIES_MAX; i++) {
        uint64_t entry[2];
        if (read_words(space, dynamic + i * 2 * space->word_size, entry, COUNT(entry)) < COUNT(entry) || !entry[0])
            break;
        if (entry[0] == DT_DEBUG)
            return entry[1];
        /* Some loaders relocate these entries in place, and none has yet at the launch stop. */
        uint64_t address = entry[1] < bias ? entry[1] + bias : entry[1];
        symbols = entry[0] == DT_SYMTAB ? address : symbols;
        names = entry[0] == DT_STRTAB ? address : names;
    }
    return find_exported_r_debug(space, symbols, names, bias);
}

/* A chain that is being edited, or is damaged, ends where its back links stop agreeing. That also ends any cycle. */
static bool list_namespace(const struct space *space, uint64_t r_debug, uint64_t link, struct loaded_images *images,
                           struct error *err)
{
    uint64_t words[L_WORDS];
    for (uint64_t previous = 0; link; previous = link, link = words[L_NEXT]) {
        if (read_words(space, link, words, L_WORDS) < L_WORDS || words[L_PREV] != previous)
            break;
        if (images->list.count == LOADED_IMAGES_MAX)
            return fail(err, ERROR_LIMIT, "the process lists more than %d libraries", LOADED_IMAGES_MAX);
        char path[LIBRARY_PATH_MAX];
        if (!memory_read_string(space->memory, words[L_NAME], path, sizeof path))
            path[0] = '\0';
        VEC_PUSH(&images->list, (struct loaded_image){xstrdup(path), words[L_ADDR], link, words[L_LD], r_debug});
    }
    return true;
}

struct svr4_places svr4_find_places(const struct arch *arch, const struct memory *memory, struct cursor auxv)
{
    struct space space = {memory, arch->pointer_size};
    uint64_t headers = auxv_value(arch, auxv, AT_PHDR), bias;
    uint64_t dynamic = find_dynamic_section(&space, headers, auxv_value(arch, auxv, AT_PHNUM), &bias);
    return (struct svr4_places){dynamic, find_r_debug(&space, dynamic, bias)};
}

bool svr4_list_images(const struct arch *arch, const struct memory *memory, struct cursor auxv,
                      struct loaded_images *images, struct error *err)
{
    struct space space = {memory, arch->pointer_size};
    uint64_t r_debug = svr4_find_places(arch, memory, auxv).r_debug;
    for (int i = 0; r_debug && i < NAMESPACES_MAX; i++) {
        uint64_t words[R_WORDS];
        read_words(&space, r_debug, words, R_WORDS);
        if (!images->notifier)
            images->notifier = words[R_BRK];
        if (!list_namespace(&space, r_debug, words[R_MAP], images, err))
            return false;
        r_debug = (uint32_t)words[R_VERSION] >= 2 ? words[R_NEXT] : 0;
    }
    return true;
}
