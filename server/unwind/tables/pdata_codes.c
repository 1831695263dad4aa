/* The unwind codes of Microsoft's "ARM64 exception handling": decoding them, expanding packed entries, and running
 * them. That page only names the custom frames; their layouts are those of Windows' own structures. */
#include "unwind/tables/pdata.h"
#include "unwind/tables/undo.h"

enum {
    FP = 29,
    LR = 30,
    SP = 31,
    SAVE_NEXT = 0xe6,
    LARGEST_SUB = 4080,
};

/* Registers as the codes number them: general ones, then vector ones from VECTOR on. */
enum {
    VECTOR = 64,
    NO_REGISTER = 255,
};

static uint8_t column_of(unsigned number)
{
    if (number >= VECTOR + 8 && number <= VECTOR + 15)
        return (uint8_t)(UNWIND_D8 + number - VECTOR - 8);
    return number <= LR ? (uint8_t)number : UNWIND_NONE;
}

static struct pdata_code plain(const char *name, enum pdata_effect effect)
{
    return (struct pdata_code){.name = name, .effect = effect, .columns = {UNWIND_NONE, UNWIND_NONE}};
}

static struct pdata_code alloc(const char *name, uint32_t size)
{
    struct pdata_code code = plain(name, PDATA_ALLOC);
    code.pop = size;
    return code;
}

/* A save of a general register that does not exist has no name. */
static struct pdata_code save(const char *name, unsigned first, unsigned second, uint32_t offset, uint32_t pop)
{
    bool exists = (first <= LR || first >= VECTOR) && (second <= LR || second >= VECTOR);
    return (struct pdata_code){.name = exists ? name : NULL,
                               .effect = PDATA_SAVE,
                               .columns = {column_of(first), column_of(second)},
                               .stride = 8,
                               .offset = offset,
                               .pop = pop};
}

static struct pdata_code decode_two_bytes(unsigned value)
{
    unsigned opcode = value >> 8, offset = (value & 63) * 8, short_pop = (value & 31) * 8 + 8;
    unsigned x = 19 + (value >> 6 & 15), d = VECTOR + 8 + (value >> 6 & 7);
    if (opcode < 0xc8)
        return alloc("alloc_m", (value & 0x7ff) * 16);
    if (opcode < 0xcc)
        return save("save_regp", x, x + 1, offset, 0);
    if (opcode < 0xd0)
        return save("save_regp_x", x, x + 1, 0, offset + 8);
    if (opcode < 0xd4)
        return save("save_reg", x, NO_REGISTER, offset, 0);
    if (opcode < 0xd6)
        return save("save_reg_x", 19 + (value >> 5 & 15), NO_REGISTER, 0, short_pop);
    if (opcode < 0xd8)
        return save("save_lrpair", 19 + 2 * (value >> 6 & 7), LR, offset, 0);
    if (opcode < 0xda)
        return save("save_fregp", d, d + 1, offset, 0);
    if (opcode < 0xdc)
        return save("save_fregp_x", d, d + 1, 0, offset + 8);
    if (opcode < 0xde)
        return save("save_freg", d, NO_REGISTER, offset, 0);
    if (opcode == 0xde)
        return save("save_freg_x", VECTOR + 8 + (value >> 5 & 7), NO_REGISTER, 0, short_pop);
    return plain(NULL, PDATA_NOP); /* alloc_z needs the SVE vector length */
}

static struct pdata_code decode_any_register(const uint8_t *bytes)
{
    bool is_pair = bytes[1] & 0x40, pops = bytes[1] & 0x20;
    unsigned kind = bytes[2] >> 6, first = (bytes[1] & 31U) + (kind ? VECTOR : 0), count = bytes[2] & 63;
    struct pdata_code code = save("save_any_reg", first, is_pair ? first + 1 : NO_REGISTER,
                                  pops ? 0 : count * (is_pair || kind == 2 ? 16 : 8), pops ? count * 16 + 16 : 0);
    code.stride = kind == 2 ? 16 : 8;
    return kind == 3 || (bytes[1] & 0x80) ? plain(NULL, PDATA_NOP) : code;
}

