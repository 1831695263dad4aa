/* What an image in dyld's shared cache needs from the cache itself (dyld's dyld_cache_format.h). */
#include "image/format.h"

#define RUNTIME_PATH "/usr/lib/libobjc.A.dylib"

enum {
    /* In dyld_cache_header, which has grown with each release. */
    HEADER_SIZE_FIELD = 16,
    IMAGES_FIELD = 448,
    OBJC_OPTIONS_FIELD = 464,
    IMAGE_INFO_SIZE = 32,
    IMAGE_PATH_FIELD = 24,
    IMAGES_MAX = 16384,
    /* In ObjCOptimizationHeader, and in the objc_opt_t that it replaced. */
    SELECTOR_BASE_FIELD = 48,
    OLD_SELECTOR_BASE_FIELD = 40,
    OLD_VERSION_WITH_BASE = 16,
};

static uint64_t number_at(const struct memory *memory, uint64_t address, size_t size)
{
    uint64_t value;
    return memory_read_le(memory, address, size, &value) ? value : 0;
}

/* In iOS 15 and macOS 12 the runtime's own library holds it. */
static uint64_t base_in_runtime(const struct memory *memory, uint64_t cache, uint64_t slide)
{
    uint64_t info = cache + number_at(memory, cache + IMAGES_FIELD, 4), base = 0;
    uint64_t left = min_u64(number_at(memory, cache + IMAGES_FIELD + 4, 4), IMAGES_MAX);
    for (char path[sizeof RUNTIME_PATH]; left; left--, info += IMAGE_INFO_SIZE)
        if (memory_read_string(memory, cache + number_at(memory, info + IMAGE_PATH_FIELD, 4), path, sizeof path) &&
            !strcmp(path, RUNTIME_PATH))
            break;
    struct image *runtime = left ? image_open_memory(memory, number_at(memory, info, 8) + slide, NULL) : NULL;
    const struct image_section *options = runtime ? image_section_named(runtime, "__objc_opt_ro") : NULL;
    if (options && number_at(memory, options->address + slide, 4) == OLD_VERSION_WITH_BASE)
        base = options->address + number_at(memory, options->address + slide + OLD_SELECTOR_BASE_FIELD, 8);
    image_close(runtime);
    return base;
}

uint64_t shared_cache_selector_base(const struct image *image)
{
    const struct memory *memory = &image->state->source;
    uint64_t start = image->cpu == CPU_X86_64 ? 0x7ff800000000 : 0x180000000; /* SHARED_REGION_BASE */
    uint64_t slide = image->state->header - image->base, cache = start + slide;
    char magic[7];
    if (!image->in_memory || !memory_read(memory, cache, magic, sizeof magic) ||
        memcmp(magic, "dyld_v1", sizeof magic) != 0)
        return 0;
    uint64_t header_size = number_at(memory, cache + HEADER_SIZE_FIELD, 4);
    if (header_size < OBJC_OPTIONS_FIELD + 16)
        return header_size > IMAGES_FIELD ? base_in_runtime(memory, cache, slide) : 0;
    uint64_t options = cache + number_at(memory, cache + OBJC_OPTIONS_FIELD, 8);
    return start + number_at(memory, options + SELECTOR_BASE_FIELD, 8);
}
