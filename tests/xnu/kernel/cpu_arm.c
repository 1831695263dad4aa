/* What the two ARM CPUs share, and Thumb's IT blocks. */
#include "proc.h"

enum {
    ENABLE = 1,
    USER_MODE = 4,
    ACCESS = 0x18,
    BREAK_BYTES = 0x1e0,
    WATCH_BYTES = 0x1fe0,
    LINKED = 1 << 20,
    CONTEXT_MATCH = 1 << 21,
    MISMATCH = 1 << 22,
    ADDRESS_MASK = 0x1f << 24,
    CPSR_IT = 0x0600fc00,
};

/* machine_thread_set_state, for the debug flavors. It edits the thread's block in place, or frees it. */
kern_return_t arm_set_debug_state(struct debug_state *debug, const struct debug_state *wanted, unsigned word)
{
    bool enabled = wanted->mdscr & 1;
    for (size_t i = 0; i < COUNT(wanted->bcr); i++) {
        if (wanted->bcr[i] & (LINKED | CONTEXT_MATCH) || wanted->wcr[i] & LINKED)
            return KERN_PROTECTION_FAILURE;
        enabled |= (wanted->bcr[i] | wanted->wcr[i]) & ENABLE;
    }
    uint64_t block = !enabled ? 0 : debug->block ? debug->block : debug_block_allocate();
    *debug = (struct debug_state){.mdscr = wanted->mdscr & 1, .block = block};
    for (size_t i = 0; enabled && i < COUNT(wanted->bcr); i++) {
        debug->bcr[i] =
            (wanted->bcr[i] & (BREAK_BYTES | ENABLE | (word == 4 ? MISMATCH | ADDRESS_MASK : 0))) | USER_MODE;
        debug->wcr[i] = (wanted->wcr[i] & (ADDRESS_MASK | WATCH_BYTES | ACCESS | ENABLE)) | USER_MODE;
        debug->bvr[i] = ROUND_DOWN(wanted->bvr[i], 4);
        debug->wvr[i] = ROUND_DOWN(wanted->wvr[i], 4);
    }
    return KERN_SUCCESS;
}

/* locore.s loads the registers only if the thread's block is not the one that the core loaded last. Under a seed, a
 * thread that has blocked sometimes comes back to the same core. Until xnu-8019, cpu_idle made a core forget the block,
 * so that it took one that had been kept busy. */
const struct debug_state *arm_debug_load(struct thread *thread)
{
    static struct debug_state core;
    bool is_same_core = !thread->has_blocked || seeded_chance(settings.kernel >= XNU_8019 ? 3 : 30);
    if (!is_same_core || core.block != thread->debug.block) {
        core = thread->debug;
        thread->just_stepped = false;
    }
    return &core;
}

static void arm_breakpoint(uint64_t address, uint64_t control, unsigned slot, struct triggers *triggers)
{
    bool low = control >> 5 & 3, high = control >> 7 & 3;
    if (control & MISMATCH) {
        triggers->only_in = (struct range){address + (low ? 0 : high ? 2 : 4), address + (high || !low ? 4 : 2)};
        return;
    }
    for (unsigned half = 0; half < 2; half++) {
        if (half ? high : low) {
            triggers->breaks[triggers->break_count].address = address + 2 * half;
            triggers->breaks[triggers->break_count++].slot = slot;
        }
    }
}

static void arm_watchpoint(uint64_t address, uint64_t control, unsigned slot, struct triggers *triggers)
{
    vm_prot_t access = control >> 3 & 3;
    unsigned bytes = control >> 5 & 0xff, mask = control >> 24 & 0x1f;
    if (mask >= 3) {
        uint64_t size = UINT64_C(1) << mask;
        if (address % size == 0 && bytes)
            triggers->watches[triggers->watch_count++] = (struct watch){address, address + size, access, slot};
        return;
    }
    if (address & 4)
        bytes &= 0xf;
    for (unsigned first = 0; first < 8; first++) {
        unsigned end = first;
        while (bytes >> end & 1)
            end++;
        if (end > first)
            triggers->watches[triggers->watch_count++] = (struct watch){address + first, address + end, access, slot};
        first = end;
    }
}

/* arm_debug_set64: only the slots that the hardware has are loaded, and none without Developer Mode. */
void arm_triggers(const struct debug_state *debug, struct triggers *triggers)
{
    if (settings.lacks & LACKS_DEVELOPER_MODE)
        return;
    triggers->step = debug->mdscr & 1;
    for (unsigned i = 0; i < BREAK_SLOTS; i++)
        if (debug->bcr[i] & ENABLE)
            arm_breakpoint(debug->bvr[i], debug->bcr[i], i, triggers);
    for (unsigned i = 0; i < WATCH_SLOTS; i++)
        if (debug->wcr[i] & ENABLE)
            arm_watchpoint(debug->wvr[i], debug->wcr[i], i, triggers);
}

struct it_block it_block_from_cpsr(uint64_t pc, uint64_t cpsr)
{
    return (struct it_block){pc, (uint8_t)((cpsr >> 25 & 3) | (cpsr >> 8 & 0xfc))};
}

uint64_t it_block_into_cpsr(const struct it_block *block, uint64_t cpsr)
{
    return (cpsr & ~(uint64_t)CPSR_IT) | (block->state & 3u) << 25 | (block->state & 0xfcu) << 8;
}

/* ITAdvance, of the architecture manual. */
void it_block_reach(struct it_block *block, const struct vm_map *map, uint64_t pc)
{
    uint16_t opcode;
    while (block->state && block->start < pc && copyin(map, block->start, &opcode, 2)) {
        block->start += opcode >= 0xe800 ? 4 : 2;
        block->state = block->state & 7 ? (block->state & 0xe0) | (block->state << 1 & 0x1f) : 0;
    }
    if (block->start != pc)
        block->state = 0;
}
