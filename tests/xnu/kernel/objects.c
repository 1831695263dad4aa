/* As much of dyld, the Objective-C runtime and Foundation as a debugger needs to talk to the launcher. Whatever would
 * raise an exception, leak or crash on a device ends the run here. */
#include "objects.h"

#include <dlfcn.h>

#define FOUNDATION "/System/Library/Frameworks/Foundation.framework/Foundation"

enum {
    LIBRARIES_MAX = 16
};

static const char *loaded[LIBRARIES_MAX];
static _Thread_local struct object *pool;
static unsigned owned_count;

static bool is_withheld(const char *name)
{
    const char *missing = getenv("XNU_MISSING");
    return missing && !strcmp(missing, name);
}

static struct object *create(const char *class_name, const char *text)
{
    struct object *object = allocate(sizeof *object);
    *object = (struct object){class_name, .is_initialised = true, .text = text ? copy_text(text) : NULL};
    return object;
}

struct object *object_owned(const char *class_name, const char *text)
{
    struct object *object = create(class_name, text);
    object->is_owned = true;
    owned_count++;
    return object;
}

struct object *object_pooled(const char *class_name, const char *text)
{
    if (!pool)
        panic("an instance of %s was made on a thread with no autorelease pool", class_name);
    struct object *object = create(class_name, text);
    object->next_in_pool = pool->next_in_pool;
    return pool->next_in_pool = object;
}

struct object *object_of(word value, const char *class_name)
{
    struct object *object = (struct object *)value;
    if (!object || object->is_released || (class_name && (object->is_class || strcmp(object->class_name, class_name))))
        panic("%s was given in place of %s",
              !object               ? "nil"
              : object->is_released ? "a released object"
                                    : object->class_name,
              class_name ? class_name : "an object");
    return object;
}

void object_append(struct object *collection, struct object *item)
{
    collection->items = reallocate(collection->items, (collection->count + 1) * sizeof(struct object *));
    collection->items[collection->count++] = item;
}

struct object *dictionary_get(const struct object *dictionary, const char *key)
{
    for (size_t i = 0; i < dictionary->count; i += 2)
        if (!strcmp(dictionary->items[i]->text, key))
            return dictionary->items[i + 1];
    return NULL;
}

word narrow_result(uint64_t value, unsigned bits)
{
    return (value & ((UINT64_C(1) << bits) - 1)) | UINT64_C(0x5a5a5a5a) << bits;
}

static word release(struct object *self, const word *arguments)
{
    (void)arguments;
    if (!self->is_owned)
        panic("an instance of %s was released by one who does not own it", self->class_name);
    self->is_released = true;
    owned_count--;
    launcher_on_release(self);
    return 0;
}

static word alloc(struct object *self, const word *arguments)
{
    (void)arguments;
    struct object *object = object_owned(self->class_name, NULL);
    object->is_initialised = false;
    return (word)object;
}

static word init(struct object *self, const word *arguments)
{
    (void)arguments;
    self->is_initialised = true;
    if (!strcmp(self->class_name, "NSAutoreleasePool")) {
        object_append(self, pool);
        pool = self;
    }
    return (word)self;
}

static word drain(struct object *self, const word *arguments)
{
    if (self != pool)
        panic("an autorelease pool was drained out of turn");
    for (struct object *object = self->next_in_pool; object; object = object->next_in_pool)
        object->is_released = true;
    pool = self->items[0];
    return release(self, arguments);
}

struct object *pool_open(void)
{
    MODEL_LOCK();
    return (struct object *)init(object_owned("NSAutoreleasePool", NULL), NULL);
}

void pool_drain(struct object *innermost)
{
    MODEL_LOCK();
    drain(innermost, NULL);
}

static bool is_utf8(const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        int more = *at < 0x80 ? 0 : *at < 0xc2 || *at > 0xf4 ? -1 : 1 + (*at >= 0xe0) + (*at >= 0xf0);
        for (at++; more > 0 && (*at & 0xc0) == 0x80; more--)
            at++;
        if (more)
            return false;
    }
    return true;
}

