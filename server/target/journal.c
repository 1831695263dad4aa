#include "target/journal.h"

#include "base/map.h"
#include "base/search.h"
#include "base/vec.h"
#include "target/jumps.h"
#include "target/target.h"

/* Patches that are out of memory are forgotten in bulk, and only those that left it long ago. */
enum {
    SWEEP_SLACK = 4096,
    REMEMBERED_CHANGES = 65536
};

struct journal {
    unsigned holders;
    const struct arch *arch;     /* null until the first patch */
    VEC(struct patch *) patches; /* by address */
    size_t swept_count;          /* how many the last sweep left */
    struct map borrowed;         /* of uint64_t, by tid */
    struct map calls;            /* of union general_regs, by tid */
    struct jumps jumps;
};

static struct map journals; /* by pid */
static uint64_t changes;

struct journal *journal_of(int pid)
{
    return map_get(&journals, (uint64_t)pid);
}

struct journal *journal_hold(struct journal *journal)
{
    if (journal)
        journal->holders++;
    return journal;
}

static void free_with_values(struct map *map)
{
    void *value;
    for (size_t position = 0; (value = map_next(map, &position));)
        free(value);
    map_free(map);
}

void journal_release(struct journal *journal)
{
    if (!journal || --journal->holders)
        return;
    VEC_EACH (patch, &journal->patches)
        free(*patch);
    VEC_FREE(&journal->patches);
    free_with_values(&journal->borrowed);
    free_with_values(&journal->calls);
    jumps_free(&journal->jumps);
    free(journal);
}

void journal_begin(int pid, struct journal *shared)
{
    map_put(&journals, (uint64_t)pid, journal_hold(shared ? shared : xcalloc(1, sizeof *shared)));
}

void journal_end(int pid)
{
    journal_release(map_remove(&journals, (uint64_t)pid));
}

bool journal_is_empty(const struct journal *journal)
{
    return !journal || !journal->patches.count;
}

uint64_t journal_now(void)
{
    return changes;
}

static size_t read_raw(void *pid, uint64_t address, void *out, size_t len)
{
    return target_read((int)(intptr_t)pid, address, out, len);
}

static bool write_raw(void *pid, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    return target_write((int)(intptr_t)pid, address, bytes, len, err);
}

struct writable_memory journal_raw_memory(int pid)
{
    return (struct writable_memory){{read_raw, (void *)(intptr_t)pid}, write_raw};
}

static size_t position_of(const struct journal *journal, uint64_t address)
{
    return COUNT_LEADING(i, journal->patches.count, journal->patches.items[i]->address < address);
}

static struct patch *find(const struct journal *journal, uint64_t address)
{
    size_t at = position_of(journal, address);
    struct patch *patch = at < journal->patches.count ? journal->patches.items[at] : NULL;
    return patch && patch->address == address ? patch : NULL;
}

const struct patch *journal_find(int pid, uint64_t address)
{
    return find(journal_of(pid), address);
}

static bool is_copy(const struct patch *patch)
{
    return patch->copy.length != 0;
}

/* A copy takes its whole slot, so that the next one finds the original bytes of all of it. */
static size_t size_of(const struct patch *patch)
{
    return is_copy(patch) ? DISPLACED_SIZE : patch->copy.size;
}

enum presence {
    PRESENT,
    REPLACED, /* by the program, and so not ours to touch */
    UNREADABLE,
};

static enum presence presence_of(const struct patch *patch, const struct writable_memory *memory)
{
    uint8_t bytes[DISPLACED_SIZE];
    if (!memory_read(&memory->memory, patch->address, bytes, size_of(patch)))
        return UNREADABLE;
    return memcmp(bytes, patch->copy.code, size_of(patch)) == 0 ? PRESENT : REPLACED;
}

static size_t read_under_jumps(void *pid, uint64_t address, void *out, size_t len)
{
    len = read_raw(pid, address, out, len);
    jumps_hide(&journal_of((int)(intptr_t)pid)->jumps, address, out, len);
    return len;
}

bool journal_has_lost(int pid, uint64_t address)
{
    const struct patch *patch = journal_find(pid, address);
    struct writable_memory memory = journal_raw_memory(pid);
    memory.memory.read = read_under_jumps;
    return patch && patch->is_applied && presence_of(patch, &memory) == REPLACED;
}

/* A slot is ours
 * whichever copy it holds. False if the patch is there and cannot be taken out. */
