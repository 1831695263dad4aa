/* Address spaces, after osfmk/vm/vm_map.c. */
#include "vm.h"

#include <sys/mman.h>

static uint8_t *host_pages(uint64_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static struct vm_object *object_create(uint64_t size)
{
    uint8_t *bytes = host_pages(size);
    if (!bytes)
        return NULL;
    struct vm_object *object = allocate(sizeof *object);
    static uint32_t last_id;
    *object = (struct vm_object){.bytes = bytes, .size = size, .id = ++last_id};
    return object;
}

static void object_release(struct vm_object *object)
{
    if (--object->references)
        return;
    munmap(object->bytes, object->size);
    free(object->cached);
    free(object->path);
    free(object);
}

static size_t index_from(const struct vm_map *map, uint64_t address)
{
    size_t low = 0, high = map->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (map->regions[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct region *vm_next(const struct vm_map *map, uint64_t address)
{
    size_t index = index_from(map, address);
    return index < map->count ? &map->regions[index] : NULL;
}

struct region *vm_find(const struct vm_map *map, uint64_t address)
{
    struct region *region = vm_next(map, address);
    return region && region->start <= address ? region : NULL;
}

static struct region *insert(struct vm_map *map, size_t index, struct region region)
{
    map->regions = reallocate(map->regions, (map->count + 1) * sizeof region);
    memmove(&map->regions[index + 1], &map->regions[index], (map->count++ - index) * sizeof region);
    region.object->references++;
    map->regions[index] = region;
    return &map->regions[index];
}

static void erase(struct vm_map *map, size_t index)
{
    object_release(map->regions[index].object);
    memmove(&map->regions[index], &map->regions[index + 1], (--map->count - index) * sizeof *map->regions);
}

/* vm_map_clip_start */
static void clip(struct vm_map *map, uint64_t address)
{
    struct region *region = vm_find(map, address);
    if (!region || region->start == address)
        return;
    struct region upper = *region;
    upper.offset += address - upper.start;
    upper.start = region->end = address;
    insert(map, (size_t)(region - map->regions) + 1, upper);
}

/* vm_map_simplify_range */
static void simplify(struct vm_map *map, uint64_t start, uint64_t end)
{
    for (size_t i = MAX(index_from(map, start), 1); i < map->count && map->regions[i].start <= end;) {
        struct region *lower = &map->regions[i - 1], *upper = &map->regions[i];
        if (lower->end == upper->start && lower->object == upper->object && lower->protection == upper->protection &&
            lower->maximum == upper->maximum) {
            lower->end = upper->end;
            erase(map, i);
        } else {
            i++;
        }
    }
}

static void note_new_code(struct vm_map *map, uint64_t start, uint64_t end)
{
    map->new_code = reallocate(map->new_code, (map->new_code_count + 1) * sizeof *map->new_code);
    map->new_code[map->new_code_count++] = (struct range){start, end};
}

uint64_t vm_find_space(const struct vm_map *map, uint64_t from, uint64_t size)
{
    uint64_t start = MAX(from, map->lowest_free);
    if (size > map->limit || start > map->limit)
        return 0;
    for (size_t i = index_from(map, start); i < map->count && map->regions[i].start < start + size; i++)
        start = map->regions[i].end;
    if (start < map->shared_cache.end && start + size > map->shared_cache.start)
        return vm_find_space(map, map->shared_cache.end, size);
    return start + size <= map->limit ? start : 0;
}

struct region *vm_enter(struct vm_map *map, uint64_t start, uint64_t size, vm_prot_t protection, unsigned tag)
{
    const struct region *next = vm_next(map, start);
    if (!size || start >= map->limit || size > map->limit - start || (next && next->start < start + size))
        return NULL;
    struct vm_object *object = object_create(size);
    if (!object)
        return NULL;
    return insert(map, index_from(map, start),
                  (struct region){start, start + size, 0, object, protection, VM_PROT_ALL, tag});
}

uint64_t vm_allocate_anywhere(struct vm_map *map, uint64_t size, unsigned tag)
{
    size = ROUND_UP(size, map->page);
    uint64_t start = vm_find_space(map, 0, size);
    return start && vm_enter(map, start, size, PROT_RW, tag) ? start : 0;
}

void vm_remove(struct vm_map *map, uint64_t start, uint64_t size)
{
    clip(map, start);
    clip(map, start + size);
    size_t index = index_from(map, start);
    while (index < map->count && map->regions[index].start < start + size) {
        if (map->regions[index].object->executed)
            note_new_code(map, map->regions[index].start, map->regions[index].end);
        erase(map, index);
    }
    map->changed = true;
}

kern_return_t vm_check(const struct vm_map *map, uint64_t address, uint64_t size, vm_prot_t needed)
{
    if (address + size < address)
        return KERN_INVALID_ADDRESS;
    for (uint64_t at = address; at < address + size;) {
        const struct region *region = vm_find(map, at);
        if (!region)
            return KERN_INVALID_ADDRESS;
        if ((region->protection & needed) != needed)
            return KERN_PROTECTION_FAILURE;
        at = region->end;
    }
    return KERN_SUCCESS;
}

/* vm_map_protect. VM_PROT_COPY swaps in a private copy whose maximum allows writing. */
kern_return_t vm_protect(struct vm_map *map, uint64_t start, uint64_t size, vm_prot_t protection, bool set_maximum)
{
    uint64_t end = start + size;
    vm_prot_t granted = protection & VM_PROT_COPY ? VM_PROT_WRITE : 0;
    protection &= VM_PROT_ALL;
    if (vm_check(map, start, size, VM_PROT_NONE) != KERN_SUCCESS)
        return KERN_INVALID_ADDRESS;
    for (size_t i = index_from(map, start); i < map->count && map->regions[i].start < end; i++)
        if (protection & ~(map->regions[i].maximum | granted))
            return KERN_PROTECTION_FAILURE;

    clip(map, start);
    clip(map, end);
    for (size_t i = index_from(map, start); i < map->count && map->regions[i].start < end; i++) {
        struct region *region = &map->regions[i];
        region->maximum = set_maximum ? protection : region->maximum | granted;
        region->protection = set_maximum ? region->protection & protection : protection;
    }
    simplify(map, start, end);
    map->changed = true;
    return KERN_SUCCESS;
}

/* Leaves untouched pages untouched: most of a stack is. */
static void copy_used_pages(uint8_t *to, const uint8_t *from, uint64_t size)
{
    static const uint8_t zeros[4096];
    for (uint64_t at = 0; at < size; at += sizeof zeros)
        if (memcmp(from + at, zeros, sizeof zeros))
            memcpy(to + at, from + at, sizeof zeros);
}

/* vm_map_fork. The child gets the parent's code as it stands, breakpoints included. */
void vm_fork(struct vm_map *child, const struct vm_map *parent)
{
    *child = (struct vm_map){.page = parent->page,
                             .lowest_free = parent->lowest_free,
                             .limit = parent->limit,
                             .shared_cache = parent->shared_cache};
    for (size_t i = 0; i < parent->count; i++) {
        struct region region = parent->regions[i];
        const struct vm_object *original = region.object;
        if (!original->shared) {
            region.object = object_create(region.end - region.start);
            if (!region.object)
                panic("out of memory");
            if (region.maximum)
                copy_used_pages(region.object->bytes, original->bytes + region.offset, region.object->size);
            region.object->path = original->path ? copy_text(original->path) : NULL;
            region.offset = 0;
        }
        insert(child, child->count, region);
    }
}

void vm_destroy(struct vm_map *map)
{
    while (map->count)
        erase(map, map->count - 1);
    free(map->regions);
    free(map->new_code);
    *map = (struct vm_map){0};
}

/* The part of a mapped range that lies in its first region. */
struct piece {
    struct vm_object *object;
    uint64_t offset, size;
};

static struct piece first_piece(const struct vm_map *map, uint64_t address, uint64_t size)
{
    const struct region *region = vm_find(map, address);
    return (struct piece){region->object, region->offset + address - region->start, MIN(size, region->end - address)};
}

bool copyin(const struct vm_map *map, uint64_t address, void *to, uint64_t size)
{
    if (vm_check(map, address, size, VM_PROT_READ) != KERN_SUCCESS)
        return false;
    for (uint64_t done = 0; done < size;) {
        struct piece piece = first_piece(map, address + done, size - done);
        memcpy((uint8_t *)to + done, piece.object->bytes + piece.offset, piece.size);
        done += piece.size;
    }
    return true;
}

bool vm_store(struct vm_map *map, uint64_t address, const void *from, uint64_t size)
{
    if (vm_check(map, address, size, VM_PROT_NONE) != KERN_SUCCESS)
        return false;
    for (uint64_t done = 0; done < size;) {
        struct piece piece = first_piece(map, address + done, size - done);
        memcpy(piece.object->bytes + piece.offset, (const uint8_t *)from + done, piece.size);
        if (piece.object->executed && !piece.object->cached)
            note_new_code(map, address + done, address + done + piece.size);
        done += piece.size;
    }
    return true;
}

bool copyout(struct vm_map *map, uint64_t address, const void *from, uint64_t size)
{
    return vm_check(map, address, size, VM_PROT_WRITE) == KERN_SUCCESS && vm_store(map, address, from, size);
}

bool copyin_text(const struct vm_map *map, uint64_t address, char *to, size_t size)
{
    for (size_t i = 0; i < size && copyin(map, address + i, &to[i], 1); i++)
        if (!to[i])
            return true;
    return false;
}

void vm_keep_cached_code(struct vm_map *map, uint64_t address, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        struct piece piece = first_piece(map, address + done, size - done);
        struct vm_object *object = piece.object;
        if (object->executed && object->path && !object->cached) {
            object->cached = memcpy(allocate(object->size), object->bytes, object->size);
            map->changed = true;
        }
        done += piece.size;
    }
}

void vm_flush_code(struct vm_map *map, uint64_t address, uint64_t size)
{
    for (uint64_t done = 0; done < size;) {
        struct piece piece = first_piece(map, address + done, size - done);
        if (piece.object->cached)
            memcpy(piece.object->cached + piece.offset, piece.object->bytes + piece.offset, piece.size);
        if (piece.object->executed)
            note_new_code(map, address + done, address + done + piece.size);
        done += piece.size;
    }
}

uint8_t *vm_cpu_view(const struct region *region)
{
    const struct vm_object *object = region->object;
    return (object->cached && region->protection == PROT_RX ? object->cached : object->bytes) + region->offset;
}