static word make_string(struct object *self, const word *arguments)
{
    const char *text = (const char *)arguments[0];
    if (!text)
        panic("+[NSString stringWithUTF8String:] was given null");
    return is_utf8(text) ? (word)object_pooled(self->class_name, text) : 0;
}

static word give_text(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)self->text;
}

static word make_empty(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)object_pooled(self->class_name, NULL);
}

static word make_number(struct object *self, const word *arguments)
{
    struct object *number = object_pooled(self->class_name, NULL);
    number->number = (int64_t)arguments[0];
    return (word)number;
}

static word make_url(struct object *self, const word *arguments)
{
    return (word)object_pooled(self->class_name, object_of(arguments[0], "NSString")->text);
}

static word add_object(struct object *self, const word *arguments)
{
    object_append(self, object_of(arguments[0], NULL));
    return 0;
}

static word set_object(struct object *self, const word *arguments)
{
    object_append(self, object_of(arguments[1], "NSString"));
    return add_object(self, arguments);
}

static word get_object(struct object *self, const word *arguments)
{
    return (word)dictionary_get(self, object_of(arguments[0], "NSString")->text);
}

static word give_number(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)self->number;
}

static word give_string(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)object_pooled("NSString", self->text);
}

/* An error's items are its domain and its user information. */
static word give_domain(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)self->items[0];
}

static word give_user_info(struct object *self, const word *arguments)
{
    (void)arguments;
    return (word)self->items[1];
}

static const struct method *find_method(const char *class_name, char kind, const char *selector);

static word class_responds(struct object *self, const word *arguments)
{
    return narrow_result(find_method(self->class_name, '+', (const char *)arguments[0]) != NULL, 8);
}

static word instances_respond(struct object *self, const word *arguments)
{
    return narrow_result(find_method(self->class_name, '-', (const char *)arguments[0]) != NULL, 8);
}

static const struct method foundation_methods[] = {
    {"NSObject", "+alloc", alloc},
    {"NSObject", "-init", init},
    {"NSObject", "-release", release},
    {"NSObject", "+respondsToSelector:", class_responds},
    {"NSObject", "+instancesRespondToSelector:", instances_respond},
    {"NSAutoreleasePool", "-drain", drain},
    {"NSString", "+stringWithUTF8String:", make_string},
    {"NSString", "-UTF8String", give_text},
    {"NSNumber", "+numberWithBool:", make_number},
    {"NSNumber", "+numberWithUnsignedInteger:", make_number},
    {"NSURL", "+fileURLWithPath:isDirectory:", make_url},
    {"NSUUID", "-UUIDString", give_string},
    {"NSMutableArray", "+arrayWithCapacity:", make_empty},
    {"NSMutableArray", "-addObject:", add_object},
    {"NSMutableDictionary", "+dictionary", make_empty},
    {"NSMutableDictionary", "-setObject:forKey:", set_object},
    {"NSMutableDictionary", "-objectForKey:", get_object},
    {"NSError", "-code", give_number},
    {"NSError", "-localizedDescription", give_string},
    {"NSError", "-domain", give_domain},
    {"NSError", "-userInfo", give_user_info},
    {0},
};

static const struct method *find_method(const char *class_name, char kind, const char *selector)
{
    const struct method *const tables[] = {foundation_methods, launcher_methods};
    for (size_t i = 0; i < COUNT(tables) && !is_withheld(selector); i++)
        for (const struct method *method = tables[i]; method->selector; method++)
            if ((!strcmp(method->class_name, class_name) || !strcmp(method->class_name, "NSObject")) &&
                method->selector[0] == kind && !strcmp(method->selector + 1, selector))
                return method;
    return NULL;
}

