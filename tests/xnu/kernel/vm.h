/* A task's address space. Functions that take a range expect whole pages unless they copy bytes. */
#ifndef XNU_VM_H
#define XNU_VM_H

#include "base.h"

#pragma GCC visibility push(hidden)

#define PROT_RW (VM_PROT_READ | VM_PROT_WRITE)
#define PROT_RX (VM_PROT_READ | VM_PROT_EXECUTE)

/* Memory that one or more regions show. */
struct vm_object {
    uint8_t *bytes;
    uint8_t *cached; /* what the instruction cache holds, once that can differ from `bytes` */
    uint64_t size;
    unsigned references;
    uint32_t id;
    bool shared, executed;
    char *path; /* of the signed file that it was loaded from */
};

struct region {
    uint64_t start, end, offset;
    struct vm_object *object;
    vm_prot_t protection, maximum;
    unsigned tag;
};

struct range {
    uint64_t start, end;
};

struct vm_map {
    struct region *regions; /* sorted */
    size_t count;
    uint64_t page, lowest_free, limit;
    struct range shared_cache;
    bool changed;           /* in layout, since the CPU last looked */
    struct range *new_code; /* what the CPU must translate afresh */
    size_t new_code_count;
};

/* The region that holds `address` or, for vm_next, else the first above it. Valid until the map changes. */
struct region *vm_find(const struct vm_map *map, uint64_t address);
struct region *vm_next(const struct vm_map *map, uint64_t address);

/* The first free range at or above `from`, or 0. */
uint64_t vm_find_space(const struct vm_map *map, uint64_t from, uint64_t size);
/* Maps zeroed pages. NULL if the range is not free. */
struct region *vm_enter(struct vm_map *map, uint64_t start, uint64_t size, vm_prot_t protection, unsigned tag);
/* Maps zeroed, writable pages anywhere. 0 if there is no room. */
uint64_t vm_allocate_anywhere(struct vm_map *map, uint64_t size, unsigned tag);
void vm_remove(struct vm_map *map, uint64_t start, uint64_t size);
kern_return_t vm_protect(struct vm_map *map, uint64_t start, uint64_t size, vm_prot_t protection, bool set_maximum);
void vm_fork(struct vm_map *child, const struct vm_map *parent);
void vm_destroy(struct vm_map *map);

/* Whether all of a range is mapped with at least `needed`. */
kern_return_t vm_check(const struct vm_map *map, uint64_t address, uint64_t size, vm_prot_t needed);
/* All or nothing, honouring protections. */
bool copyin(const struct vm_map *map, uint64_t address, void *to, uint64_t size);
bool copyout(struct vm_map *map, uint64_t address, const void *from, uint64_t size);
bool copyin_text(const struct vm_map *map, uint64_t address, char *to, size_t size);
/* Ignores protections, as a loader does. */
bool vm_store(struct vm_map *map, uint64_t address, const void *from, uint64_t size);

/* Call before writing code from outside: the CPU then runs the old bytes until vm_flush_code. */
void vm_keep_cached_code(struct vm_map *map, uint64_t address, uint64_t size);
void vm_flush_code(struct vm_map *map, uint64_t address, uint64_t size);
/* The bytes that the CPU sees at the start of a region. */
uint8_t *vm_cpu_view(const struct region *region);

#pragma GCC visibility pop
#endif
