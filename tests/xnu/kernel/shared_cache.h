/* The shared cache at full size, which XNU_CACHE asks for. */
#ifndef XNU_SHARED_CACHE_H
#define XNU_SHARED_CACHE_H

#include "macho.h"

#pragma GCC visibility push(hidden)

enum {
    FULL_CACHE_SIZE = 1 << 30
};

static inline const char *shared_cache_setting(void)
{
    return getenv("XNU_CACHE");
}

/* Takes over a reference to `macho`. */
typedef void cached_image_taker(void *context, struct macho *macho, const char *path, uint64_t slide);

/* Maps dyld, libSystem and the libraries of XNU_CACHE into the map's range for the cache, without fixups, and hands
 * over each in that order. Returns the cache's header, for the caller to add its identity. */
uint8_t *shared_cache_build(struct vm_map *map, const struct machine *machine, cached_image_taker *take, void *context);

#pragma GCC visibility pop
#endif
