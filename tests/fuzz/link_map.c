/* The input is the whole address space, with program headers at address 8.
 * Covers: server/image/svr4.c */
#include "image/loader.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t read_input(void *context, uint64_t address, void *out, size_t len)
{
    struct cursor input = *(const struct cursor *)context;
    cursor_seek(&input, address);
    len = min_u64(len, cursor_left(&input));
    memcpy(out, input.at, len);
    return len;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    const struct arch *arch = arch_of(cursor_peek(&input) & 1 ? CPU_ARMV7 : CPU_X86_64);
    const uint64_t entries[] = {3, 8, 5, size > 1 ? data[1] : 0}; /* AT_PHDR and AT_PHNUM */
    struct buf auxv = {0};
    struct loaded_images images = {0};
    for (size_t i = 0; i < COUNT(entries); i++)
        buf_put_le(&auxv, arch->pointer_size, entries[i]);
    svr4_list_images(arch, &(struct memory){read_input, &input}, cursor_over(auxv.data, auxv.len), &images,
                     &(struct error){0});
    loaded_images_free(&images);
    buf_free(&auxv);
    return 0;
}
