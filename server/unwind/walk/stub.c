/* Linker stubs seldom have a table. They push nothing, except on their way to the lazy binder: that path goes
 * through shared code at the start of the section. */
#include "unwind/walk/special.h"

enum {
    X86_HEADER_SIZE = 16,
    X86_PUSH_SIZE = 5,
    ARM_HEADER_MAX = 32,
};

/* An entry pushes its number and jumps to the header, which pushes one word more and jumps to the binder. */
static int32_t x86_words_pushed(struct cursor code, size_t offset)
{
    const uint8_t *at = code.start + offset;
    bool is_elf_header = load_u16(code.start) == 0x35ff || load_u16(code.start) == 0xb3ff; /* i386's goes by ebx */
    bool is_darwin_header = load_u16(code.start) == 0x8d4c;
    if (!is_elf_header && !is_darwin_header)
        return 0;
    if (offset < X86_HEADER_SIZE)
        return offset >= (is_elf_header ? 6 : 9) ? 2 : 1;
    bool jumps = at[0] == 0xe9 || (at[0] == 0xf2 && offset + 1 < cursor_size(&code) && at[1] == 0xe9);
    return jumps && at[-X86_PUSH_SIZE] == 0x68;
}

static void describe_arm_header(enum cpu cpu, struct cursor code, size_t offset, struct unwind_row *row)
{
    struct unwind_row header = *row;
    while (cursor_offset(&code) + 4 <= offset) {
        uint32_t word = cursor_u32(&code);
        bool leaves = cpu == CPU_ARM64 ? (word & 0xfe1f0000) == 0xd61f0000 : (word & 0x0c10f000) == 0x0410f000;
        if (leaves || cursor_offset(&code) >= ARM_HEADER_MAX)
            return;
        if (cpu == CPU_ARM64 && (word & 0xffff83e0) == 0xa9bf03e0) /* stp ..., [sp, #-16]! */
            header.cfa.offset += 16;
        if (cpu == CPU_ARMV7 && (word & 0xffff0fff) == 0xe52d0004) { /* str ..., [sp, #-4]! */
            header.cfa.offset += 4;
            if ((word >> 12 & 15) == unwind_abi(cpu)->lr)
                header.rules[unwind_abi(cpu)->lr] = rule_at(UNWIND_CFA, -header.cfa.offset);
        }
    }
    *row = header;
}

void stub_row(struct image *image, const struct image_section *section, uint64_t address, struct unwind_row *row)
{
    struct cursor code = image_section_cursor(image, section);
    row_at_entry(image->cpu, UNWIND_BY_LEAF, row);
    if (cursor_size(&code) < X86_HEADER_SIZE)
        return;
    if (cpu_is_x86(image->cpu))
        row->cfa.offset += unwind_abi(image->cpu)->word * x86_words_pushed(code, (size_t)(address - section->address));
    else
        describe_arm_header(image->cpu, code, (size_t)(address - section->address), row);
}