static word objc_msgSend(word receiver, const char *selector, word first, word second, word third, word fourth)
{
    MODEL_LOCK();
    if (!receiver)
        return 0;
    struct object *self = object_of(receiver, NULL);
    char kind = self->is_class ? '+' : '-';
    const struct method *method = find_method(self->class_name, kind, selector);
    TRACE("%c[%s %s]", kind, self->class_name, selector);
    if (!method || (!self->is_initialised && method->run != init))
        panic("%c[%s %s]: %s", kind, self->class_name, selector, method ? "sent before init" : "unrecognized selector");
    return method->run(self, (word[]){first, second, third, fourth});
}

static const char *sel_registerName(const char *name)
{
    return name;
}

static void CFRelease(word object)
{
    MODEL_LOCK();
    release(object_of(object, NULL), NULL);
}

static long CFArrayGetCount(word array)
{
    return (long)object_of(array, "NSArray")->count;
}

static struct object *CFArrayGetValueAtIndex(word array, long index)
{
    if (index < 0 || index >= CFArrayGetCount(array))
        panic("CFArrayGetValueAtIndex: index %ld is out of bounds", index);
    return ((struct object *)array)->items[index];
}

static struct object *objc_getClass(const char *name);

#define CLASS(name) {FOUNDATION, "OBJC_CLASS_$_" name, "", NULL}

static const struct export foundation_exports[] = {
    {FOUNDATION, "objc_getClass", objc_getClass, NULL},
    {FOUNDATION, "objc_msgSend", objc_msgSend, NULL},
    {FOUNDATION, "sel_registerName", sel_registerName, NULL},
    {FOUNDATION, "CFRelease", CFRelease, NULL},
    {FOUNDATION, "CFArrayGetCount", CFArrayGetCount, NULL},
    {FOUNDATION, "CFArrayGetValueAtIndex", CFArrayGetValueAtIndex, NULL},
    {FOUNDATION, "NSUnderlyingErrorKey", NULL, "NSUnderlyingError"},
    CLASS("NSAutoreleasePool"),
    CLASS("NSString"),
    CLASS("NSNumber"),
    CLASS("NSURL"),
    CLASS("NSMutableArray"),
    CLASS("NSMutableDictionary"),
    {0},
};

/* The export with this name, or with none any export of this library. */
static const struct export *find_export(const char *library, const char *name)
{
    const struct export *const tables[] = {foundation_exports, launcher_exports};
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct export *export = tables[i]; export->name; export ++)
            if (!strcmp(export->library, library) && (!name || !strcmp(export->name, name)))
                return export;
    return NULL;
}

static const struct export *find_loaded(const char *name)
{
    const struct export *export = NULL;
    for (size_t i = 0; loaded[i] && !export; i++)
        export = find_export(loaded[i], name);
    return export;
}

static struct object *objc_getClass(const char *name)
{
    MODEL_LOCK();
    char symbol[128];
    snprintf(symbol, sizeof symbol, "OBJC_CLASS_$_%s", name);
    const struct export *export = is_withheld(name) ? NULL : find_loaded(symbol);
    struct object *class = export ? create(export->name + strlen("OBJC_CLASS_$_"), NULL) : NULL;
    if (class)
        class->is_class = true;
    return class;
}

void *dlopen(const char *path, int mode)
{
    MODEL_LOCK();
    (void)mode;
    const struct export *export = find_export(path, NULL);
    size_t i = 0;
    while (export && loaded[i] && loaded[i] != export->library)
        i++;
    return export ? (void *)(loaded[i] = export->library) : NULL;
}

void *framework_symbol(const char *name)
{
    MODEL_LOCK();
    const struct export *export = is_withheld(name) ? NULL : find_loaded(name);
    if (!export || !export->constant)
        return export ? (void *)export->address : NULL;
    struct object **variable = allocate(sizeof(struct object *));
    *variable = create("NSString", export->constant);
    return variable;
}

void objects_report_leaks(void)
{
    if (owned_count)
        fault("%u objects of the frameworks were not released", owned_count);
}
