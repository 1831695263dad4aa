/* The program's memory. /proc/PID/mem reaches pages that the program itself may not, and fails at one that a
 * userfaultfd would have to supply. But it waits for a file system, with the address space locked, so it is never asked
 * to. */
#include <errno.h>
#include <inttypes.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/errand.h"
#include "base/retry.h"
#include "target/linux/cpu.h"

#define PAGE_PRESENT (UINT64_C(1) << 63) /* in /proc/PID/pagemap */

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

/* The start of the first page from `address` on that is not in memory, or `end`. */
static uint64_t first_absent(const struct traced_process *process, uint64_t address, uint64_t end)
{
    uint64_t size = target_host()->page_size, entries[512];
    for (uint64_t page = address / size, last = (end - 1) / size; page <= last;) {
        size_t wanted = min_u64(COUNT(entries), last - page + 1) * sizeof entries[0];
        if (pread(process->pagemap_fd, entries, wanted, (off_t)(page * sizeof entries[0])) != (ssize_t)wanted)
            return max_u64(address, page * size);
        for (size_t i = 0; i < wanted / sizeof entries[0]; i++, page++) {
            if (!(entries[i] & PAGE_PRESENT))
                return max_u64(address, page * size);
        }
    }
    return end;
}

/* Shared memory has a file in name only. */
static bool has_file_system(const struct traced_process *process, const struct mapping *mapping)
{
    static const char *const in_memory[] = {"/dev/", "/memfd:", "/SYSV", "/anon_hugepage", "[anon"};
    for (size_t i = 0; i < COUNT(in_memory); i++) {
        if (starts_with(mapping_name(process, mapping), in_memory[i]))
            return false;
    }
    return mapping->device != 0;
}

struct pages {
    int tid;
    uint64_t start, end;
};

/* This call unlocks the address space while it waits, so the program is not held up. */
static void touch_pages(void *state)
{
    const struct pages *pages = state;
    uint8_t bytes[65536];
    for (uint64_t at = pages->start; at < pages->end; at += sizeof bytes) {
        size_t len = min_u64(sizeof bytes, pages->end - at);
        if (process_vm_readv(pages->tid, &(struct iovec){bytes, len}, 1, &(struct iovec){(void *)(uintptr_t)at, len}, 1,
                             0) != (ssize_t)len)
            break;
    }
}

/* Brings in the pages that files back. Returns how much of the range lies before a file system that does not answer. */
static size_t page_in(struct traced_process *process, uint64_t address, size_t len)
{
    static const struct errand errand = {touch_pages, NULL, sizeof(struct pages)};
    for (uint64_t at = address, end = address + len; at < end && (at = first_absent(process, at, end)) < end;) {
        const struct mapping *mapping = mapping_from(process, at);
        if (!mapping || mapping->start > at)
            break;
        struct pages pages = {process_spokesman(process->pid), at, min_u64(end, mapping->end)};
        if (has_file_system(process, mapping) && !errand_run(&errand, mapping->device, &pages))
            return at - address;
        at = pages.end;
    }
    return len;
}

size_t target_read(int pid, uint64_t address, void *out, size_t len)
{
    struct traced_process *process = process_held(pid, NULL);
    address = untagged(address);
    len = process ? page_in(process, address, addressable(address, len)) : 0;
    ssize_t got = len ? RETRY(pread(process->memory_fd, out, len, (off_t)address)) : 0;
    return got > 0 ? (size_t)got : 0;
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
    struct traced_process *process = process_held(pid, err);
    if (!process)
        return false;
    address = untagged(address);
    size_t reachable = page_in(process, address, addressable(address, len));
    ssize_t written = reachable ? RETRY(pwrite(process->memory_fd, bytes, reachable, (off_t)address)) : 0;
    size_t done = written > 0 ? (size_t)written : 0;
    if (done < reachable)
        done += poke(process, address + done, (const uint8_t *)bytes + done, reachable - done);
    if (done == len)
        return true;

    struct region region;
    address += done;
    const char *why = "nothing is mapped there";
    if (done == reachable && reachable < addressable(address - done, len))
        why = "the file system behind it does not answer";
    else if (target_region(pid, address, &region) && region.start <= address)
        why = region.shared ? "it is shared and read-only" : "the kernel does not allow it";
    return fail(err, ERROR_MEMORY, "cannot write memory at 0x%" PRIx64 ": %s", address, why);
}