static size_t code_size(unsigned opcode)
{
    return opcode == 0xe0 ? 4 : opcode == 0xe7 ? 3 : (opcode >= 0xc0 && opcode < 0xe0) || opcode == 0xe2 ? 2 : 1;
}

/* A reserved code has no name. */
static struct pdata_code decode_code(const uint8_t *bytes)
{
    unsigned opcode = bytes[0];
    struct pdata_code code;
    if (opcode < 0x20)
        return alloc("alloc_s", opcode * 16);
    if (opcode < 0x40)
        return save("save_r19r20_x", 19, 20, 0, (opcode & 31) * 8);
    if (opcode < 0x80)
        return save("save_fplr", FP, LR, (opcode & 63) * 8, 0);
    if (opcode < 0xc0)
        return save("save_fplr_x", FP, LR, 0, (opcode & 63) * 8 + 8);
    if (opcode < 0xe0)
        return decode_two_bytes(opcode << 8 | bytes[1]);
    switch (opcode) {
    case 0xe0:
        return alloc("alloc_l", (uint32_t)(bytes[1] << 16 | bytes[2] << 8 | bytes[3]) * 16);
    case 0xe1:
        return plain("set_fp", PDATA_SET_FP);
    case 0xe2:
        code = plain("add_fp", PDATA_SET_FP);
        code.offset = bytes[1] * 8U;
        return code;
    case 0xe3:
        return plain("nop", PDATA_NOP);
    case 0xe4:
        return plain("end", PDATA_END);
    case 0xe5:
        return plain("end_c", PDATA_END_CHAINED);
    case SAVE_NEXT:
        return plain("save_next", PDATA_SAVE);
    case 0xe7:
        return decode_any_register(bytes);
    case 0xe8:
        return plain("trap_frame", PDATA_TRAP_FRAME);
    case 0xe9:
        return plain("machine_frame", PDATA_MACHINE_FRAME);
    case 0xea:
        return plain("context", PDATA_CONTEXT);
    case 0xec:
        return plain("clear_unwound_to_call", PDATA_EXACT_PC);
    case 0xfc:
        return plain("pac_sign_lr", PDATA_SIGN);
    default:
        return plain(NULL, PDATA_NOP);
    }
}

/* The first register of the pair that a code saves, if save_next may extend it; else NO_REGISTER. */
static unsigned pair_start(const struct pdata_code *code)
{
    if (code->effect != PDATA_SAVE)
        return NO_REGISTER;
    if (code->bytes[0] == 0xe7)
        return code->bytes[1] & 0x40 ? (code->bytes[1] & 31U) + (code->bytes[2] >> 6 ? VECTOR : 0) : NO_REGISTER;
    if (code->columns[1] != code->columns[0] + 1)
        return NO_REGISTER;
    return code->columns[0] >= UNWIND_D8 ? code->columns[0] - UNWIND_D8 + VECTOR + 8U : code->columns[0];
}

/* Each save_next takes the next pair of registers and slots after the code that follows it in the list. */
static bool resolve_save_next(struct pdata_codes *codes, struct error *err)
{
    unsigned first = NO_REGISTER;
    for (size_t i = codes->count; i-- > 0;) {
        struct pdata_code *code = &codes->codes[i];
        if (code->bytes[0] != SAVE_NEXT) {
            first = pair_start(code);
            continue;
        }
        if (first == NO_REGISTER || first + 3 > (first < VECTOR ? LR : VECTOR + 31))
            return fail(err, ERROR_MALFORMED, "save_next at byte %u has no pair of registers to extend", code->index);
        first += 2;
        code->columns[0] = column_of(first);
        code->columns[1] = column_of(first + 1);
        code->stride = code[1].stride;
        code->offset = code[1].offset + 2U * code->stride;
    }
    return true;
}

