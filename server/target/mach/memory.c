/* Reading, patching, listing and allocating the target's memory. */
#include "target/mach/backend.h"

#include <inttypes.h>

#include "base/errand.h"

enum {
    /* Deeper than any nesting, so that the shared cache shows its own mappings and not one submap. */
    REGION_DEPTH = 1024,
    SHARE_MODE_SHARED = 4,
    SHARE_MODE_TRUE_SHARED = 5,
    SHARE_MODE_SHARED_ALIASED = 7,
    TAG_MALLOC_LAST = 13,
    FETCH_SIZE_MAX = 1 << 20,
    FETCHED_PAGES_MAX = 1 << 16,
};

struct mapping {
    uint64_t start, end;
    vm_region_submap_short_info_data_64_t info;
};

static bool read_all(task_t task, uint64_t address, void *out, size_t len)
{
    mach_vm_size_t copied = 0;
    return mach_vm_read_overwrite(task, address, len, (mach_vm_address_t)(uintptr_t)out, &copied) == KERN_SUCCESS &&
           copied == len;
}

/* The kernel reads all or nothing, so a read that fails is tried again page by page. */
size_t task_read(task_t task, uint32_t page_size, uint64_t address, void *out, size_t len)
{
    len = min_u64(len, UINT64_MAX - address);
    if (len == 0 || read_all(task, address, out, len))
        return len;
    size_t done = 0;
    for (;;) {
        size_t piece = page_size - (address + done) % page_size;
        if (piece >= len - done || !read_all(task, address + done, (uint8_t *)out + done, piece))
            return done;
        done += piece;
    }
}

static struct mach_process *surveyed_process(int pid, struct error *err)
{
    struct mach_process *process = process_named(pid);
    if (process && process->info.page_size)
        return process;
    error_set(err, ERROR_NOT_FOUND, "process %d is gone", pid);
    return NULL;
}

static bool mapping_from(task_t task, uint64_t address, struct mapping *mapping)
{
    mach_vm_address_t start = address;
    mach_vm_size_t size = 0;
    natural_t depth = REGION_DEPTH;
    mach_msg_type_number_t count = VM_REGION_SUBMAP_SHORT_INFO_COUNT_64;
    if (mach_vm_region_recurse(task, &start, &size, &depth, (vm_region_recurse_info_t)&mapping->info, &count) !=
        KERN_SUCCESS)
        return false;
    mapping->start = start;
    mapping->end = start + size;
    return mapping->end > address;
}

struct fetch {
    task_t task;
    uint32_t page_size;
    uint64_t start, end;
};

static void fetch(void *state)
{
    const struct fetch *pages = state;
    void *bytes = xcalloc(1, pages->end - pages->start);
    task_read(pages->task, pages->page_size, pages->start, bytes, pages->end - pages->start);
    free(bytes);
}

/* The kernel pages a file in on the reader's thread, and a dead file server never lets that go. So the first read of
 * such a page is an errand. Returns how many of the bytes can be touched safely. */
static size_t fetch_pages(struct mach_process *process, uint64_t address, size_t len)
{
    static const struct errand errand = {fetch, NULL, sizeof(struct fetch)};
    uint32_t page_size = process->info.page_size;
    uint64_t end = address + min_u64(len, UINT64_MAX - page_size - min_u64(address, UINT64_MAX - page_size));
    if (process->fetched_pages.count > FETCHED_PAGES_MAX)
        map_free(&process->fetched_pages);

    struct mapping mapping = {0};
    for (uint64_t page = align_down(address, page_size); page < end; page += page_size) {
        if (page >= mapping.end && (!mapping_from(process->task.name, page, &mapping) || mapping.start > page))
            break;
        uint64_t object = (uint64_t)mapping.info.object_id << 32;
        if (!mapping.info.external_pager || map_get(&process->fetched_pages, object ^ page))
            continue;
        struct fetch pages = {process->task.name, page_size, page,
                              min_u64(min_u64(mapping.end, page + FETCH_SIZE_MAX), align_up(end, page_size))};
        if (!errand_run(&errand, object ^ mapping.start, &pages))
            return max_u64(page, address) - address;
        for (uint64_t fetched = page; fetched < pages.end; fetched += page_size)
            map_put(&process->fetched_pages, object ^ fetched, process);
    }
    return len;
}

size_t target_read(int pid, uint64_t address, void *out, size_t len)
{
    struct mach_process *process = surveyed_process(pid, NULL);
    if (!process)
        return 0;
    return task_read(process->task.name, process->info.page_size, address, out, fetch_pages(process, address, len));
}