static bool undo(const struct patch *patch, const struct writable_memory *memory)
{
    enum presence presence = UNREADABLE;
    for (int attempt = 0; attempt < UNDO_ATTEMPTS; attempt++) {
        presence = is_copy(patch) ? PRESENT : presence_of(patch, memory);
        if (presence == REPLACED || (presence == PRESENT && memory->write(memory->memory.context, patch->address,
                                                                          patch->original, size_of(patch), NULL)))
            return true;
    }
    return presence == UNREADABLE;
}

static bool was_applied_since(const struct patch *patch, uint64_t since)
{
    return patch->is_applied || patch->changed_at > since;
}

void journal_undo(const struct journal *journal, const struct writable_memory *memory, enum undo_scope scope,
                  uint64_t since)
{
    for (size_t i = 0; journal && i < journal->jumps.list.count; i++) {
        const struct jump *jump = journal->jumps.list.items[i];
        if (jump->is_applied || jump->changed_at > since)
            jump_lift(jump, memory);
    }
    for (size_t i = 0; journal && i < journal->patches.count; i++) {
        const struct patch *patch = journal->patches.items[i];
        if (was_applied_since(patch, since) && (scope == UNDO_ALL || !is_copy(patch)))
            undo(patch, memory);
    }
}

bool journal_mend_thread(const struct journal *journal, const struct memory *memory, uint64_t tid, bool is_at_trap,
                         union general_regs *regs)
{
    if (journal_is_empty(journal))
        return false;
    const union general_regs *before_call = map_get(&journal->calls, tid);
    if (before_call) {
        *regs = *before_call;
        return true;
    }
    const struct arch *arch = journal->arch;
    uint64_t address = arch_pc(arch, regs) - (is_at_trap ? arch->trap_pc_advance : 0);
    if (jumps_mend_thread(&journal->jumps, memory, is_at_trap, regs))
        return true;
    const struct patch *patch = find(journal, align_down(address, DISPLACED_SIZE));
    if (patch && is_copy(patch)) {
        const uint64_t *borrowed = map_get(&journal->borrowed, tid);
        arch_displaced_leave(arch, &patch->copy, borrowed ? *borrowed : 0, regs);
        return true;
    }
    patch = is_at_trap ? find(journal, address) : NULL;
    if (!patch || memcmp(patch->original, patch->copy.code, size_of(patch)) == 0)
        return false;
    arch_set_pc(arch, regs, address);
    return true;
}

void journal_borrow(int pid, uint64_t tid, uint64_t value)
{
    map_put(&journal_of(pid)->borrowed, tid, memcpy(xcalloc(1, sizeof value), &value, sizeof value));
}

void journal_give_back(int pid, uint64_t tid)
{
    free(map_remove(&journal_of(pid)->borrowed, tid));
}

void journal_note_call(int pid, uint64_t tid, const union general_regs *before)
{
    free(map_remove(&journal_of(pid)->calls, tid));
    if (before)
        map_put(&journal_of(pid)->calls, tid, memcpy(xcalloc(1, sizeof *before), before, sizeof *before));
}

static void sweep(struct journal *journal)
{
    journal->swept_count = 0;
    VEC_EACH (patch, &journal->patches) {
        if (was_applied_since(*patch, changes - min_u64(changes, REMEMBERED_CHANGES)))
            journal->patches.items[journal->swept_count++] = *patch;
        else
            free(*patch);
    }
    journal->patches.count = journal->swept_count;
}

static struct patch *enter(struct journal *journal, const struct patch *entry)
{
    struct patch *patch = find(journal, entry->address);
    if (!patch && journal->patches.count >= journal->swept_count + SWEEP_SLACK)
        sweep(journal);
    if (!patch) {
        patch = xcalloc(1, sizeof *patch);
        VEC_INSERT(&journal->patches, position_of(journal, entry->address), patch);
    }
    *patch = *entry;
    patch->is_applied = true;
    patch->changed_at = ++changes;
    return patch;
}

static const struct patch *apply(int pid, struct patch *entry, struct error *err)
{
    size_t size = size_of(entry);
    if (journal_read(pid, entry->address, entry->original, size) != size) {
        error_set(err, ERROR_MEMORY, "cannot set a breakpoint at %#llx: nothing is mapped there",
                  (unsigned long long)entry->address);
        return NULL;
    }
    struct patch *patch = enter(journal_of(pid), entry);
    patch->is_applied = target_write(pid, patch->address, patch->copy.code, size, err);
    return patch->is_applied ? patch : NULL;
}

