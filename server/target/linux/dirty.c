/* The pages that the program has changed, from the kernel's Documentation/admin-guide/mm/pagemap.rst. */
#include <fcntl.h>
#include <unistd.h>

#include "target/linux/proc.h"
#include "target/linux/tracee.h"

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61) /* or shared */

enum {
    BATCH = 4096,
};

/* Shared memory with no file behind it is nowhere else to be found, so whatever is there counts. */
static bool is_only_copy(const struct traced_process *process, const struct mapping *mapping)
{
    const char *name = mapping_name(process, mapping);
    return mapping->shared && (name[0] != '/' || strstr(name, " (deleted)"));
}

static void scan(int pagemap, uint64_t start, uint64_t end, bool takes_shared, struct page_runs *runs)
{
    uint64_t page = target_host()->page_size, entries[BATCH], last_dirty = start;
    for (uint64_t at = start; at < end && at - last_dirty < TARGET_CLEAN_STRETCH_MAX;) {
        ssize_t got = pread(pagemap, entries, min_u64((end - at) / page, BATCH) * sizeof *entries,
                            (off_t)(at / page * sizeof *entries));
        if (got <= 0)
            return;
        for (size_t i = 0; i < (size_t)got / sizeof *entries; i++, at += page)
            if ((entries[i] & (PAGE_PRESENT | PAGE_SWAPPED)) && (takes_shared || !(entries[i] & PAGE_OF_FILE)))
                page_runs_add(runs, last_dirty = at, page);
    }
}

/* Whether the mapping's entry in smaps, which comes after *rest, has the mark of MADV_DONTDUMP or of a device. */
static bool is_kept_from_cores(const char **rest, const struct mapping *mapping)
{
    for (const char *flags; (flags = strstr(*rest, "\nVmFlags:")) && strtoull(*rest, NULL, 16) <= mapping->start;) {
        size_t len = 1 + strcspn(flags + 1, "\n");
        bool is_this = strtoull(*rest, NULL, 16) == mapping->start;
        *rest = flags + len;
        if (is_this)
            return memmem(flags, len, " dd", 3) || memmem(flags, len, " io", 3);
    }
    return false;
}

bool target_dirty_pages(int pid, uint64_t start, uint64_t end, struct page_runs *runs, struct error *err)
{
    struct traced_process *process = process_held(pid, err);
    if (!process)
        return false;
    int pagemap = proc_open(process_spokesman(pid), "pagemap", O_RDONLY);
    if (pagemap < 0)
        return fail_errno(err, "cannot tell which pages process %d has changed", pid);
    struct buf smaps = {0};
    if (end == UINT64_MAX)
        proc_read(process_spokesman(pid), "smaps", &smaps);
    const char *rest = buf_text(&smaps);
    for (const struct mapping *mapping; (mapping = mapping_from(process, start)) && mapping->start < end;
         start = mapping->end)
        if (mapping->protection && !is_kept_from_cores(&rest, mapping))
            scan(pagemap, max_u64(start, mapping->start), min_u64(end, mapping->end), is_only_copy(process, mapping),
                 runs);
    buf_free(&smaps);
    close(pagemap);
    return true;
}