bool is_stack_guard(const struct mach_process *process, uint64_t address)
{
    struct mapping mapping;
    return mapping_from(process->task.name, address, &mapping) && mapping.start <= address &&
           mapping.info.user_tag == VM_MEMORY_STACK && mapping.info.protection == VM_PROT_NONE;
}

static bool is_shared(const struct mapping *mapping)
{
    unsigned mode = mapping->info.share_mode;
    return mode == SHARE_MODE_SHARED || mode == SHARE_MODE_TRUE_SHARED || mode == SHARE_MODE_SHARED_ALIASED;
}

static kern_return_t write_bytes(task_t task, uint64_t address, const void *bytes, size_t len)
{
    return mach_vm_write(task, address, (vm_offset_t)bytes, (mach_msg_type_number_t)len);
}

/* Set while pages lack their protection, in case rspd crashes just then. */
static struct unprotected_pages {
    task_t task;
    uint64_t start, size;
    vm_prot_t protection;
} unprotected;

kern_return_t memory_finish_patch(void)
{
    struct unprotected_pages pages = unprotected;
    kern_return_t result =
        pages.task ? mach_vm_protect(pages.task, pages.start, pages.size, FALSE, pages.protection) : KERN_SUCCESS;
    unprotected.task = MACH_PORT_NULL;
    return result;
}

/* Write and execute together are refused, so the pages cannot run meanwhile. VM_PROT_COPY swaps in a private copy; it
 * is left out for pages that already are one, since each use stacks another object on them. */
static kern_return_t patch(task_t task, uint32_t page_size, const struct mapping *mapping, uint64_t address,
                           const void *bytes, size_t len)
{
    uint64_t start = align_down(address, page_size);
    uint64_t size = align_up(address + len, page_size) - start;
    vm_prot_t writable = VM_PROT_READ | VM_PROT_WRITE;

    unprotected = (struct unprotected_pages){task, start, size, mapping->info.protection};
    kern_return_t result = KERN_PROTECTION_FAILURE;
    if ((mapping->info.max_protection & VM_PROT_WRITE) && !is_shared(mapping))
        result = mach_vm_protect(task, start, size, FALSE, writable);
    if (result != KERN_SUCCESS)
        result = mach_vm_protect(task, start, size, FALSE, writable | VM_PROT_COPY);
    if (result == KERN_SUCCESS)
        result = write_bytes(task, address, bytes, len);
    kern_return_t restored = memory_finish_patch();
    return result != KERN_SUCCESS ? result : restored;
}

static kern_return_t write_within(task_t task, const struct process_info *info, bool is_held,
                                  const struct mapping *mapping, uint64_t address, const void *bytes, size_t len)
{
    bool is_code = mapping->info.protection & VM_PROT_EXECUTE;
    bool is_writable = mapping->info.protection & VM_PROT_WRITE;
    bool must_suspend = !is_held && !is_writable;
    kern_return_t result = must_suspend ? task_suspend(task) : KERN_SUCCESS;
    if (result != KERN_SUCCESS)
        return result;

    result = is_writable ? write_bytes(task, address, bytes, len)
                         : patch(task, info->page_size, mapping, address, bytes, len);
    if (result == KERN_SUCCESS && is_code && info->cpu != CPU_X86_64) {
        vm_machine_attribute_val_t flush = MATTR_VAL_CACHE_FLUSH;
        mach_vm_machine_attribute(task, address, len, MATTR_CACHE, &flush);
    }
    if (must_suspend)
        task_resume(task);
    return result;
}

/* Suspends the task for as long as a page cannot execute, unless `is_held`. */
static bool task_write(task_t task, const struct process_info *info, bool is_held, uint64_t address, const void *bytes,
                       size_t len, struct error *err)
{
    memory_finish_patch();
    for (size_t done = 0; done < len;) {
        uint64_t at = address + done;
        struct mapping mapping;
        if (at < address || !mapping_from(task, at, &mapping) || mapping.start > at ||
            mapping.info.max_protection == VM_PROT_NONE)
            return fail(err, ERROR_MEMORY, "cannot write at 0x%" PRIx64 ": nothing is mapped there", at);

        size_t piece = min_u64(len - done, mapping.end - at);
        kern_return_t result = write_within(task, info, is_held, &mapping, at, (const uint8_t *)bytes + done, piece);
        if (result != KERN_SUCCESS)
            return fail(err, ERROR_MEMORY, "cannot write at 0x%" PRIx64 ": %s%s", at, mach_error_string(result),
                        (mapping.info.protection & VM_PROT_EXECUTE)
                            ? "; the system does not let this code be changed, so use a hardware breakpoint"
                            : "");
        done += piece;
    }
    return true;
}

static size_t read_task_memory(void *context, uint64_t address, void *out, size_t len)
{
    const struct task_memory *memory = context;
    return task_read(memory->task, memory->info->page_size, address, out, len);
}

