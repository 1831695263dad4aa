/* Arrays of records that are ordered by an address. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

/* For records whose first member is a uint64_t key. */
static inline int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* qsort, for an array that is NULL while it is empty. */
static inline void sort_array(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    if (count)
        qsort(items, count, size, compare);
}

/* A binary search: how many of the indices below `count` meet `condition`, which holds up to some point and not after.
 * `index` is the name by which the condition knows the one that is tried. */
#define COUNT_LEADING(index, count, condition)                                                                         \
    __extension__({                                                                                                    \
        size_t low_ = 0;                                                                                               \
        for (size_t high_ = (count); low_ < high_;) {                                                                  \
            size_t index = low_ + (high_ - low_) / 2;                                                                  \
            if (condition)                                                                                             \
                low_ = index + 1;                                                                                      \
            else                                                                                                       \
                high_ = index;                                                                                         \
        }                                                                                                              \
        low_;                                                                                                          \
    })
