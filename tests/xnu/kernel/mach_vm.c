/* Calls on a task's memory, after osfmk/vm/vm_user.c and vm_map.c. */
#include "proc.h"

#include <mach/mach_vm.h>

struct mapping {
    struct mapping *next;
    void *bytes;
    size_t size;
    const char *what;
};

static struct mapping *mappings;

void *debugger_map(size_t size, const char *what)
{
    struct mapping *mapping = allocate(sizeof *mapping);
    *mapping = (struct mapping){mappings, allocate(size), size, what};
    mappings = mapping;
    return mapping->bytes;
}

void debugger_maps_report_leaks(void)
{
    for (const struct mapping *mapping = mappings; mapping; mapping = mapping->next)
        fault("leaked %s of %zu bytes", mapping->what, mapping->size);
}

/* XNU would unmap whatever else is there. */
static kern_return_t debugger_unmap(uint64_t address, uint64_t size)
{
    struct mapping **link = &mappings;
    if (!size)
        return KERN_SUCCESS;
    while (*link && (uintptr_t)(*link)->bytes != address)
        link = &(*link)->next;
    struct mapping *mapping = *link;
    if (!mapping || size < mapping->size || size > ROUND_UP(mapping->size, 4096)) {
        fault("deallocated %" PRIu64 " bytes of its own that are not one whole mapping from the kernel", size);
        return KERN_SUCCESS;
    }
    *link = mapping->next;
    free(mapping->bytes);
    free(mapping);
    return KERN_SUCCESS;
}

/* The target's pages that a range touches. */
static kern_return_t pages_of(const struct task *task, uint64_t address, uint64_t size, struct range *pages)
{
    *pages = (struct range){ROUND_DOWN(address, task->map.page), ROUND_UP(address + size, task->map.page)};
    return address + size < address || pages->end < address ? KERN_INVALID_ARGUMENT : KERN_SUCCESS;
}

kern_return_t mach_vm_deallocate(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size)
{
    MACH_CALL();
    if (name == mach_task_self())
        return debugger_unmap(address, size);
    struct task *task;
    struct range pages;
    TRY(task_named(name, true, &task));
    TRY(pages_of(task, address, size, &pages));
    if (size)
        vm_remove(&task->map, pages.start, pages.end - pages.start);
    return KERN_SUCCESS;
}

kern_return_t vm_deallocate(vm_map_t name, vm_address_t address, vm_size_t size)
{
    return mach_vm_deallocate(name, address, size);
}

kern_return_t mach_vm_allocate(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t size, int flags)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    if (!size) {
        *address = 0;
        return KERN_SUCCESS;
    }
    if (size > task->map.limit)
        return KERN_NO_SPACE;
    uint64_t start = ROUND_DOWN(*address, task->map.page);
    size = ROUND_UP(size, task->map.page);
    if (flags & VM_FLAGS_ANYWHERE) /* The address is where the search begins. */
        start = vm_find_space(&task->map, start, size);
    if (start < task->map.lowest_free || !vm_enter(&task->map, start, size, PROT_RW, (unsigned)flags >> 24))
        return KERN_NO_SPACE;
    *address = start;
    return KERN_SUCCESS;
}

kern_return_t protect_checked(struct task *task, uint64_t address, uint64_t size, vm_prot_t protection,
                              bool set_maximum)
{
    struct range pages;
    TRY(pages_of(task, address, size, &pages));
    if (protection & ~(VM_PROT_ALL | VM_PROT_COPY))
        return KERN_INVALID_ARGUMENT;
    if (task->machine != &machine_x86_64 && protection & VM_PROT_EXECUTE && protection & (VM_PROT_WRITE | VM_PROT_COPY))
        return KERN_PROTECTION_FAILURE;
    return size ? vm_protect(&task->map, pages.start, pages.end - pages.start, protection, set_maximum) : KERN_SUCCESS;
}

