#include "target/jumps.h"

void jumps_free(struct jumps *jumps)
{
    VEC_EACH (jump, &jumps->list) {
        trampoline_free(&(*jump)->trampoline);
        free(*jump);
    }
    VEC_FREE(&jumps->list);
}

/* The bytes that make the trap. They change at once, first on the way out and last on the way in. */
static size_t head_size(const struct trampoline *trampoline)
{
    struct trap trap;
    arch_trap(trampoline->arch, trampoline->os, 0, &trap);
    return trap.size;
}

/* Each stage changes only bytes that no thread can run into. */
enum stage {
    STAGE_TRAP,
    STAGE_GUARDS,
    STAGE_TAIL,
    STAGE_JUMP,
};

static void bytes_at_stage(const struct jump *jump, enum stage stage, uint8_t bytes[TRAMPOLINE_JUMP_MAX])
{
    const struct trampoline *trampoline = &jump->trampoline;
    for (size_t i = 0; i < trampoline->jump_size; i++) {
        enum stage from = i < head_size(trampoline)     ? STAGE_JUMP
                          : trampoline->guards >> i & 1 ? STAGE_GUARDS
                                                        : STAGE_TAIL;
        bytes[i] = stage >= from ? trampoline->jump[i] : jump->under[i];
    }
}

/* `bytes` is what memory holds, before and after. */
static bool go_to_stage(const struct jump *jump, enum stage stage, const struct writable_memory *memory,
                        uint8_t bytes[TRAMPOLINE_JUMP_MAX], struct error *err)
{
    uint8_t wanted[TRAMPOLINE_JUMP_MAX];
    size_t size = jump->trampoline.jump_size;
    bytes_at_stage(jump, stage, wanted);
    if (memcmp(bytes, wanted, size) == 0)
        return true;
    memcpy(bytes, wanted, size);
    return memory->write(memory->memory.context, jump->trampoline.site, wanted, size, err);
}

bool jump_lay(const struct jump *jump, const struct writable_memory *memory, struct error *err)
{
    uint8_t bytes[TRAMPOLINE_JUMP_MAX];
    memcpy(bytes, jump->under, sizeof bytes);
    for (enum stage stage = STAGE_GUARDS; stage <= STAGE_JUMP; stage++) {
        if (!go_to_stage(jump, stage, memory, bytes, err)) {
            jump_lift(jump, memory);
            return false;
        }
    }
    return true;
}

static bool try_to_lift(const struct jump *jump, const struct writable_memory *memory)
{
    const struct trampoline *trampoline = &jump->trampoline;
    uint8_t bytes[TRAMPOLINE_JUMP_MAX], staged[TRAMPOLINE_JUMP_MAX];
    if (!memory_read(&memory->memory, trampoline->site, bytes, trampoline->jump_size))
        return false;
    for (enum stage stage = STAGE_JUMP; stage > STAGE_TRAP; stage--) {
        bytes_at_stage(jump, stage, staged);
        if (memcmp(bytes, staged, trampoline->jump_size) == 0 && !go_to_stage(jump, stage - 1, memory, bytes, NULL))
            return false;
    }
    return true;
}

bool jump_lift(const struct jump *jump, const struct writable_memory *memory)
{
    for (int attempt = 0; attempt < UNDO_ATTEMPTS; attempt++) {
        if (try_to_lift(jump, memory))
            return true;
    }
    uint8_t byte;
    return !memory_read(&memory->memory, jump->trampoline.site, &byte, 1); /* its code has been unmapped */
}

bool jumps_mend_thread(const struct jumps *jumps, const struct memory *memory, bool is_at_trap,
                       union general_regs *regs)
{
    VEC_EACH (jump, &jumps->list) {
        const struct trampoline *trampoline = &(*jump)->trampoline;
        uint64_t pc = arch_pc(trampoline->arch, regs), trap = pc - trampoline->arch->trap_pc_advance;
        if (trampoline_holds(trampoline, pc))
            return trampoline_leave(trampoline, memory, regs, &(struct trampoline_exit){0});
        if (is_at_trap && trampoline_guards(trampoline, trap)) {
            arch_set_pc(trampoline->arch, regs, trap);
            return true;
        }
    }
    return false;
}

void jumps_hide(const struct jumps *jumps, uint64_t address, uint8_t *bytes, size_t len)
{
    VEC_EACH (entry, &jumps->list) {
        const struct jump *jump = *entry;
        uint64_t start = max_u64(address, jump->trampoline.site), skipped = start - jump->trampoline.site;
        if (!jump->is_applied || skipped >= jump->trampoline.jump_size || start - address >= len)
            continue;
        size_t part = min_u64(jump->trampoline.jump_size - skipped, len - (start - address));
        if (memcmp(bytes + (start - address), jump->trampoline.jump + skipped, part) == 0)
            memcpy(bytes + (start - address), jump->under + skipped, part);
    }
}
