/* Stepping on armv7, where the hardware cannot: finding the next instruction, emulating and displacing. */
#include "arch/armv7_flow.h"

/* Linux maps helpers such as __kuser_cmpxchg here, where no breakpoint can be written. */
#define LINUX_HELPERS 0xffff0000U

#define LINUX_SIGRETURN 119
#define LINUX_RT_SIGRETURN 173
#define LINUX_SIGINFO_SIZE 128
#define LINUX_UCONTEXT_PC 92 /* cpsr is next */

static uint32_t code_address(const struct armv7_general *regs)
{
    return regs->r[ARMV7_PC] | (regs->cpsr & ARMV7_CPSR_THUMB ? 1 : 0);
}

unsigned armv7_trap_kind(const struct memory *memory, uint32_t address)
{
    struct armv7_instruction in;
    if (!(address & 1))
        return 4;
    return armv7_fetch(memory, address, &in) && in.size == 4 ? 3 : 2;
}

static uint8_t advance_it(uint8_t it)
{
    return it & 7 ? (it & 0xe0) | ((it << 1) & 0x1f) : 0;
}

static uint8_t it_after(const struct armv7_instruction *in, uint8_t it)
{
    return armv7_is_it(in) ? (uint8_t)in->bits : advance_it(it);
}

/* In an IT block a trap is as conditional as the instruction that it replaces, and the flags may be about to change.
 * So each instruction that is left in the block gets one, and so does the first one after it. */
static void add_landing(const struct memory *memory, uint32_t address, uint8_t it, struct step_targets *targets)
{
    for (;; it = advance_it(it)) {
        unsigned kind = armv7_trap_kind(memory, address);
        step_targets_add(targets, address & (kind == 4 ? ~3U : ~1U), kind);
        if (!(it & 0xf) || kind == 4)
            return;
        address += kind == 2 ? 2 : 4;
    }
}

static bool is_enabled(const struct armv7_instruction *in, uint32_t cpsr)
{
    uint8_t it = armv7_it_state(cpsr);
    if (in->thumb)
        return !(it & 0xf) || arm_condition_holds(it >> 4, cpsr);
    return arm_condition_holds(field_of(in->bits, 31, 28), cpsr);
}

static bool add_sigreturn_landing(const struct armv7_general *regs, const struct memory *memory,
                                  struct step_targets *targets)
{
    uint32_t number = regs->r[7];
    uint32_t context = regs->r[ARMV7_SP] + (number == LINUX_RT_SIGRETURN ? LINUX_SIGINFO_SIZE : 0);
    uint64_t pc, cpsr;
    if ((number != LINUX_SIGRETURN && number != LINUX_RT_SIGRETURN) ||
        !memory_read_le(memory, context + LINUX_UCONTEXT_PC, 4, &pc) ||
        !memory_read_le(memory, context + LINUX_UCONTEXT_PC + 4, 4, &cpsr))
        return false;
    add_landing(memory, (uint32_t)pc | (cpsr & ARMV7_CPSR_THUMB ? 1 : 0), armv7_it_state((uint32_t)cpsr), targets);
    return true;
}

void armv7_step_targets(enum os os, const struct armv7_general *regs, const struct memory *memory,
                        struct step_targets *targets)
{
    if (os == OS_LINUX && regs->r[ARMV7_PC] >= LINUX_HELPERS) {
        add_landing(memory, regs->r[ARMV7_LR], 0, targets);
        return;
    }
    struct armv7_instruction in;
    if (!armv7_fetch(memory, code_address(regs), &in))
        return;
    bool enabled = is_enabled(&in, regs->cpsr);
    if (enabled && os == OS_LINUX && armv7_is_system_call(&in) && add_sigreturn_landing(regs, memory, targets))
        return;

    struct armv7_flow flow = armv7_flow_of(&in, regs, memory);
    if (!enabled || !flow.is_taken)
        add_landing(memory, armv7_following(&in), it_after(&in, armv7_it_state(regs->cpsr)), targets);
    else if (os == OS_LINUX && flow.target >= LINUX_HELPERS)
        add_landing(memory, flow.links ? armv7_following(&in) : regs->r[ARMV7_LR], 0, targets);
    else if (flow.branch != BRANCH_FAULT)
        add_landing(memory, flow.target, 0, targets);
}

