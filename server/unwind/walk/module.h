/* The images in one address space. Each is opened when an address first falls into it. */
#pragma once

#include "base/vec.h"
#include "unwind/tables/table.h"

struct module {
    char *path;
    uint64_t header; /* where it is loaded */
    uint64_t serial; /* for the list's owner: tells it from a module that was loaded there before */
    uint64_t digest; /* likewise: of the header's bytes */
    bool is_opened;
    struct image *image; /* NULL if it cannot be opened */
    char *root;          /* for debug_file_find, or NULL not to look for one */
    bool has_sought_debug;
    struct image *debug; /* see module_debug_file */
    uint64_t slide;
    struct unwind_table *table;
    struct code_cache *code;
};

struct modules {
    VEC(struct module *) list; /* by rising header */
    /* Sets the module's `image`, and perhaps `root`. */
    void (*open)(void *context, struct module *module);
    void *context;
};

struct module *module_new(const char *path, uint64_t header);
void module_free(struct module *module);

/* Gives back its memory and descriptors until it is next needed. No plan may have come from it. */
void module_close(struct module *module);

/* Takes the module over. */
void modules_add(struct modules *modules, struct module *module);
void modules_clear(struct modules *modules);

/* Whether the module has an image. */
bool modules_open(struct modules *modules, struct module *module);

/* The opened module that has a segment at this address, or NULL. */
struct module *modules_find(struct modules *modules, uint64_t address);

/* An opened module's separate debug file, or NULL. It is sought on the first call. */
struct image *module_debug_file(struct module *module);

/* The symbol that covers a run-time address, or NULL. Its own address is a link-time one. */
const struct image_symbol *module_symbol_at(struct module *module, uint64_t address);

/* The run-time address of a module's symbol, or 0. Bit 0 is set for a Thumb function. `size` may be NULL. */
uint64_t modules_symbol_in(struct modules *modules, struct module *module, const char *name, uint64_t *size);
