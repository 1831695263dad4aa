/* ARM and Thumb loads and stores, from their bits: capstone 4 and 5 disagree on indexing and write-back. */
#include "arch/effect_build.h"

enum {
    SP = 13,
    PC = 15
};

struct access {
    bool is_load, is_signed;
    unsigned size;
    unsigned rt, rt2; /* rt2 is EFFECT_NONE unless two words move */
    unsigned rn, rm;  /* rm is EFFECT_NONE for a constant offset */
    unsigned shift;
    int32_t offset;
    bool is_post_indexed, writes_back;
    bool is_odd_index; /* subtracted, or shifted other than left */
};

static unsigned data_register(bool is_load, unsigned number)
{
    return number != PC ? number : is_load ? EFFECT_PC : EFFECT_NONE;
}

static void note_jump(unsigned base, struct effect *effect)
{
    effect->control = base == SP ? CONTROL_RETURN : CONTROL_INDIRECT_JUMP;
}

static void describe(struct access access, uint32_t pc, struct effect *effect)
{
    unsigned base = access.rn == PC ? EFFECT_NONE : access.rn;
    int64_t origin = access.rn == PC ? pc & ~3u : 0;
    unsigned registers[] = {access.rt, access.rt2};
    if (access.is_load && access.rt == PC)
        note_jump(access.rn, effect);
    if (access.is_odd_index || access.rm == PC) {
        for (unsigned i = 0; i < 2 && access.is_load; i++)
            clobber(effect, data_register(true, registers[i]));
        if (access.writes_back)
            clobber(effect, base);
        return;
    }

    struct operation address = {.kind = OP_ADD, .reg = EFFECT_TEMP, .a = base, .b = EFFECT_NONE, .constant = origin};
    if (!access.is_post_indexed) {
        address.b = access.rm;
        address.shift = access.shift;
        address.constant += access.offset;
    }
    if (access.rt2 != EFFECT_NONE || access.writes_back) {
        effect->operations[effect->count++] = address;
        address = (struct operation){.a = EFFECT_TEMP, .b = EFFECT_NONE};
    }
    /* A load may overwrite its own index, so it comes after the write-back; a store may store its own base. */
    struct operation write_back = {
        .kind = OP_ADD, .reg = base, .a = base, .b = access.rm, .shift = access.shift, .constant = access.offset};
    if (access.writes_back && access.is_load)
        effect->operations[effect->count++] = write_back;
    for (unsigned i = 0; i < 2 && registers[i] != EFFECT_NONE; i++) {
        struct operation *operation = emit_access(effect, access.is_load, data_register(access.is_load, registers[i]),
                                                  address.a, address.constant + 4 * i, access.size);
        operation->b = address.b;
        operation->shift = address.shift;
        operation->is_signed = access.is_signed;
    }
    if (access.writes_back && !access.is_load)
        effect->operations[effect->count++] = write_back;
}

static struct access plain(bool is_load, unsigned size, unsigned rt, unsigned rn, int32_t offset)
{
    return (struct access){
        .is_load = is_load, .size = size, .rt = rt, .rt2 = EFFECT_NONE, .rn = rn, .rm = EFFECT_NONE, .offset = offset};
}

static int32_t signed_by(bool adds, uint32_t amount)
{
    return adds ? (int32_t)amount : -(int32_t)amount;
}

/* ldm and stm. `word` has ARM's layout, which Thumb's wide form shares. */
static void multiple(uint32_t word, struct effect *effect)
{
    unsigned rn = bits(word, 19, 16), list = bits(word, 15, 0), base = rn;
    bool is_before = bit(word, 24), ascends = bit(word, 23), is_load = bit(word, 20);
    int32_t size = 4 * __builtin_popcount(list);
    int32_t offset = (ascends ? 0 : -size) + (is_before == ascends ? 4 : 0);
    bool loads_base = is_load && bit(list, rn);
    if (loads_base)
        base = emit(effect, OP_ADD, EFFECT_TEMP, rn, 0)->reg;
    for (unsigned reg = 0; reg < 16; reg++) {
        if (bit(list, reg)) {
            emit_access(effect, is_load, data_register(is_load, reg), base, offset, 4);
            offset += 4;
        }
    }
    if (bit(word, 21) && !loads_base)
        emit(effect, OP_ADD, rn, rn, signed_by(ascends, size));
    if (is_load && bit(list, PC))
        effect->control = CONTROL_RETURN;
}

