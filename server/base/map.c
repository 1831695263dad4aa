#include "base/map.h"

#include <stdlib.h>

static size_t home_of(const struct map *map, uint64_t key)
{
    key = (key ^ (key >> 32)) * 0x9e3779b97f4a7c15U;
    return (size_t)(key >> 32) & (map->capacity - 1);
}

/* The entry that holds `key`, or the free one where it belongs. */
static size_t probe(const struct map *map, uint64_t key)
{
    size_t at = home_of(map, key);
    while (map->entries[at].value && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return at;
}

void *map_get(const struct map *map, uint64_t key)
{
    return map->count ? map->entries[probe(map, key)].value : NULL;
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? old.capacity * 2 : 16;
    map->entries = xcalloc(map->capacity, sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].value)
            map->entries[probe(map, old.entries[i].key)] = old.entries[i];
    }
    free(old.entries);
}

void map_put(struct map *map, uint64_t key, void *value)
{
    if (map->count * 2 >= map->capacity)
        grow(map);
    struct map_entry *entry = &map->entries[probe(map, key)];
    map->count += !entry->value;
    *entry = (struct map_entry){key, value};
}

void *map_remove(struct map *map, uint64_t key)
{
    if (!map->count)
        return NULL;
    size_t mask = map->capacity - 1;
    size_t hole = probe(map, key);
    void *removed = map->entries[hole].value;
    if (!removed)
        return NULL;
    /* Pull back each later entry whose probe passes through the hole, so that no tombstones are needed. */
    for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        if (((at - home_of(map, map->entries[at].key)) & mask) >= ((at - hole) & mask)) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole].value = NULL;
    map->count--;
    return removed;
}

void *map_next(const struct map *map, size_t *position)
{
    while (*position < map->capacity) {
        void *value = map->entries[(*position)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void map_free(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}