/* Any stop between the load and the store makes the store fail, so a thread that is stepped would loop for ever. */
void armv7_exclusive_targets(const struct armv7_general *regs, const struct memory *memory,
                             struct step_targets *targets)
{
    const unsigned load_bit = 20;
    struct armv7_instruction in;
    if (!armv7_fetch(memory, code_address(regs), &in) || !armv7_is_exclusive(&in) || !bit_of(in.bits, load_bit))
        return;
    uint32_t exits[EXCLUSIVE_LENGTH_MAX];
    size_t exit_count = 0;
    uint8_t it = advance_it(armv7_it_state(regs->cpsr));
    for (int i = 0; i < EXCLUSIVE_LENGTH_MAX && armv7_fetch(memory, armv7_following(&in), &in); i++) {
        it = it_after(&in, it);
        if (armv7_is_exclusive(&in) && !bit_of(in.bits, load_bit)) {
            add_landing(memory, armv7_following(&in), it, targets);
            for (size_t j = 0; j < exit_count; j++) {
                if (exits[j] < regs->r[ARMV7_PC] || (exits[j] & ~1U) > in.address)
                    add_landing(memory, exits[j], 0, targets);
            }
            return;
        }
        struct armv7_flow flow = armv7_flow_of(&in, regs, memory);
        if (flow.branch == BRANCH_DIRECT)
            exits[exit_count++] = flow.target;
        else if (flow.branch != BRANCH_NONE || armv7_is_system_call(&in))
            return;
    }
}

bool armv7_at_system_call(const struct armv7_general *regs, const struct memory *memory)
{
    struct armv7_instruction in;
    return armv7_fetch(memory, code_address(regs), &in) && armv7_is_system_call(&in);
}

/* nop, and the ways in which position-independent code adds pc to a register. */
static bool emulate_arithmetic(const struct armv7_instruction *in, struct armv7_general *regs)
{
    uint32_t bits = in->bits, pc = armv7_operand(in, regs, ARMV7_PC);
    if (!in->thumb) {
        if ((bits & 0xffff0ff0) != 0xe08f0000) /* add rd, pc, rm */
            return bits == 0xe320f000;
        regs->r[field_of(bits, 15, 12)] = pc + armv7_operand(in, regs, bits & 15);
    } else if ((bits & 0xffffff78) == 0x4478) { /* add rd, pc */
        regs->r[bit_of(bits, 7) * 8 + (bits & 7)] += pc;
    } else if ((bits & 0xfffff800) == 0xa000) { /* adr */
        regs->r[field_of(bits, 10, 8)] = (pc & ~3U) + (bits & 0xff) * 4;
    } else {
        return bits == 0xbf00 || bits == 0xf3af8000;
    }
    return true;
}

bool armv7_emulate(struct armv7_general *regs, const struct memory *memory)
{
    struct armv7_instruction in;
    if (armv7_it_state(regs->cpsr) || !armv7_fetch(memory, code_address(regs), &in))
        return false;
    struct armv7_flow flow = armv7_flow_of(&in, regs, memory);
    uint32_t next = flow.is_taken ? flow.target : armv7_following(&in);
    bool is_misaligned = (next & 3) == 2;
    if (flow.branch == BRANCH_COMPUTED || flow.branch == BRANCH_FAULT || is_misaligned)
        return false;
    if (flow.branch == BRANCH_NONE && !emulate_arithmetic(&in, regs))
        return false;
    if (flow.is_taken && flow.links)
        regs->r[ARMV7_LR] = armv7_following(&in);
    regs->r[ARMV7_PC] = next & ~1U;
    regs->cpsr = (regs->cpsr & ~ARMV7_CPSR_THUMB) | (next & 1 ? ARMV7_CPSR_THUMB : 0);
    return true;
}

/* These three err on the side of caution: they refuse 15 in any field that may name a register. */
static bool arm_can_move(uint32_t bits)
{
    bool rn_is_pc = field_of(bits, 19, 16) == ARMV7_PC, rd_is_pc = field_of(bits, 15, 12) == ARMV7_PC;
    bool rs_is_pc = field_of(bits, 11, 8) == ARMV7_PC, rm_is_pc = field_of(bits, 3, 0) == ARMV7_PC;
    unsigned group = field_of(bits, 27, 25);
    if (field_of(bits, 31, 28) == 15)
        return group == 1 || (bits & 0xffffff00) == 0xf57ff000; /* NEON arithmetic, barriers */
    switch (group) {
    case 0:
    case 3: /* with bkpt and udf */
        return !rn_is_pc && !rd_is_pc && !rs_is_pc && !rm_is_pc && (bits & 0x0ff000f0) != 0x01200070 &&
               (bits & 0x0ff000f0) != 0x07f000f0;
    case 1:
    case 2:
        return !rn_is_pc && !rd_is_pc;
    case 4:
        return !rn_is_pc && (bit_of(bits, 20) || !bit_of(bits, ARMV7_PC)); /* a load of pc leaves for good */
    case 6:
        return !rn_is_pc;
    default:
        return group == 7 && !bit_of(bits, 24);
    }
}