/* vldr, vstr, vldm and vstm, whose low 28 bits are the same in ARM and Thumb. */
static bool floating_point(uint32_t word, uint32_t pc, struct effect *effect)
{
    if ((word & 0x0e000e00) != 0x0c000a00 || (bits(word, 24, 23) == 0))
        return false;
    bool is_load = bit(word, 20), ascends = bit(word, 23), is_double = bit(word, 8);
    bool is_single_register = bit(word, 24) && !bit(word, 21);
    unsigned rn = bits(word, 19, 16), size = is_double ? 8 : 4, span = 4 * bits(word, 7, 0);
    unsigned first = is_double ? bit(word, 22) << 4 | bits(word, 15, 12) : bits(word, 15, 12) << 1 | bit(word, 22);
    unsigned count = is_single_register ? 1 : span / size, base = rn == PC ? EFFECT_NONE : rn;
    int64_t offset = is_single_register || !ascends ? signed_by(ascends, span) : 0;
    if (rn == PC)
        offset += pc & ~3u;
    if (!is_double && first % 2 == 0 && count % 2 == 0) { /* two s registers make a d register */
        is_double = true;
        size = 8;
        first /= 2;
        count /= 2;
    }
    for (unsigned i = 0; i < count; i++) {
        if (!is_double && is_load)
            clobber(effect, double_register((first + i) / 2));
        if (i < 16)
            emit_access(effect, is_load, is_double ? double_register(first + i) : EFFECT_NONE, base, offset + i * size,
                        size);
    }
    if (bit(word, 21))
        emit(effect, OP_ADD, base, base, signed_by(ascends, span));
    return true;
}

/* vld1 to vld4 and vst1 to vst4, whose low 24 bits are shared. clang saves d8-d15 with vst1 in a realigned frame. */
static bool structures(uint32_t word, struct effect *effect)
{
    static const uint8_t register_counts[16] = {4, 4, 4, 4, 3, 3, 3, 1, 2, 2, 2};
    unsigned rn = bits(word, 19, 16), rm = bits(word, 3, 0), type = bits(word, 11, 8);
    unsigned first = bit(word, 22) << 4 | bits(word, 15, 12), count = register_counts[type];
    bool is_load = bit(word, 21), is_one_lane = bit(word, 23);
    if (rn == PC)
        return false;
    if (!is_one_lane && (type == 2 || type == 6 || type == 7 || type == 10)) {
        for (unsigned i = 0; i < count; i++)
            emit_access(effect, is_load, double_register(first + i), rn, 8 * i, 8);
    } else if (is_load) {
        unsigned reach = is_one_lane && type % 4 == 0 ? 2 : 7;
        for (unsigned i = 0; i < reach; i++)
            effect->doubtful |= register_bit(double_register(first + i));
    }
    if (rm == SP && is_one_lane)
        clobber(effect, rn);
    else if (rm == SP)
        emit(effect, OP_ADD, rn, rn, 8 * count);
    else if (rm != PC)
        emit(effect, OP_ADD, rn, rn, 0)->b = rm;
    return true;
}

static void arm_indexing(uint32_t word, struct access *access)
{
    access->is_post_indexed = !bit(word, 24);
    access->writes_back = !bit(word, 24) || bit(word, 21);
}

/* Halfwords, signed bytes and pairs of words. */
static struct access arm_extra(uint32_t word)
{
    unsigned type = bits(word, 6, 5);
    struct access access = plain(bit(word, 20), type == 2 ? 1 : 2, bits(word, 15, 12), bits(word, 19, 16), 0);
    access.is_signed = type != 1;
    if (!access.is_load && type != 1) {
        access = plain(type == 2, 4, access.rt & ~1u, access.rn, 0);
        access.rt2 = access.rt + 1;
    }
    if (bit(word, 22)) {
        access.offset = signed_by(bit(word, 23), bits(word, 11, 8) << 4 | bits(word, 3, 0));
    } else {
        access.rm = bits(word, 3, 0);
        access.is_odd_index = !bit(word, 23);
    }
    return access;
}

bool arm_memory_effect(uint32_t word, uint32_t pc, struct effect *effect)
{
    if (word >> 28 == 15)
        return (word & 0xff100000) == 0xf4000000 && structures(word, effect);
    struct access access;
    if ((word & 0x0c000000) == 0x04000000 && !(bit(word, 25) && bit(word, 4))) {
        access = plain(bit(word, 20), bit(word, 22) ? 1 : 4, bits(word, 15, 12), bits(word, 19, 16), 0);
        if (bit(word, 25)) {
            access.rm = bits(word, 3, 0);
            access.shift = bits(word, 11, 7);
            access.is_odd_index = !bit(word, 23) || bits(word, 6, 5) != 0;
        } else {
            access.offset = signed_by(bit(word, 23), bits(word, 11, 0));
        }
    } else if ((word & 0x0e000090) == 0x00000090 && bits(word, 6, 5) != 0) {
        access = arm_extra(word);
    } else if ((word & 0x0e000000) == 0x08000000 && bits(word, 19, 16) != PC) {
        multiple(word, effect);
        return true;
    } else {
        return floating_point(word, pc, effect);
    }
    arm_indexing(word, &access);
    describe(access, pc, effect);
    return true;
}

