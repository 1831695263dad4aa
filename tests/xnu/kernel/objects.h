/* The objects of the stand-in for iOS's closed frameworks. */
#ifndef XNU_OBJECTS_H
#define XNU_OBJECTS_H

#include "proc.h"

#pragma GCC visibility push(hidden)

typedef uintptr_t word;

/* One that is released stays allocated, so that a later use shows. */
struct object {
    const char *class_name;
    bool is_class, is_owned, is_released, is_initialised;
    struct object *next_in_pool;
    char *text;
    int64_t number;
    struct object **items; /* a dictionary's keys and values take turns */
    size_t count;
};

/* The selector starts with + or -. Arguments that it does not have are garbage. */
struct method {
    const char *class_name, *selector;
    word (*run)(struct object *self, const word *arguments);
};

/* A constant is exported as a variable that points to a string, and a key's value is not its name. */
struct export
{
    const char *library, *name;
    const void *address;
    const char *constant;
};

/* objects.c */
struct object *object_owned(const char *class_name, const char *text);
struct object *object_pooled(const char *class_name, const char *text);
/* Ends the run unless it is a living instance of that class. */
struct object *object_of(word value, const char *class_name);
struct object *pool_open(void);
void pool_drain(struct object *innermost);
void objects_report_leaks(void);
void object_append(struct object *collection, struct object *item);
struct object *dictionary_get(const struct object *dictionary, const char *key);
/* The parts above the low `bits` of a result are not the caller's to read. */
word narrow_result(uint64_t value, unsigned bits);

/* launcher.c. Both end with a zeroed row. */
extern const struct method launcher_methods[];
extern const struct export launcher_exports[];
void launcher_on_release(const struct object *object);

#pragma GCC visibility pop
#endif
