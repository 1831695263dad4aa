/* ELF, Mach-O and PE, as a file and as an image in memory. */
/* Covers: server/image/elf*.c server/image/macho*.c server/image/pe.c server/image/image.c server/image/open.c
 * server/image/symbols.c server/image/window.c */
#include "image_exercise.h"

enum {
    LOADED_AT = 0x7000000
};

static size_t read_loaded(void *context, uint64_t address, void *out, size_t len)
{
    const struct cursor *input = context;
    uint64_t offset = address - LOADED_AT;
    if (offset >= cursor_size(input))
        return 0;
    len = min_u64(len, cursor_size(input) - offset);
    memcpy(out, input->start + offset, len);
    return len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_at(data, size, 0);
    struct error err;
    exercise_image(image_open_bytes(data, size, size % 4 ? IMAGE_ANY_CPU : CPU_ARM64, &err));
    exercise_image(image_open_memory(&(struct memory){read_loaded, &input}, LOADED_AT, &err));
    return 0;
}
