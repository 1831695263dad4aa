/* Covers: server/image/dyld.c server/image/macho.c */
/* The input is a byte that picks the CPU, and then the process's memory at BASE, in mappings of REGION_SIZE bytes.
 * dyld_all_image_infos comes first. */
#include <assert.h>

#include "image/dyld.h"
#include "image/image.h"

enum {
    BASE = 0x10000,
    REGION_SIZE = 0x200,
};

static size_t read_input(void *context, uint64_t address, void *out, size_t len)
{
    const struct cursor *input = context;
    if (address < BASE || address - BASE >= cursor_left(input))
        return 0;
    len = min_u64(len, cursor_left(input) - (address - BASE));
    memcpy(out, input->at + (address - BASE), len);
    return len;
}

static bool next_region(const void *input, uint64_t address, uint64_t *start, uint64_t *end)
{
    *start = align_down(max_u64(address, BASE), REGION_SIZE);
    *end = *start + REGION_SIZE;
    return *start - BASE < cursor_left(input);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    bool is_narrow = cursor_u8(&input) & 1;
    struct dyld_process process = {
        .arch = arch_of(is_narrow ? CPU_ARMV7 : CPU_ARM64),
        .memory = {read_input, &input},
        .infos_address = BASE,
        .address_mask = is_narrow ? UINT32_MAX : (UINT64_C(1) << 47) - 1,
        .program_path = "/bin/program",
        .next_region = next_region,
        .context = &input,
    };

    struct error err;
    struct dyld_summary summary;
    struct loaded_images images;
    dyld_summarize(&process, &summary, &err);
    dyld_list_images(&process, &images, &err);
    assert(images.list.count <= LOADED_IMAGES_MAX + 1);
    VEC_EACH (image, &images.list) {
        assert(image->path && !(image->address & ~process.address_mask));
        struct image *loaded = image_open_memory(&process.memory, image->address, &err);
        assert(!loaded || memchr(loaded->macho.install_name, 0, sizeof loaded->macho.install_name));
        image_close(loaded);
    }
    loaded_images_free(&images);
    return 0;
}