kern_return_t mach_vm_protect(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size, boolean_t set_maximum,
                              vm_prot_t protection)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    return protect_checked(task, address, size, protection, set_maximum);
}

/* vm_map_copyin_internal: all or nothing. */
kern_return_t mach_vm_read_overwrite(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                     mach_vm_address_t data, mach_vm_size_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    TRY(vm_check(&task->map, address, size, VM_PROT_READ));
    const struct region *region = vm_find(&task->map, address);
    if (settings.hung_file && region && region->object->path && !strcmp(region->object->path, settings.hung_file))
        call_hang();
    copyin(&task->map, address, (void *)(uintptr_t)data, size);
    *count = size;
    return KERN_SUCCESS;
}

kern_return_t mach_vm_read(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size, vm_offset_t *data,
                           mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    if (size > UINT32_MAX)
        return KERN_INVALID_ARGUMENT;
    TRY(vm_check(&task->map, address, size, VM_PROT_READ));
    void *bytes = size ? debugger_map(size, "the result of mach_vm_read") : NULL;
    copyin(&task->map, address, bytes, size);
    *data = (vm_offset_t)bytes;
    *count = (mach_msg_type_number_t)size;
    return KERN_SUCCESS;
}

/* vm_map_copy_overwrite. A changed page of signed code is fatal to run unless cs_allow_invalid came first. */
kern_return_t mach_vm_write(vm_map_t name, mach_vm_address_t address, vm_offset_t data, mach_msg_type_number_t count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    kern_return_t refusal = vm_check(&task->map, address, count, VM_PROT_WRITE);
    if (refusal) /* A small copy goes through copyout, which has one error: vm_map_copyout_kernel_buffer. */
        return count <= 2 * task->map.page ? KERN_INVALID_ADDRESS : refusal;
    if (!count)
        return KERN_SUCCESS;
    if (!task->machine->coherent_caches)
        vm_keep_cached_code(&task->map, address, count);
    const struct region *region = vm_find(&task->map, address);
    if (!task->proc->may_change_code && region->object->path && region->maximum & VM_PROT_EXECUTE)
        TRY(pages_of(task, address, count, &task->invalid_page));
    copyout(&task->map, address, (const void *)data, count);
    return KERN_SUCCESS;
}

/* vm_map_machine_attribute */
kern_return_t mach_vm_machine_attribute(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                        vm_machine_attribute_t attribute, vm_machine_attribute_val_t *value)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, true, &task));
    if (attribute != MATTR_CACHE)
        return KERN_INVALID_ADDRESS;
    if (task->machine->coherent_caches || vm_check(&task->map, address, size, VM_PROT_NONE) != KERN_SUCCESS)
        return KERN_FAILURE;
    struct range pages;
    TRY(pages_of(task, address, size, &pages));
    if (*value != MATTR_VAL_DCACHE_FLUSH) /* whole pages are synchronised */
        vm_flush_code(&task->map, pages.start, pages.end - pages.start);
    return KERN_SUCCESS;
}

/* The region at or above an address. Unless `nested`, the shared cache is one submap, with a protection of its own. */
static kern_return_t find_region(const struct vm_map *map, uint64_t address, bool nested, struct region *found,
                                 bool *in_cache)
{
    const struct range *cache = &map->shared_cache;
    const struct region *region =
        vm_next(map, !nested && address >= cache->start && address < cache->end ? cache->start : address);
    if (!region)
        return KERN_INVALID_ADDRESS;
    *found = *region;
    *in_cache = region->start >= cache->start && region->start < cache->end;
    if (*in_cache && !nested)
        *found = (struct region){cache->start, cache->end, 0, NULL, VM_PROT_READ, VM_PROT_READ, VM_MEMORY_SHARED_PMAP};
    return KERN_SUCCESS;
}

