/* arm64 loads and stores. */
#include "arch/effect_build.h"

static unsigned data_register(uint32_t word, unsigned number)
{
    return bit(word, 26) ? double_register(number) : arm64_or_zero(number);
}

/* Of a whole q register only the low half is described; the other half still overwrites memory. */
static struct operation *transfer(struct effect *effect, bool is_load, unsigned reg, unsigned base, int64_t offset,
                                  unsigned size)
{
    return emit_access(effect, is_load, reg, base, offset, is_load && size > 8 ? 8 : size);
}

static void literal(uint32_t word, uint64_t pc, struct effect *effect)
{
    unsigned opcode = bits(word, 31, 30);
    if (opcode == 3) /* prfm */
        return;
    bool is_signed = opcode == 2 && !bit(word, 26);
    transfer(effect, true, data_register(word, bits(word, 4, 0)), EFFECT_NONE,
             (int64_t)(pc + sign_extend(word >> 5, 19) * 4), is_signed ? 4 : 4 << opcode)
        ->is_signed = is_signed;
}

static void pair(uint32_t word, struct effect *effect)
{
    unsigned opcode = bits(word, 31, 30), base = bits(word, 9, 5), mode = bits(word, 24, 23);
    bool is_load = bit(word, 22), is_vector = bit(word, 26);
    bool with_tag = !is_vector && opcode == 1 && !is_load; /* stgp */
    unsigned size = is_vector ? 4 << opcode : opcode >= 2 || with_tag ? 8 : 4;
    int64_t offset = sign_extend(word >> 15, 7) * (with_tag ? 16 : size), first = mode == 1 ? 0 : offset;
    unsigned from = base;
    if (is_load && !is_vector && bits(word, 4, 0) == base)
        from = emit(effect, OP_ADD, EFFECT_TEMP, base, 0)->reg;
    for (unsigned i = 0; i < 2; i++) {
        unsigned reg = data_register(word, i ? bits(word, 14, 10) : bits(word, 4, 0));
        transfer(effect, is_load, reg, from, first + i * size, size)->is_signed = !is_vector && opcode == 1;
    }
    if (mode & 1)
        emit(effect, OP_ADD, base, base, offset);
}

static void single(uint32_t word, struct effect *effect)
{
    unsigned scale = bits(word, 31, 30), opcode = bits(word, 23, 22), base = bits(word, 9, 5);
    unsigned reg = data_register(word, bits(word, 4, 0)), mode = bits(word, 11, 10);
    bool is_vector = bit(word, 26), is_load = is_vector ? opcode & 1 : opcode != 0;
    if (is_vector && opcode >= 2)
        scale = 4;
    else if (scale == 3 && opcode >= 2) /* prfm */
        return;

    struct operation *operation = transfer(effect, is_load, reg, base, 0, 1u << scale);
    operation->is_signed = !is_vector && opcode >= 2;
    if (bit(word, 24)) {
        operation->constant = bits(word, 21, 10) << scale;
    } else if (bit(word, 21)) {
        operation->b = arm64_or_zero(bits(word, 20, 16));
        operation->shift = bit(word, 12) ? scale : 0;
        operation->narrow_b = !bit(word, 13);
    } else {
        int64_t offset = sign_extend(word >> 12, 9);
        operation->constant = mode == 1 ? 0 : offset;
        if (mode & 1)
            emit(effect, OP_ADD, base, base, offset);
    }
    if (!is_vector && opcode == 3) /* the sign is extended to 32 bits only */
        emit(effect, OP_ADD, reg, reg, 0)->size = 4;
}

/* Exclusive, acquiring and releasing accesses, and compare-and-swap. */
static void ordered(uint32_t word, struct effect *effect)
{
    unsigned rs = bits(word, 20, 16), rt = arm64_or_zero(bits(word, 4, 0));
    bool is_exclusive = !bit(word, 23), is_pair = bit(word, 21);
    if (is_pair && (!is_exclusive || !bit(word, 31))) { /* cas, casp */
        clobber(effect, arm64_or_zero(rs));
        if (is_exclusive)
            clobber(effect, arm64_or_zero(rs | 1));
    } else if (bit(word, 22)) {
        clobber(effect, rt);
        if (is_pair)
            clobber(effect, arm64_or_zero(bits(word, 14, 10)));
    } else if (is_exclusive) {
        clobber(effect, arm64_or_zero(rs));
    }
}

/* ld1 to ld4, st1 to st4. */
static void structures(uint32_t word, struct effect *effect)
{
    static const uint8_t register_counts[16] = {4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2};
    unsigned base = bits(word, 9, 5), rm = bits(word, 20, 16);
    bool is_one_lane = bit(word, 24);
    unsigned count = is_one_lane ? (bit(word, 13) << 1 | bit(word, 21)) + 1u : register_counts[bits(word, 15, 12)];
    for (unsigned i = 0; bit(word, 22) && i < count; i++)
        clobber(effect, double_register((bits(word, 4, 0) + i) % 32));
    if (!bit(word, 23))
        return;
    if (rm != 31)
        emit(effect, OP_ADD, base, base, 0)->b = rm;
    else if (is_one_lane)
        effect->doubtful = register_bit(base);
    else
        emit(effect, OP_ADD, base, base, count * (bit(word, 30) ? 16 : 8));
}

static void memory_tags(uint32_t word, struct effect *effect)
{
    unsigned base = bits(word, 9, 5), mode = bits(word, 11, 10);
    if (mode & 1)
        emit(effect, OP_ADD, base, base, sign_extend(word >> 12, 9) * 16);
    else if (mode == 0 && bit(word, 22)) /* ldg, ldgm */
        clobber(effect, arm64_or_zero(bits(word, 4, 0)));
}

bool arm64_memory_effect(uint32_t word, uint64_t pc, struct effect *effect)
{
    unsigned rt = bits(word, 4, 0), base = bits(word, 9, 5);
    if ((word & 0x3b000000) == 0x18000000) {
        literal(word, pc, effect);
    } else if ((word & 0x38000000) == 0x28000000) {
        pair(word, effect);
    } else if ((word & 0x3f200c00) == 0x38200000) { /* atomics, ldapr */
        clobber(effect, arm64_or_zero(rt));
    } else if ((word & 0x3f200400) == 0x38200400) { /* ldraa, ldrab */
        clobber(effect, arm64_or_zero(rt));
        if (bit(word, 11))
            effect->doubtful = register_bit(base);
    } else if ((word & 0x38000000) == 0x38000000) {
        single(word, effect);
    } else if ((word & 0x3f000000) == 0x08000000) {
        ordered(word, effect);
    } else if ((word & 0xbe000000) == 0x0c000000) {
        structures(word, effect);
    } else if ((word & 0xff200000) == 0xd9200000) {
        memory_tags(word, effect);
    } else if ((word & 0x3b000000) == 0x19000000) { /* ldapur, and the memory copies, which advance three registers */
        effect->doubtful = register_bit(data_register(word, rt));
        if (bits(word, 11, 10) != 0)
            effect->doubtful |= register_bit(arm64_or_zero(rt)) | register_bit(arm64_or_zero(base)) |
                                register_bit(arm64_or_zero(bits(word, 20, 16)));
    } else {
        return false;
    }
    return true;
}