bool pdata_decode_codes(const uint8_t *bytes, size_t size, size_t index, struct pdata_codes *codes, struct error *err)
{
    static const uint8_t implied_end[] = {0xe4};
    if (index > size)
        return fail(err, ERROR_MALFORMED, "an epilogue starts at unwind code byte %zu of %zu", index, size);
    for (codes->count = 0; codes->count < PDATA_CODES_MAX;) {
        const uint8_t *at = index < size ? bytes + index : implied_end;
        size_t length = code_size(at[0]);
        if (index < size && length > size - index)
            return fail(err, ERROR_MALFORMED, "unwind code 0x%02x at byte %zu is cut short", at[0], index);
        struct pdata_code *code = &codes->codes[codes->count++];
        *code = decode_code(at);
        if (at[0] == 0xdf || at[0] == 0xeb || (at[0] == 0xe7 && at[2] >> 6 == 3))
            return fail(err, ERROR_UNSUPPORTED, "unwind code 0x%02x is for %s, which is not supported", at[0],
                        at[0] == 0xeb ? "ARM64EC" : "SVE");
        if (!code->name)
            return fail(err, ERROR_MALFORMED, "unwind code 0x%02x at byte %zu is reserved", at[0], index);
        code->index = (uint16_t)index;
        code->size = (uint8_t)length;
        memcpy(code->bytes, at, length);
        if (code->effect == PDATA_END)
            return resolve_save_next(codes, err);
        index += length;
    }
    return fail(err, ERROR_UNSUPPORTED, "more than %d unwind codes in one list", PDATA_CODES_MAX);
}

/* A packed entry's codes are gathered in the order the prologue runs. */
struct expansion {
    struct pdata_codes *codes;
    uint32_t unallocated; /* the save area, until the first store takes it */
};

static void add(struct expansion *expansion, struct pdata_code code)
{
    expansion->codes->codes[expansion->codes->count++] = code;
}

static void add_save(struct expansion *expansion, unsigned first, unsigned second, uint32_t offset)
{
    static const char *const names[2][2][2] = {{{"save_reg", "save_reg_x"}, {"save_regp", "save_regp_x"}},
                                               {{"save_freg", "save_freg_x"}, {"save_fregp", "save_fregp_x"}}};
    const char *name = names[first >= VECTOR][second != NO_REGISTER][expansion->unallocated != 0];
    add(expansion, save(second == LR ? "save_lrpair" : name, first, second, offset, expansion->unallocated));
    expansion->unallocated = 0;
}

static void add_alloc(struct expansion *expansion, uint32_t size)
{
    if (size > LARGEST_SUB) {
        add(expansion, alloc("alloc_m", LARGEST_SUB));
        size -= LARGEST_SUB;
    }
    if (size)
        add(expansion, alloc(size < 512 ? "alloc_s" : "alloc_m", size));
}

