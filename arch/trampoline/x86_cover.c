/* The jump to a trampoline on x86-64, and the instructions that it covers. */
#include <inttypes.h>

#include "arch/trampoline/cpu.h"
#include "arch/x86_instruction.h"

enum {
    JUMP_SIZE = 5,
    IDLE_PREFIX = 0x2e,
    TRAP = 0xcc,
    RETURN_AND_POP = 0xc2,
    RETURN = 0xc3,
    STACK_POINTER = 4,
};

static bool is_indirect(const struct instruction *in, unsigned operation)
{
    return in->opcode == INDIRECT_GROUP && (in->layout.reg & 7) == operation;
}

static bool is_call(const struct instruction *in)
{
    return in->opcode == CALL || is_indirect(in, INDIRECT_CALL);
}

static bool falls_through(const struct instruction *in)
{
    return in->opcode != JUMP && in->opcode != JUMP_SHORT && in->opcode != RETURN && in->opcode != RETURN_AND_POP &&
           !is_indirect(in, INDIRECT_JUMP);
}

static bool is_direct_branch(const struct instruction *in)
{
    return is_conditional_jump(in->opcode) || in->opcode == JUMP || in->opcode == JUMP_SHORT || in->opcode == CALL;
}

/* Our push would move an operand that is found through rsp. */
static bool uses_stack_pointer(const struct instruction *in)
{
    const struct x86_layout *layout = &in->layout;
    if ((layout->rm & 7) != STACK_POINTER || layout->mod == 3)
        return layout->rm == STACK_POINTER;
    return (in->bytes[layout->opcode_offset + 2] & 7) == STACK_POINTER;
}

static bool can_move(const struct instruction *in)
{
    if (is_direct_branch(in))
        return is_plain(in);
    if (is_indirect(in, INDIRECT_CALL))
        return is_plain(in) && !uses_stack_pointer(in);
    return !must_stay(in);
}

static bool is_padding(const struct instruction *in)
{
    return in->opcode == TRAP || in->opcode == NO_OPERATION || in->opcode == LONG_NO_OPERATION;
}

/* glibc leaves out the lock of a program with one thread by a branch into the instruction, where no guard is. */
static bool is_entered_past_prefix(const struct memory *memory, uint64_t address)
{
    uint8_t before[2];
    return memory_read(memory, address - sizeof before, before, sizeof before) && is_conditional_jump(before[0]) &&
           before[1] == 1;
}

bool x86_plan(struct trampoline *trampoline, const struct memory *memory, unsigned form, struct error *err)
{
    trampoline->jump_size = (uint8_t)(JUMP_SIZE + form);
    bool has_ended = false;
    while (trampoline->covered < trampoline->jump_size) {
        unsigned offset = trampoline->covered;
        uint64_t address = trampoline->site + offset;
        struct instruction in;
        if (trampoline->covers_call)
            return fail(err, ERROR_UNSUPPORTED, "a call returns to 0x%" PRIx64 ", where the jump would be", address);
        if (!fetch(memory, address, &in) || (!has_ended && !can_move(&in)))
            return fail(err, ERROR_UNSUPPORTED, "the instruction at 0x%" PRIx64 " cannot be moved", address);
        if ((has_ended && !is_padding(&in)) || (offset > 0 && offset <= form))
            return fail(err, ERROR_UNSUPPORTED, "other code starts at 0x%" PRIx64 ", where the jump would be", address);
        if (in.layout.length > 1 && is_entered_past_prefix(memory, address))
            return fail(err, ERROR_UNSUPPORTED, "a branch goes into the instruction at 0x%" PRIx64, address);
        if (offset > 0 && in.opcode != TRAP)
            trampoline->guards |= 1 << offset;
        has_ended |= !falls_through(&in);
        trampoline->covers_call = is_call(&in);
        trampoline->covered += in.layout.length;
    }
    return true;
}

