/* One unwind table on its own. The first byte picks its format and CPU, and the rest is both the table and all that
 * it may point to. */
/* Covers: server/unwind/tables/compact.c server/unwind/tables/dwarf.c server/unwind/tables/dwarf_rows.c
 * server/unwind/tables/ehabi.c server/unwind/tables/pdata*.c server/unwind/tables/lsda.c server/unwind/tables/table.c
 * server/unwind/tables/undo.c */
#include "base/buf.h"
#include "image/format.h"
#include "image_exercise.h"

enum {
    HEADER_SIZE = 64
};

static const struct {
    const char *section;
    enum image_format format;
    enum cpu cpu;
} tables[] = {
    {"__unwind_info", IMAGE_MACHO, CPU_ARM64}, {"__unwind_info", IMAGE_MACHO, CPU_X86_64},
    {".eh_frame", IMAGE_ELF, CPU_ARM64},       {".eh_frame", IMAGE_ELF, CPU_X86_64},
    {".ARM.exidx", IMAGE_ELF, CPU_ARMV7},      {".pdata", IMAGE_PE, CPU_ARM64},
    {".debug_frame", IMAGE_ELF, CPU_ARMV7},    {".eh_frame_hdr", IMAGE_ELF, CPU_X86_64},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t empty_elf[HEADER_SIZE] = {0x7f, 'E', 'L', 'F', 2, 1, [18] = 183};
    if (size < 2)
        return 0;
    struct buf file = {0};
    struct error err;
    buf_put(&file, empty_elf, sizeof empty_elf);
    buf_put(&file, data + 1, --size);
    struct image *image = image_open_bytes(file.data, file.len, IMAGE_ANY_CPU, &err);
    size_t pick = data[0] % COUNT(tables);
    image->format = tables[pick].format;
    image->cpu = tables[pick].cpu;
    image->pointer_size = unwind_abi(image->cpu)->word;

    /* An index of fixed-size entries takes only the start, and leaves room for what they point to. */
    bool is_index = image->format == IMAGE_PE || !strcmp(tables[pick].section, ".ARM.exidx");
    struct image_segment segment = {
        .size = 1 << 20, .file_offset = HEADER_SIZE, .file_size = size, .protection = IMAGE_EXECUTE};
    struct image_section section = {
        .size = is_index ? min_u64(size, 16) : size, .file_offset = HEADER_SIZE, .has_bytes = true};
    copy_text(section.name, sizeof section.name, tables[pick].section);
    image_add_segment(image, &segment, &err);
    image_add_section(image, &section, &err);
    exercise_image(image);
    buf_free(&file);
    return 0;
}
