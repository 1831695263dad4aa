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

/* How many of the rising uint64_t keys, which lie `stride` bytes apart, are at most `key`. */
static inline size_t count_up_to(const void *first_key, size_t count, size_t stride, uint64_t key)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (*(const uint64_t *)(const void *)((const char *)first_key + middle * stride) <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