bool pdata_expand_packed(uint32_t word, bool for_epilogue, struct pdata_codes *codes, struct error *err)
{
    unsigned doubles = word >> 13 & 7 ? (word >> 13 & 7) + 1 : 0, integers = word >> 16 & 15, chain = word >> 21 & 3;
    bool homes_arguments = word >> 20 & 1, saves_lr = chain == 1, has_record = chain >= 2;
    uint32_t integer_size = 8 * (integers + saves_lr), frame_size = (word >> 23) * 16;
    uint32_t save_size = (integer_size + 8 * doubles + 64 * homes_arguments + 15) & ~15U;
    if (integers > 10 || frame_size < save_size + 16 * has_record)
        return fail(err, ERROR_MALFORMED, "packed entry 0x%08x saves more than its frame holds", word);
    uint32_t locals = frame_size - save_size;
    struct expansion expansion = {codes, save_size};
    codes->count = 0;

    if (chain == 2)
        add(&expansion, plain("pac_sign_lr", PDATA_SIGN));
    if (integers == 1 && saves_lr) { /* save_lrpair has no form that moves sp */
        add_alloc(&expansion, save_size);
        expansion.unallocated = 0;
    }
    for (unsigned i = 0; i < integers; i += 2)
        add_save(&expansion, 19 + i, i + 1 < integers ? 20 + i : saves_lr ? LR : NO_REGISTER, 8 * i);
    if (saves_lr && integers % 2 == 0)
        add_save(&expansion, LR, NO_REGISTER, integer_size - 8);
    for (unsigned i = 0; i < doubles; i += 2)
        add_save(&expansion, VECTOR + 8 + i, i + 1 < doubles ? VECTOR + 9 + i : NO_REGISTER, integer_size + 8 * i);
    for (unsigned i = 0; homes_arguments && i < 4; i++) {
        if (expansion.unallocated)
            add_alloc(&expansion, expansion.unallocated);
        else if (!for_epilogue)
            add(&expansion, plain("nop", PDATA_NOP));
        expansion.unallocated = 0;
    }
    if (has_record && locals <= 512) {
        add(&expansion, save("save_fplr_x", FP, LR, 0, locals));
    } else {
        add_alloc(&expansion, locals);
        if (has_record)
            add(&expansion, save("save_fplr", FP, LR, 0, 0));
    }
    if (has_record && !for_epilogue)
        add(&expansion, plain("set_fp", PDATA_SET_FP));

    for (size_t i = 0; i < codes->count / 2; i++) {
        struct pdata_code swapped = codes->codes[i];
        codes->codes[i] = codes->codes[codes->count - 1 - i];
        codes->codes[codes->count - 1 - i] = swapped;
    }
    add(&expansion, plain("end", PDATA_END));
    return true;
}

bool pdata_code_is_instruction(const struct pdata_code *code)
{
    return code->effect <= PDATA_SIGN;
}

static void load_interrupted(struct undo *undo, int64_t sp_offset, int64_t pc_offset)
{
    undo_load(undo, UNWIND_PC, pc_offset);
    undo_load(undo, SP, sp_offset);
    undo_set_sp(undo, SP, 0);
    undo->row->interrupted = true;
}

static void run_code(struct undo *undo, const struct pdata_code *code)
{
    switch (code->effect) {
    case PDATA_SAVE:
        undo_load(undo, code->columns[0], code->offset);
        undo_load(undo, code->columns[1], (int64_t)code->offset + code->stride);
        undo->offset += code->pop;
        break;
    case PDATA_ALLOC:
        undo->offset += code->pop;
        break;
    case PDATA_SET_FP:
        undo_set_sp(undo, FP, -(int64_t)code->offset);
        break;
    case PDATA_SIGN:
        undo->row->return_is_signed = true;
        break;
    case PDATA_MACHINE_FRAME:
        load_interrupted(undo, 0, 8);
        break;
    case PDATA_TRAP_FRAME: /* KTRAP_FRAME */
        for (unsigned x = 0; x <= 18; x++)
            undo_load(undo, x, 0xa0 + 8 * x);
        undo_load(undo, LR, 0x138);
        undo_load(undo, FP, 0x140);
        load_interrupted(undo, 0x98, 0x148);
        break;
    case PDATA_CONTEXT: /* ARM64_NT_CONTEXT */
        for (unsigned x = 0; x <= LR; x++)
            undo_load(undo, x, 8 + 8 * x);
        for (unsigned d = 0; d < 8; d++)
            undo_load(undo, UNWIND_D8 + d, 0x110 + 16 * (8 + d));
        load_interrupted(undo, 0x100, 0x108);
        break;
    case PDATA_EXACT_PC:
        undo->row->interrupted = true;
        break;
    case PDATA_NOP:
    case PDATA_END_CHAINED:
    case PDATA_END:
        break;
    }
}

bool pdata_run_codes(const struct pdata_codes *codes, size_t skip, struct unwind_row *row, struct error *err)
{
    struct undo undo;
    undo_begin(&undo, CPU_ARM64, UNWIND_BY_PDATA, row);
    for (const struct pdata_code *code = codes->codes; code < codes->codes + codes->count; code++) {
        if (skip)
            skip -= pdata_code_is_instruction(code);
        else
            run_code(&undo, code);
    }
    return undo_finish(&undo, err);
}
