/* The pages that the program has changed. */
#include "target/mach/backend.h"

enum {
    BATCH = 4096,
};

/* The compressor takes only changed pages, and a resident one of anonymous memory is nowhere else to be found. */
static bool is_dirty(int state)
{
    return (state & (VM_PAGE_QUERY_PAGE_DIRTY | VM_PAGE_QUERY_PAGE_PAGED_OUT)) ||
           (state & (VM_PAGE_QUERY_PAGE_PRESENT | VM_PAGE_QUERY_PAGE_EXTERNAL)) == VM_PAGE_QUERY_PAGE_PRESENT;
}

static kern_return_t scan(const struct mach_process *process, uint64_t start, uint64_t end, struct page_runs *runs)
{
    /* The kernel counts in the smaller of our page size and the program's. */
    uint64_t page = min_u64(process->info.page_size, target_host()->page_size), last_dirty = start;
    int states[BATCH];
    for (uint64_t at = start; at < end && at - last_dirty < TARGET_CLEAN_STRETCH_MAX;) {
        mach_vm_size_t count = min_u64((end - at) / page, BATCH);
        kern_return_t result =
            mach_vm_page_range_query(process->task.name, at, count * page, (uintptr_t)states, &count);
        if (result != KERN_SUCCESS || !count)
            return result;
        for (size_t i = 0; i < count; i++, at += page)
            if (is_dirty(states[i]))
                page_runs_add(runs, last_dirty = at, page);
    }
    return KERN_SUCCESS;
}

bool target_dirty_pages(int pid, uint64_t start, uint64_t end, struct page_runs *runs, struct error *err)
{
    const struct mach_process *process = process_named(pid);
    for (struct region region; target_region(pid, start, &region) && region.start < end; start = region.end) {
        kern_return_t result = region.protection
                                   ? scan(process, max_u64(start, region.start), min_u64(end, region.end), runs)
                                   : KERN_SUCCESS;
        if (result != KERN_SUCCESS)
            return fail(err, ERROR_SYSTEM, "cannot tell which pages process %d has changed: %s", pid,
                        mach_error_string(result));
    }
    return true;
}
