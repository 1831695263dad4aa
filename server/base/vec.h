/* Growable arrays. A zeroed one is empty. Growth moves the items, so do not keep pointers to them across a push. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define VEC(type)                                                                                                      \
    struct {                                                                                                           \
        type *items;                                                                                                   \
        size_t count, capacity;                                                                                        \
    }

static inline void *vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return items;
    *capacity = max_u64(max_u64(needed, 4), *capacity * 2);
    return xrealloc(items, *capacity, item_size);
}

#define VEC_RESERVE(vec, needed)                                                                                       \
    ((vec)->items = vec_grow((vec)->items, &(vec)->capacity, (needed), sizeof(__typeof__(*(vec)->items))))

/* Variadic so that the value can be a compound literal. */
#define VEC_PUSH(vec, ...)                                                                                             \
    do {                                                                                                               \
        VEC_RESERVE(vec, (vec)->count + 1);                                                                            \
        (vec)->items[(vec)->count] = (__VA_ARGS__);                                                                    \
        (vec)->count++;                                                                                                \
    } while (0)

/* Keeps the order of the other items. */
#define VEC_REMOVE(vec, index)                                                                                         \
    do {                                                                                                               \
        size_t removed_ = (index);                                                                                     \
        (vec)->count--;                                                                                                \
        memmove(&(vec)->items[removed_], &(vec)->items[removed_ + 1],                                                  \
                ((vec)->count - removed_) * sizeof(__typeof__(*(vec)->items)));                                        \
    } while (0)

#define VEC_INSERT(vec, index, ...)                                                                                    \
    do {                                                                                                               \
        size_t inserted_ = (index);                                                                                    \
        VEC_RESERVE(vec, (vec)->count + 1);                                                                            \
        memmove(&(vec)->items[inserted_ + 1], &(vec)->items[inserted_],                                                \
                ((vec)->count++ - inserted_) * sizeof(__typeof__(*(vec)->items)));                                     \
        (vec)->items[inserted_] = (__VA_ARGS__);                                                                       \
    } while (0)

/* The array holds it. The search starts at the end. */
#define VEC_REMOVE_ITEM(vec, item)                                                                                     \
    do {                                                                                                               \
        size_t found_ = (vec)->count - 1;                                                                              \
        while ((vec)->items[found_] != (item))                                                                         \
            found_--;                                                                                                  \
        VEC_REMOVE(vec, found_);                                                                                       \
    } while (0)

#define VEC_FREE(vec) (free((vec)->items), (vec)->items = NULL, (vec)->count = (vec)->capacity = 0)

/* Declares `item`, a pointer to each item in turn. The array must not change size meanwhile. */
#define VEC_EACH(item, vec)                                                                                            \
    for (__typeof__((vec)->items + 0) item = (vec)->items; item && item < (vec)->items + (vec)->count; item++)