/* vm_map_region_recurse_64 */
kern_return_t mach_vm_region_recurse(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t *size, natural_t *depth,
                                     vm_region_recurse_info_t info, mach_msg_type_number_t *count)
{
    MACH_CALL();
    struct task *task;
    struct region region;
    bool in_cache;
    TRY(task_named(name, false, &task));
    if (*count < VM_REGION_SUBMAP_SHORT_INFO_COUNT_64)
        return KERN_INVALID_ARGUMENT;
    TRY(find_region(&task->map, *address, *depth, &region, &in_cache));
    *address = region.start;
    *size = region.end - region.start;
    *depth = in_cache && *depth;

    bool from_file = region.object && region.object->path;
#define REGION_FIELDS                                                                                                  \
    .protection = region.protection, .max_protection = region.maximum, .inheritance = 1, .offset = region.offset,      \
    .object_id = region.object ? region.object->id : 0, .user_tag = region.tag, .ref_count = 1,                        \
    .external_pager = from_file, .share_mode = from_file ? SM_COW : SM_PRIVATE, .is_submap = !region.object
    if (*count < VM_REGION_SUBMAP_INFO_V0_COUNT_64)
        return give_info(&(vm_region_submap_short_info_data_64_t){REGION_FIELDS}, 0,
                         VM_REGION_SUBMAP_SHORT_INFO_COUNT_64, info, count);
    return give_info(&(vm_region_submap_info_data_64_t){REGION_FIELDS}, 0, VM_REGION_SUBMAP_INFO_COUNT_64, info, count);
}

/* vm_map_region, which does not enter submaps. */
kern_return_t mach_vm_region(vm_map_t name, mach_vm_address_t *address, mach_vm_size_t *size, vm_region_flavor_t flavor,
                             vm_region_info_t info, mach_msg_type_number_t *count, mach_port_t *object)
{
    MACH_CALL();
    struct task *task;
    struct region region;
    bool in_cache;
    TRY(task_named(name, false, &task));
    if (flavor != VM_REGION_BASIC_INFO_64)
        return KERN_INVALID_ARGUMENT;
    TRY(find_region(&task->map, *address, false, &region, &in_cache));
    *address = region.start;
    *size = region.end - region.start;
    *object = MACH_PORT_NULL;
    vm_region_basic_info_data_64_t basic = {.protection = region.protection,
                                            .max_protection = region.maximum,
                                            .inheritance = 1,
                                            .reserved = in_cache,
                                            .offset = region.offset};
    return give_info(&basic, VM_REGION_BASIC_INFO_COUNT_64, VM_REGION_BASIC_INFO_COUNT_64, info, count);
}

/* The model does not see stores. A page counts as written if it holds anything and is not a file's code. */
static int disposition_of(const struct vm_map *map, uint64_t address)
{
    const struct region *region = vm_find(map, address);
    if (!region || !region->object)
        return 0;
    if (region->object->path && (region->protection & VM_PROT_EXECUTE))
        return VM_PAGE_QUERY_PAGE_PRESENT | VM_PAGE_QUERY_PAGE_EXTERNAL;
    const uint8_t *bytes = region->object->bytes + region->offset + (address - region->start);
    return bytes[0] || memcmp(bytes, bytes + 1, map->page - 1) != 0
               ? VM_PAGE_QUERY_PAGE_PRESENT | VM_PAGE_QUERY_PAGE_DIRTY
               : 0;
}

kern_return_t mach_vm_page_range_query(vm_map_t name, mach_vm_address_t address, mach_vm_size_t size,
                                       mach_vm_address_t dispositions, mach_vm_size_t *count)
{
    MACH_CALL();
    struct task *task;
    TRY(task_named(name, false, &task));
    uint64_t page = task->map.page, start = address & ~(page - 1), pages = (address + size - start + page - 1) / page;
    *count = pages < *count ? pages : *count;
    for (uint64_t i = 0; i < *count; i++)
        ((int *)(uintptr_t)dispositions)[i] = disposition_of(&task->map, start + i * page);
    return KERN_SUCCESS;
}