bool thumb16_memory_effect(uint32_t half, uint32_t pc, struct effect *effect)
{
    static const uint8_t indexed_sizes[] = {4, 2, 1, 1, 4, 2, 1, 2};
    unsigned rt = bits(half, 2, 0), rn = bits(half, 5, 3), high = bits(half, 10, 8), byte = bits(half, 7, 0);
    bool is_load = bit(half, 11);
    if (half >> 11 == 9) {
        describe(plain(true, 4, high, PC, 4 * byte), pc, effect);
    } else if (half >> 12 == 5) {
        unsigned type = bits(half, 11, 9);
        struct access access = plain(type >= 3, indexed_sizes[type], rt, rn, 0);
        access.rm = bits(half, 8, 6);
        access.is_signed = type % 4 == 3;
        describe(access, pc, effect);
    } else if (half >> 12 >= 6 && half >> 12 <= 8) {
        unsigned size = half >> 12 == 6 ? 4 : half >> 12 == 7 ? 1 : 2;
        describe(plain(is_load, size, rt, rn, size * bits(half, 10, 6)), pc, effect);
    } else if (half >> 12 == 9) {
        describe(plain(is_load, 4, high, SP, 4 * byte), pc, effect);
    } else if ((half & 0xf600) == 0xb400) { /* as ldmia sp! and stmdb sp! */
        multiple((is_load ? 0xbd0000 | bit(half, 8) << 15 : 0x12d0000 | bit(half, 8) << 14) | byte, effect);
    } else if (half >> 12 == 12) {
        multiple(0xa00000 | is_load << 20 | high << 16 | byte, effect);
    } else {
        return false;
    }
    return true;
}

static void table_branch(uint32_t word, uint32_t pc, struct effect *effect)
{
    unsigned rn = bits(word, 19, 16);
    struct operation *load =
        emit_access(effect, true, EFFECT_TEMP, rn == PC ? EFFECT_NONE : rn, rn == PC ? pc : 0, bit(word, 4) ? 2 : 1);
    load->b = bits(word, 3, 0);
    load->shift = bit(word, 4);
    struct operation *jump = emit(effect, OP_ADD, EFFECT_PC, EFFECT_NONE, pc);
    jump->b = EFFECT_TEMP;
    jump->shift = 1;
    effect->control = CONTROL_INDIRECT_JUMP;
}

static void thumb_single(uint32_t word, uint32_t pc, struct effect *effect)
{
    struct access access = plain(bit(word, 20), 1u << bits(word, 22, 21), bits(word, 15, 12), bits(word, 19, 16), 0);
    access.is_signed = bit(word, 24);
    if (access.rt == PC && access.size != 4) /* pld, pli */
        return;
    if (bit(word, 23) || access.rn == PC) {
        access.offset = signed_by(bit(word, 23), bits(word, 11, 0));
    } else if (bit(word, 11)) {
        access.offset = signed_by(bit(word, 9), bits(word, 7, 0));
        access.is_post_indexed = !bit(word, 10);
        access.writes_back = bit(word, 8);
    } else {
        access.rm = bits(word, 3, 0);
        access.shift = bits(word, 5, 4);
    }
    describe(access, pc, effect);
}

/* `word` has the first halfword on top. */
bool thumb32_memory_effect(uint32_t word, uint32_t pc, struct effect *effect)
{
    if ((word & 0xfe400000) == 0xe8000000 && bit(word, 24) != bit(word, 23) && bits(word, 19, 16) != PC) {
        multiple(word, effect);
    } else if ((word & 0xfff0ffe0) == 0xe8d0f000) {
        table_branch(word, pc, effect);
    } else if ((word & 0xfe400000) == 0xe8400000 && (bit(word, 24) || bit(word, 21))) {
        struct access access = plain(bit(word, 20), 4, bits(word, 15, 12), bits(word, 19, 16),
                                     signed_by(bit(word, 23), 4 * bits(word, 7, 0)));
        access.rt2 = bits(word, 11, 8);
        access.is_post_indexed = !bit(word, 24);
        access.writes_back = bit(word, 21);
        describe(access, pc, effect);
    } else if ((word & 0xff100000) == 0xf9000000) {
        return structures(word, effect);
    } else if ((word & 0xfe000000) == 0xf8000000 && bits(word, 22, 21) != 3) {
        thumb_single(word, pc, effect);
    } else {
        return word >> 28 == 14 && floating_point(word, pc, effect);
    }
    return true;
}
