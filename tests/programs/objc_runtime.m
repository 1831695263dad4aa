/* A stand-in for libobjc, with a root class. It lays classes out as objc4 does when they are first used. */
#include <stdint.h>
#include <stdlib.h>

#define REALIZED 0x80000000U
#define RELATIVE 0x80000000U

struct method_list {
    uint32_t flags, count;
    union {
        void *pointers[3];
        int32_t offsets[3];
    };
};

struct class_ro {
    uint32_t flags, sizes[3];
    const char *layout, *name;
    struct method_list *methods;
};

struct class_rw {
    uint32_t flags, witness;
    uintptr_t ro_or_extension;
    struct class_ro *extension;
};

struct class {
    struct class *isa, *superclass;
    void *cache[2];
    uintptr_t data;
};

__attribute__((objc_root_class))
@interface Root
@end
@implementation Root
@end

char _objc_empty_cache[16];
__attribute__((used, section("__TEXT,__objc_opt_ro"))) static const uint64_t options[6] = {15};

static struct class_ro *realize(struct class *class, int has_extension)
{
    struct class_ro *ro = (struct class_ro *)(class->data & INT64_MAX);
    if (ro->flags & REALIZED)
        return ((struct class_rw *)ro)->extension;
    struct class_rw *rw = malloc(sizeof *rw);
    *rw = (struct class_rw){REALIZED, 0, has_extension ? (uintptr_t)&rw->extension | 1 : (uintptr_t)ro, ro};
    class->data = (uintptr_t)rw | UINT64_C(1) << 63;
    return ro;
}

/* Takes every message for the receiver's first method. */
id objc_msgSend(id receiver, SEL selector, void *argument)
{
    struct class *class = *(struct class **)(void *)receiver;
    struct method_list *list = realize(class, 1)->methods;
    realize((struct class *)receiver, 0);
    void *code = list->flags & RELATIVE ? (char *)&list->offsets[2] + list->offsets[2] : list->pointers[2];
    return ((id(*)(id, SEL, void *))code)(receiver, selector, argument);
}
