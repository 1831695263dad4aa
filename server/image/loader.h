/* The images that a process has loaded, as its dynamic loader lists them. All of it is read from untrusted memory. */
#pragma once

#include "arch/arch.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "base/vec.h"

#define LOADED_IMAGES_MAX 16384

struct loaded_image {
    char *path;                               /* owned; empty if unknown */
    uint64_t address;                         /* dyld: the Mach-O header. ld.so: the load bias, l_addr */
    uint64_t link_map, dynamic, namespace_id; /* ld.so: the entry itself, l_ld, and its r_debug */
};

struct loaded_images {
    VEC(struct loaded_image) list; /* the program comes first */
    uint64_t notifier;             /* the function that the loader calls after each change, or 0; bit 0 means Thumb */
};

void loaded_images_free(struct loaded_images *images);

/* What dyld's reader needs of a process. */
struct dyld_process {
    const struct arch *arch;
    struct memory memory;
    uint64_t infos_address; /* of dyld_all_image_infos, fresh from the kernel */
    uint64_t address_mask;
    const char *program_path;
    /* The readable mapping at or above `address`; false past the last. */
    bool (*next_region)(const void *context, uint64_t address, uint64_t *start, uint64_t *end);
    const void *context;
};

/* Lists dyld too, and works at the launch stop, before dyld has made a list. Fails with ERROR_BUSY while dyld is
 * editing it. */
bool dyld_list_images(const struct dyld_process *process, struct loaded_images *images, struct error *err);

/* The list is empty for a static program, and until ld.so has run. */
bool svr4_list_images(const struct arch *arch, const struct memory *memory, struct cursor auxv,
                      struct loaded_images *images, struct error *err);

/* What a debugger reads to find that list: the program's dynamic section and the loader's r_debug. 0 if unknown. */
struct svr4_places {
    uint64_t dynamic, r_debug;
};

struct svr4_places svr4_find_places(const struct arch *arch, const struct memory *memory, struct cursor auxv);

/* The value of an entry of the auxiliary vector, or 0. */
uint64_t auxv_value(const struct arch *arch, struct cursor auxv, uint64_t type);
