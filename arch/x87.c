#include "arch/x87.h"

#include <string.h>

/* Offsets in the image: Intel SDM volume 1, table 10-2. */
enum {
    AT_CONTROL = 0,
    AT_STATUS = 2,
    AT_TAGS = 4,
    AT_OPCODE = 6,
    AT_CODE_OFFSET = 8,
    AT_CODE_SEGMENT = 12,
    AT_DATA_OFFSET = 16,
    AT_DATA_SEGMENT = 20,
    AT_MXCSR = 24,
    AT_STACK = 32,
    AT_XMM = 160,
    STACK_STRIDE = 16,
    OPCODE_MASK = 0x7ff,
};

enum tag {
    TAG_VALID,
    TAG_ZERO,
    TAG_SPECIAL,
    TAG_EMPTY,
};

static enum tag tag_of_value(const uint8_t value[10])
{
    uint64_t significand = load_le(value, 8);
    uint64_t exponent = load_le(value + 8, 2) & 0x7fff;
    if (exponent == 0)
        return significand == 0 ? TAG_ZERO : TAG_SPECIAL;
    return exponent != 0x7fff && significand >> 63 ? TAG_VALID : TAG_SPECIAL;
}

/* The image has one bit for each physical register, but holds the values in stack order. */
static uint32_t expand_tags(const struct x86_64_vector *regs, uint8_t in_use)
{
    unsigned top = (regs->fstat >> 11) & 7;
    uint32_t tags = 0;
    for (unsigned i = 0; i < 8; i++) {
        enum tag tag = (in_use >> i) & 1 ? tag_of_value(regs->st[(i - top) & 7]) : TAG_EMPTY;
        tags |= (uint32_t)tag << (2 * i);
    }
    return tags;
}

static uint8_t abridge_tags(uint32_t tags)
{
    uint8_t in_use = 0;
    for (unsigned i = 0; i < 8; i++) {
        if (((tags >> (2 * i)) & 3) != TAG_EMPTY)
            in_use |= 1U << i;
    }
    return in_use;
}

void x87_load_fxsave(struct x86_64_vector *regs, const uint8_t image[FXSAVE_SIZE])
{
    regs->fctrl = (uint32_t)load_le(image + AT_CONTROL, 2);
    regs->fstat = (uint32_t)load_le(image + AT_STATUS, 2);
    regs->fop = (uint32_t)load_le(image + AT_OPCODE, 2) & OPCODE_MASK;
    regs->fioff = (uint32_t)load_le(image + AT_CODE_OFFSET, 4);
    regs->fiseg = (uint32_t)load_le(image + AT_CODE_SEGMENT, 4);
    regs->fooff = (uint32_t)load_le(image + AT_DATA_OFFSET, 4);
    regs->foseg = (uint32_t)load_le(image + AT_DATA_SEGMENT, 4);
    regs->mxcsr = (uint32_t)load_le(image + AT_MXCSR, 4);
    for (size_t i = 0; i < COUNT(regs->st); i++)
        memcpy(regs->st[i], image + AT_STACK + i * STACK_STRIDE, sizeof regs->st[i]);
    memcpy(regs->xmm, image + AT_XMM, 16 * sizeof regs->xmm[0]);
    regs->ftag = expand_tags(regs, image[AT_TAGS]);
}

void x87_store_fxsave(const struct x86_64_vector *regs, uint8_t image[FXSAVE_SIZE])
{
    store_le(image + AT_CONTROL, 2, regs->fctrl);
    store_le(image + AT_STATUS, 2, regs->fstat);
    store_le(image + AT_OPCODE, 2, regs->fop & OPCODE_MASK);
    store_le(image + AT_CODE_OFFSET, 4, regs->fioff);
    store_le(image + AT_CODE_SEGMENT, 4, regs->fiseg);
    store_le(image + AT_DATA_OFFSET, 4, regs->fooff);
    store_le(image + AT_DATA_SEGMENT, 4, regs->foseg);
    store_le(image + AT_MXCSR, 4, regs->mxcsr);
    for (size_t i = 0; i < COUNT(regs->st); i++)
        memcpy(image + AT_STACK + i * STACK_STRIDE, regs->st[i], sizeof regs->st[i]);
    memcpy(image + AT_XMM, regs->xmm, 16 * sizeof regs->xmm[0]);
    image[AT_TAGS] = abridge_tags(regs->ftag);
}