static bool write_task_memory(void *context, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    struct task_memory *memory = context;
    bool is_written = task_write(memory->task, memory->info, false, address, bytes, len, err);
    ++*(is_written ? &memory->writes : &memory->failures);
    return is_written;
}

void task_memory_open(struct task_memory *memory, task_t task, const struct process_info *info)
{
    *memory = (struct task_memory){{{read_task_memory, memory}, write_task_memory}, task, info, 0, 0};
}

bool target_write(int pid, uint64_t address, const void *bytes, size_t len, struct error *err)
{
    struct mach_process *process = surveyed_process(pid, err);
    if (!process)
        return false;
    if (fetch_pages(process, address, len) < len)
        return fail(err, ERROR_MEMORY, "cannot write at 0x%" PRIx64 ": the file that is mapped there does not answer",
                    address);
    struct journal *former = process->journal;
    process->journal = journal_hold(journal_of(pid));
    journal_release(former);
    handlers_reclaim(process); /* this may be a trap */
    return task_write(process->task.name, &process->info, process->task_is_held, address, bytes, len, err);
}

bool target_region(int pid, uint64_t address, struct region *region)
{
    struct mach_process *process = process_named(pid);
    struct mapping mapping;
    if (!process || !mapping_from(process->task.name, address, &mapping))
        return false;

    unsigned tag = mapping.info.user_tag;
    region->start = mapping.start;
    region->end = mapping.end;
    region->protection = (unsigned)mapping.info.protection & (PROTECT_READ | PROTECT_WRITE | PROTECT_EXECUTE);
    region->shared = is_shared(&mapping) && (mapping.info.max_protection & VM_PROT_WRITE);
    region->is_stack = tag == VM_MEMORY_STACK;
    region->is_heap = tag >= VM_MEMORY_MALLOC && tag <= TAG_MALLOC_LAST;
    region->file_offset = mapping.info.offset;

    /* Asked about anonymous memory, the kernel names the next file above it. */
    int len = mapping.info.external_pager
                  ? proc_regionfilename(pid, mapping.start, region->name, sizeof region->name - 1)
                  : 0;
    region->name[len > 0 ? len : 0] = '\0';
    return true;
}

static bool allocate(const struct mach_process *process, uint64_t size, vm_prot_t protection, uint64_t *address,
                     struct error *err)
{
    task_t task = process->task.name;
    mach_vm_address_t start = *address;
    kern_return_t result = mach_vm_allocate(task, &start, size, start ? VM_FLAGS_FIXED : VM_FLAGS_ANYWHERE);
    if (result != KERN_SUCCESS)
        return fail(err, ERROR_MEMORY, "cannot allocate %" PRIu64 " bytes: %s", size, mach_error_string(result));

    result = mach_vm_protect(task, start, size, FALSE, protection);
    if (result != KERN_SUCCESS && (protection & VM_PROT_EXECUTE)) /* our own writes do not need the permission */
        result = mach_vm_protect(task, start, size, FALSE, protection & ~VM_PROT_WRITE);
    if (result != KERN_SUCCESS) {
        mach_vm_deallocate(task, start, size);
        return fail(err, ERROR_DENIED, "cannot protect new memory as asked: %s", mach_error_string(result));
    }
    *address = start;
    return true;
}

bool target_allocate(int pid, UNUSED uint64_t tid, uint64_t size, unsigned protection, uint64_t *address,
                     struct error *err)
{
    struct mach_process *process = surveyed_process(pid, err);
    return process && allocate(process, size, (vm_prot_t)protection, address, err);
}

bool target_deallocate(int pid, UNUSED uint64_t tid, uint64_t address, uint64_t size, struct error *err)
{
    struct mach_process *process = surveyed_process(pid, err);
    if (!process)
        return false;
    kern_return_t result = mach_vm_deallocate(process->task.name, address, size);
    if (result != KERN_SUCCESS)
        return fail(err, ERROR_MEMORY, "cannot free the memory at 0x%" PRIx64 ": %s", address,
                    mach_error_string(result));
    return true;
}

bool target_scratch(int pid, uint64_t *address, size_t *size)
{
    struct mach_process *process = surveyed_process(pid, NULL);
    if (!process || process->refuses_general || process->guards_state)
        return false;
    if (!process->scratch &&
        !allocate(process, process->info.page_size, VM_PROT_READ | VM_PROT_EXECUTE, &process->scratch, NULL))
        return false;
    *address = process->scratch;
    *size = process->info.page_size;
    return true;
}

void scratch_release(struct mach_process *process)
{
    if (process->scratch)
        mach_vm_deallocate(process->task.name, process->scratch, process->info.page_size);
    process->scratch = 0;
}