static bool narrow_can_move(uint32_t bits)
{
    if ((bits & 0xfc00) == 0x4400) /* the operations on high registers, and bx */
        return field_of(bits, 9, 8) != 3 && field_of(bits, 6, 3) != ARMV7_PC && (bits & 0x87) != 0x87;
    bool is_adr = (bits & 0xf800) == 0xa000, is_cbz = (bits & 0xf500) == 0xb100;
    bool is_bkpt_or_it = (bits & 0xfe00) == 0xbe00;
    return bits < 0xd000 && !is_adr && !is_cbz && !is_bkpt_or_it;
}

static bool wide_can_move(uint32_t bits)
{
    bool rn_is_pc = field_of(bits, 19, 16) == ARMV7_PC;
    if ((bits & 0xf8008000) == 0xf0008000) /* branches and control */
        return (bits & 0xffffff00) == 0xf3bf8f00;
    bool is_adr = (bits & 0xfb5f0000) == 0xf20f0000;
    bool is_transfer = (bits & 0xee000000) == 0xe8000000 || (bits & 0xee000000) == 0xec000000;
    bool is_table_branch = (bits & 0xfff000e0) == 0xe8d00000;
    bool is_arithmetic = (bits & 0xfa000000) == 0xf0000000 || (bits & 0xfe000000) == 0xea000000;
    bool is_move = field_of(bits, 24, 22) == 1; /* orr and orn, with 15 for no register */
    return !is_adr && !is_table_branch && !(rn_is_pc && (is_transfer || (is_arithmetic && !is_move)));
}

/* The usual load from a literal pool becomes one through a borrowed register. */
static bool relocate_literal_load(struct armv7_instruction *in, struct displaced *displaced)
{
    uint32_t bits = in->bits;
    unsigned destination = in->thumb ? field_of(bits, 10, 8) : field_of(bits, 15, 12), base = destination == 0 ? 1 : 0;
    if (in->size == 2 && (bits & 0xf800) == 0x4800) {
        displaced->stand_in = ((in->address + 4) & ~3U) + (bits & 0xff) * 4;
        in->bits = 0x6800 | base << 3 | destination;
    } else if (!in->thumb && (bits & 0xff7f0000) == 0xe51f0000 && destination != ARMV7_PC) {
        displaced->stand_in = in->address + 8;
        in->bits = (bits & ~0xf0000U) | base << 16;
    } else {
        return false;
    }
    displaced->borrowed = base + 1;
    return true;
}

static bool can_move(const struct armv7_instruction *in)
{
    if (armv7_is_exclusive(in))
        return false;
    if (!in->thumb)
        return arm_can_move(in->bits);
    return in->size == 2 ? narrow_can_move(in->bits) : wide_can_move(in->bits);
}

static void put_instruction(struct displaced *displaced, bool thumb, size_t size, uint32_t bits)
{
    displaced_put(displaced, size, thumb && size == 4 ? bits << 16 | bits >> 16 : bits);
}

bool armv7_displace(enum os os, const struct armv7_general *regs, const struct memory *memory,
                    struct displaced *displaced)
{
    struct armv7_instruction in;
    if (armv7_it_state(regs->cpsr) || !armv7_fetch(memory, code_address(regs), &in))
        return false;
    if (!relocate_literal_load(&in, displaced) && !can_move(&in))
        return false;
    put_instruction(displaced, in.thumb, in.size, in.bits);
    displaced->length = displaced->done_offset = in.size;
    displaced->next = in.address + in.size;
    if (displaced->borrowed) {
        displaced_put_trap(displaced, CPU_ARMV7, os, in.thumb ? 2 : 4);
        return true;
    }

    /* ldr pc, from a word at offset 8. */
    put_instruction(displaced, in.thumb, 4, in.thumb ? 0xf8dff000 | (in.size == 2 ? 4 : 0) : 0xe51ff004);
    displaced->size = 8;
    displaced_put(displaced, 4, armv7_following(&in));
    return true;
}
