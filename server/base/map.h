/* A hash table from 64-bit keys to non-null pointers. A zeroed one is empty. It does not own the values. */
#pragma once

#include "base/util.h"

struct map_entry {
    uint64_t key;
    void *value;
};

struct map {
    struct map_entry *entries;
    size_t count, capacity;
};

void *map_get(const struct map *map, uint64_t key);
void map_put(struct map *map, uint64_t key, void *value);

/* Returns the value that was there, or null. */
void *map_remove(struct map *map, uint64_t key);

/* Returns each value in turn and then null, starting from *position = 0. The map must not change meanwhile. */
void *map_next(const struct map *map, size_t *position);

void map_free(struct map *map);