/* The greatest number up to `limit` whose low `count` bytes are as in `pattern` wherever `fixed` has their bit. */
static bool greatest_matching(uint32_t limit, uint32_t pattern, unsigned fixed, unsigned count, uint32_t *found)
{
    *found = 0;
    if (count-- == 0)
        return true;
    unsigned shift = 8 * count, bound = limit >> shift & 0xff;
    bool is_fixed = fixed >> count & 1;
    unsigned byte = is_fixed ? pattern >> shift & 0xff : bound;
    if (byte > bound)
        return false;
    if (byte < bound || !greatest_matching(limit, pattern, fixed, count, found)) {
        if (byte == bound && (is_fixed || byte-- == 0))
            return false;
        greatest_matching(UINT32_MAX, pattern, fixed, count, found);
    }
    *found |= byte << shift;
    return true;
}

bool x86_place(struct trampoline *trampoline, uint64_t low, uint64_t high)
{
    const uint32_t sign = 0x80000000, traps = TRAP * 0x01010101U;
    const unsigned prefixes = trampoline->jump_size - JUMP_SIZE;
    const uint64_t next = trampoline->site + trampoline->jump_size;
    uint32_t biased;
    if (!greatest_matching((uint32_t)(high - next) ^ sign, traps ^ sign, trampoline->guards >> (prefixes + 1), 4,
                           &biased))
        return false;
    trampoline->entry = next + (uint64_t)sign_extend(biased ^ sign, 32);
    memset(trampoline->jump, IDLE_PREFIX, prefixes);
    store_le(trampoline->jump + prefixes, JUMP_SIZE, JUMP | (uint64_t)(biased ^ sign) << 8);
    return trampoline->entry >= low && trampoline->entry <= high;
}

/* Of the instruction that has just been put. */
static bool aim_displacement(struct assembler *assembler, size_t offset_from_end, uint64_t target)
{
    const struct buf *code = &assembler->trampoline->code;
    int64_t distance = (int64_t)(target - assembler_here(assembler));
    store_le(code->data + code->len - offset_from_end, 4, (uint64_t)distance);
    return distance == (int32_t)distance;
}

static bool put_branch(struct assembler *assembler, unsigned opcode, uint64_t target)
{
    if (is_conditional_jump(opcode))
        assembler_put(assembler, 6, 0x800f | (opcode & 15) << 8);
    else
        assembler_put(assembler, JUMP_SIZE, JUMP);
    return aim_displacement(assembler, 4, target);
}

/* The callee, and whatever unwinds it, sees the real return address. */
static void put_return_address(struct assembler *assembler, uint64_t address)
{
    assembler_put(assembler, 1, 0x68); /* push */
    assembler_put(assembler, 4, address);
    assembler_mark_debt(assembler, OWES_RETURN_ADDRESS);
    assembler_put(assembler, 4, 0x042444c7); /* mov dword [rsp + 4] */
    assembler_put(assembler, 4, address >> 32);
}

static bool move(struct assembler *assembler, struct instruction *in)
{
    const struct x86_layout *layout = &in->layout;
    if (is_call(in))
        put_return_address(assembler, in->next);
    if (is_direct_branch(in))
        return put_branch(assembler, in->opcode, branch_target(in));
    if (is_call(in))
        in->bytes[layout->opcode_offset + 1] += (INDIRECT_JUMP - INDIRECT_CALL) << 3;
    buf_put(&assembler->trampoline->code, in->bytes, layout->length);
    return !layout->is_rip_relative ||
           aim_displacement(assembler, layout->length - layout->displacement_offset, operand_address(in));
}

bool x86_move_covered(struct assembler *assembler, const struct memory *memory, struct error *err)
{
    const struct trampoline *trampoline = assembler->trampoline;
    struct instruction in;
    for (unsigned offset = 0; offset < trampoline->covered; offset += in.layout.length) {
        uint64_t address = trampoline->site + offset;
        assembler_mark_copy(assembler, offset);
        if (!fetch(memory, address, &in) || (in.opcode != TRAP && !move(assembler, &in)))
            return fail(err, ERROR_LIMIT, "what the instruction at 0x%" PRIx64 " refers to is out of reach", address);
    }
    assembler_mark_copy(assembler, trampoline->covered);
    return put_branch(assembler, JUMP, trampoline->site + trampoline->covered);
}