const struct patch *journal_apply_trap(int pid, const struct arch *arch, uint64_t address, const struct trap *trap,
                                       struct error *err)
{
    struct journal *journal = journal_of(pid);
    struct writable_memory memory = journal_raw_memory(pid);
    const struct patch *known = find(journal, address);
    const struct patch *slot = find(journal, align_down(address, DISPLACED_SIZE));
    if (slot && is_copy(slot)) {
        error_set(err, ERROR_BUSY, "cannot set a breakpoint at %#llx: it is no code of the program's",
                  (unsigned long long)address);
        return NULL;
    }
    journal_withdraw_jumps(pid, address, trap->size);
    if (known && known->is_applied && presence_of(known, &memory) == PRESENT)
        return known;
    struct patch entry = {.address = address, .copy.size = trap->size};
    memcpy(entry.copy.code, trap->bytes, trap->size);
    journal->arch = arch;
    return apply(pid, &entry, err);
}

const struct patch *journal_apply_copy(int pid, const struct displaced *copy)
{
    return apply(pid, &(struct patch){.address = copy->to, .copy = *copy}, NULL);
}

void journal_revert(int pid, uint64_t address)
{
    struct patch *patch = find(journal_of(pid), address);
    struct writable_memory memory = journal_raw_memory(pid);
    journal_withdraw_jumps(pid, address, 1);
    if (!patch || !patch->is_applied || !undo(patch, &memory))
        return;
    patch->changed_at = ++changes;
    patch->is_applied = false;
}

struct jump *journal_add_jump(int pid, const struct trampoline *trampoline)
{
    struct jump *jump = xcalloc(1, sizeof *jump);
    jump->trampoline = *trampoline;
    VEC_PUSH(&journal_of(pid)->jumps.list, jump);
    return jump;
}

bool journal_apply_jump(int pid, struct jump *jump, struct error *err)
{
    const struct trampoline *trampoline = &jump->trampoline;
    struct writable_memory memory = journal_raw_memory(pid);
    if (jump->is_applied)
        return true;
    journal_withdraw_jumps(pid, trampoline->site, trampoline->jump_size);
    if (!memory_read(&memory.memory, trampoline->site, jump->under, trampoline->jump_size))
        return fail(err, ERROR_MEMORY, "its code cannot be read");
    jump->is_applied = true;
    jump->is_applied = jump_lay(jump, &memory, err);
    jump->changed_at = ++changes;
    return jump->is_applied;
}

void journal_withdraw_jumps(int pid, uint64_t address, size_t len)
{
    struct writable_memory memory = journal_raw_memory(pid);
    VEC_EACH (entry, &journal_of(pid)->jumps.list) {
        struct jump *jump = *entry;
        if (jump->is_applied && jump_overlaps(jump, address, len) && jump_lift(jump, &memory)) {
            jump->changed_at = ++changes;
            jump->is_applied = false;
        }
    }
}

/* The part of an applied patch that lies in a range of memory. */
struct overlap {
    size_t position;
    struct patch *patch;
    size_t in_patch, in_range, len;
};

/* *part starts zeroed. */
static bool next_overlap(const struct journal *journal, uint64_t address, size_t len, struct overlap *part)
{
    if (!part->patch)
        part->position = position_of(journal, address - min_u64(address, DISPLACED_SIZE - 1));
    while (part->position < journal->patches.count) {
        struct patch *patch = part->patch = journal->patches.items[part->position++];
        if (patch->address >= address && patch->address - address >= len)
            return false;
        part->in_patch = address - min_u64(address, patch->address);
        part->in_range = patch->address - min_u64(address, patch->address);
        part->len = min_u64(size_of(patch) - part->in_patch, len - part->in_range);
        if (patch->is_applied && part->in_patch < size_of(patch))
            return true;
    }
    return false;
}

size_t journal_read(int pid, uint64_t address, void *out, size_t len)
{
    len = read_under_jumps((void *)(intptr_t)pid, address, out, len);
    for (struct overlap part = {0}; next_overlap(journal_of(pid), address, len, &part);) {
        uint8_t *bytes = (uint8_t *)out + part.in_range;
        if (memcmp(bytes, part.patch->copy.code + part.in_patch, part.len) == 0)
            memcpy(bytes, part.patch->original + part.in_patch, part.len);
    }
    return len;
}

bool journal_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    journal_withdraw_jumps(pid, address, len);
    uint8_t *patched = memcpy(xcalloc(len, 1), bytes, len);
    for (struct overlap part = {0}; next_overlap(journal_of(pid), address, len, &part);)
        memcpy(patched + part.in_range, part.patch->copy.code + part.in_patch, part.len);
    bool written = target_write(pid, address, patched, len, err);
    free(patched);
    for (struct overlap part = {0}; written && next_overlap(journal_of(pid), address, len, &part);)
        memcpy(part.patch->original + part.in_patch, (const uint8_t *)bytes + part.in_range, part.len);
    return written;
}
