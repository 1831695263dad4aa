/* The heap, numbers and sorting. */
#include "internal.h"

enum {
    SMALLEST = 5,
    LARGEST = 16,
    ARENA = 1 << 20,
    TAG_LARGE = 3,
    TAG_TINY = 7
};

/* Small blocks come in powers of two and return to a list for their size. Large ones are mappings. */
struct block {
    _Alignas(16) size_t size;
    struct block *next_free;
};

pthread_mutex_t heap_lock;
static struct block *free_lists[LARGEST + 1];
static char *arena, *arena_end;

static void *map(size_t size, int tag)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, VM_TAG(tag), 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static struct block *take_small(unsigned order)
{
    struct block *block = free_lists[order];
    if (block) {
        free_lists[order] = block->next_free;
        return block;
    }
    if (arena_end - arena < 1 << order) {
        arena = map(ARENA, TAG_TINY);
        arena_end = arena ? arena + ARENA : NULL;
    }
    block = (struct block *)arena;
    if (arena)
        arena += 1 << order;
    return block;
}

void *malloc(size_t size)
{
    struct block *block;
    unsigned order = SMALLEST;
    if (__builtin_add_overflow(size, sizeof *block, &size))
        return NULL;
    if (size > 1 << LARGEST) {
        block = map(size, TAG_LARGE);
    } else {
        while (1u << order < size)
            order++;
        size = 1u << order;
        pthread_mutex_lock(&heap_lock);
        block = take_small(order);
        pthread_mutex_unlock(&heap_lock);
    }
    if (!block)
        return NULL;
    block->size = size;
    return block + 1;
}

void free(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    if (block->size > 1 << LARGEST) {
        munmap(block, block->size);
        return;
    }
    pthread_mutex_lock(&heap_lock);
    struct block **list = &free_lists[__builtin_ctzl(block->size)];
    block->next_free = *list;
    *list = block;
    pthread_mutex_unlock(&heap_lock);
}

void *calloc(size_t count, size_t size)
{
    void *memory = __builtin_mul_overflow(count, size, &size) ? NULL : malloc(size);
    return memory && size <= 1 << LARGEST ? memset(memory, 0, size) : memory;
}

void *realloc(void *memory, size_t size)
{
    size_t room = memory ? ((struct block *)memory - 1)->size - sizeof(struct block) : 0;
    if (memory && size <= room)
        return memory;
    void *larger = malloc(size);
    if (larger && memory) {
        memcpy(larger, memory, room);
        free(memory);
    }
    return larger;
}

static int digit_value(char character)
{
    int letter = character | 0x20;
    return character >= '0' && character <= '9' ? character - '0'
           : letter >= 'a' && letter <= 'z'     ? letter - 'a' + 10
                                                : 99;
}

unsigned long long strtoull(const char *text, char **end, int base)
{
    unsigned long long value = 0;
    while (*text == ' ' || (*text >= '\t' && *text <= '\r'))
        text++;
    bool negative = *text == '-';
    text += *text == '-' || *text == '+';
    if ((!base || base == 16) && text[0] == '0' && (text[1] | 0x20) == 'x') {
        base = 16;
        text += 2;
    } else if (!base) {
        base = *text == '0' ? 8 : 10;
    }
    for (; digit_value(*text) < base; text++)
        value = value * (unsigned)base + (unsigned)digit_value(*text);
    if (end)
        *end = (char *)text;
    return negative ? -value : value;
}

long long strtoll(const char *text, char **end, int base)
{
    return (long long)strtoull(text, end, base);
}

unsigned long strtoul(const char *text, char **end, int base)
{
    return (unsigned long)strtoull(text, end, base);
}

long strtol(const char *text, char **end, int base)
{
    return (long)strtoull(text, end, base);
}

long atol(const char *text)
{
    return strtol(text, NULL, 10);
}

int atoi(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

int abs(int value)
{
    return value < 0 ? -value : value;
}

static uint64_t random_state = 1;

void srand(unsigned seed)
{
    random_state = seed;
}

int rand(void)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (int)(random_state >> 33);
}

static void swap(char *first, char *second, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        char byte = first[i];
        first[i] = second[i];
        second[i] = byte;
    }
}

/* Shell's sort. */
void qsort(void *base, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    char *items = base;
    for (size_t gap = count / 2; gap; gap /= 2)
        for (size_t i = gap; i < count; i++)
            for (size_t j = i; j >= gap && compare(items + (j - gap) * size, items + j * size) > 0; j -= gap)
                swap(items + (j - gap) * size, items + j * size, size);
}
