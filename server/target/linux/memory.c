/* The program's memory and its map. */
#include <errno.h>
#include <inttypes.h>
#include <sys/uio.h>
#include <unistd.h>

#include "target/linux/cpu.h"
#include "target/linux/proc.h"

/* From here on process_vm_readv is worth a second call: it copies once, where /proc/PID/mem copies twice. */
#define BULK_READ_MIN 16384

/* arm64 ignores the top byte of a user address. */
static uint64_t untagged(uint64_t address)
{
    return HOST_CPU == CPU_ARM64 ? (uint64_t)sign_extend(address, 56) : address;
}

static size_t addressable(uint64_t address, size_t len)
{
    const uint64_t limit = min_u64(UINTPTR_MAX, INT64_MAX);
    return address > limit ? 0 : min_u64(len, limit - address);
}

size_t target_read(int pid, uint64_t address, void *out, size_t len)
{
    const struct traced_process *process = process_held(pid, NULL);
    address = untagged(address);
    len = addressable(address, len);
    if (!process || len == 0)
        return 0;

    size_t done = 0;
    if (len >= BULK_READ_MIN) {
        struct iovec ours = {out, len}, theirs = {(void *)(uintptr_t)address, len};
        ssize_t got = process_vm_readv(process_spokesman(pid), &ours, 1, &theirs, 1, 0);
        done = got > 0 ? (size_t)got : 0;
    }
    /* This one also reads pages that the program itself may not. */
    ssize_t got = done < len ? pread(process->memory_fd, (char *)out + done, len - done, (off_t)(address + done)) : 0;
    return done + (got > 0 ? (size_t)got : 0);
}

static const struct tracee *any_stopped(const struct traced_process *process)
{
    size_t position = 0;
    const struct tracee *tracee;
    while ((tracee = map_next(&process->tracees, &position)) && tracee->place == PLACE_RUNNING)
        continue;
    return tracee;
}

/* For kernels that are set not to let /proc/PID/mem override a page's protection. Returns the bytes written. */
static size_t poke(const struct traced_process *process, uint64_t address, const uint8_t *bytes, size_t len)
{
    const struct tracee *tracee = any_stopped(process);
    size_t done = 0;
    while (tracee && done < len) {
        unsigned long word;
        uintptr_t aligned = align_down(address + done, sizeof word);
        size_t skipped = address + done - aligned;
        size_t part = min_u64(sizeof word - skipped, len - done);
        if (trace(PTRACE_PEEKDATA, tracee->tid, aligned, (uintptr_t)&word) != 0)
            break;
        memcpy((char *)&word + skipped, bytes + done, part);
        if (trace(PTRACE_POKEDATA, tracee->tid, aligned, word) != 0)
            break;
        done += part;
    }
    return done;
}

bool target_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    const struct traced_process *process = process_held(pid, err);
    if (!process)
        return false;
    address = untagged(address);
    size_t reachable = addressable(address, len);
    ssize_t written = reachable ? pwrite(process->memory_fd, bytes, reachable, (off_t)address) : 0;
    size_t done = written > 0 ? (size_t)written : 0;
    if (done < reachable)
        done += poke(process, address + done, (const uint8_t *)bytes + done, reachable - done);
    if (done == len)
        return true;

    struct region region;
    address += done;
    const char *why = "nothing is mapped there";
    if (target_region(pid, address, &region) && region.start <= address)
        why = region.shared ? "it is shared and read-only" : "the kernel does not allow it";
    return fail(err, ERROR_MEMORY, "cannot write memory at 0x%" PRIx64 ": %s", address, why);
}

/* "start-end rwxp offset device inode   name" */
static bool parse_mapping(const char *text, char *line, struct mapping *mapping)
{
    char *at;
    mapping->start = strtoull(line, &at, 16);
    if (*at != '-')
        return false;
    mapping->end = strtoull(at + 1, &at, 16);
    if (strnlen(at, 6) < 6)
        return false;
    mapping->protection =
        (at[1] == 'r' ? PROTECT_READ : 0) | (at[2] == 'w' ? PROTECT_WRITE : 0) | (at[3] == 'x' ? PROTECT_EXECUTE : 0);
    mapping->shared = at[4] == 's';
    mapping->file_offset = strtoull(at + 5, &at, 16);
    for (int field = 0; field < 2; field++) {
        at += strspn(at, " ");
        at += strcspn(at, " ");
    }
    mapping->name_offset = (size_t)(at + strspn(at, " ") - text);
    return true;
}

static void read_mappings(struct traced_process *process)
{
    struct mappings *mappings = &process->mappings;
    mappings->list.count = 0;
    mappings->epoch = backend.epoch;
    mappings->were_moving = process->running_count > 0;
    proc_read(process_spokesman(process->pid), "maps", &mappings->text);
    char *text = buf_text(&mappings->text), *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));) {
        struct mapping mapping;
        if (parse_mapping(text, line, &mapping))
            VEC_PUSH(&mappings->list, mapping);
    }
}

static const struct mapping *first_ending_above(const struct mappings *mappings, uint64_t address)
{
    size_t low = 0, high = mappings->list.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (mappings->list.items[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < mappings->list.count ? &mappings->list.items[low] : NULL;
}

bool target_region(int pid, uint64_t address, struct region *region)
{
    struct traced_process *process = process_held(pid, NULL);
    if (!process)
        return false;

    /* The map of a running process is read for each question, except in the course of one walk. */
    struct mappings *mappings = &process->mappings;
    bool continues_walk = address != 0 && address == mappings->walk_end;
    if (mappings->epoch != backend.epoch || (mappings->were_moving && !continues_walk))
        read_mappings(process);
    const struct mapping *mapping = first_ending_above(mappings, address);
    mappings->walk_end = mapping ? mapping->end : 0;
    if (!mapping)
        return false;

    const char *name = (const char *)mappings->text.data + mapping->name_offset;
    region->start = mapping->start;
    region->end = mapping->end;
    region->protection = mapping->protection;
    region->shared = mapping->shared;
    region->is_stack = starts_with(name, "[stack");
    region->is_heap = strcmp(name, "[heap]") == 0;
    region->file_offset = mapping->file_offset;
    copy_text(region->name, sizeof region->name, name);
    return true;
}
