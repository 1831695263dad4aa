#include "report/rtti.h"

/* The name in OBJC_EHTYPE_id, which `@catch (id)` refers to. objc4 makes it the type of its own type_infos too. */
#define OBJC_ANY "id"

enum {
    VISITS_MAX = 4096,
    DEPTH_MAX = 64,
    BASE_IS_VIRTUAL = 1,
    BASE_IS_PUBLIC = 2,
    QUALIFIER_CONST = 1,
    QUALIFIERS = 7, /* const, volatile, restrict */
    FUNCTION_IS_NOEXCEPT = 0x40,
};

enum type_kind {
    TYPE_OTHER,
    TYPE_OBJC,
    TYPE_ONE_BASE,
    TYPE_MANY_BASES,
    TYPE_POINTER,
    TYPE_MEMBER_POINTER,
    TYPE_FUNCTION,
};

static unsigned word_size(const struct unwinder *unwinder)
{
    return unwind_abi(unwinder->cpu)->word;
}

static uint64_t read_number(const struct unwinder *unwinder, uint64_t address, unsigned size)
{
    uint64_t value;
    return memory_read_le(&unwinder->memory, address, size, &value) ? value : 0;
}

/* Word `index` of an object. The mask also takes off the bit with which Apple marks a name as not unique. */
static uint64_t read_pointer(const struct unwinder *unwinder, uint64_t object, int index)
{
    unsigned word = word_size(unwinder);
    return read_number(unwinder, object + (uint64_t)(int64_t)index * word, word) & unwinder->address_mask & INT64_MAX;
}

/* A name that does not fit is compared and shown as far as it goes. */
bool rtti_name(struct unwinder *unwinder, uint64_t type, char name[RTTI_NAME_MAX])
{
    memory_read_string(&unwinder->memory, read_pointer(unwinder, type, 1), name, RTTI_NAME_MAX);
    return name[0];
}

static bool is_named(struct unwinder *unwinder, uint64_t type, const char *wanted)
{
    char name[RTTI_NAME_MAX];
    return rtti_name(unwinder, type, name) && !strcmp(name, wanted);
}

/* Each library may have its own copy of a type's information. gcc marks types that are local to a file with `*`. */
static bool is_same_type(struct unwinder *unwinder, uint64_t a, uint64_t b)
{
    char name[RTTI_NAME_MAX];
    if (a == b)
        return true;
    if (!rtti_name(unwinder, a, name) || name[0] == '*' || (unwinder->os == OS_DARWIN && strstr(name, "_GLOBAL__N")))
        return false;
    return is_named(unwinder, b, name);
}

/* A type_info is itself of a class that tells its layout. A runtime built without RTTI still names its vtables. */
static enum type_kind kind_of(struct unwinder *unwinder, uint64_t type)
{
    static const char *const classes[] = {[TYPE_ONE_BASE] = "__si_class_type_info",
                                          [TYPE_MANY_BASES] = "__vmi_class_type_info",
                                          [TYPE_POINTER] = "__pointer_type_info",
                                          [TYPE_MEMBER_POINTER] = "__pointer_to_member_type_info",
                                          [TYPE_FUNCTION] = "__function_type_info"};
    char name[RTTI_NAME_MAX];
    uint64_t vtable = read_pointer(unwinder, type, 0);
    if (!rtti_name(unwinder, read_pointer(unwinder, vtable, -1), name)) {
        struct module *module = modules_find(unwinder->modules, vtable - 1);
        const struct image_symbol *symbol = module ? module_symbol_at(module, vtable - 1) : NULL;
        copy_text(name, sizeof name, symbol ? symbol->name : "");
    }
    if (!strcmp(name, OBJC_ANY))
        return TYPE_OBJC;
    for (unsigned kind = TYPE_ONE_BASE; kind < COUNT(classes); kind++)
        if (strstr(name, classes[kind]))
            return kind;
    return TYPE_OTHER;
}

/* A base class subobject is told by the virtual base that it lies in, if any, and its offset from there. */
struct subobject {
    uint64_t type, virtual_base;
    int64_t offset;
    bool is_public;
};

struct base_search {
    struct unwinder *unwinder;
    uint64_t wanted;
    unsigned visits;
    bool is_ambiguous;
    struct subobject found;
};

static void note_base(struct base_search *search, struct subobject base)
{
    struct subobject *found = &search->found;
    if (!found->type)
        *found = base;
    else if (found->offset == base.offset && is_same_type(search->unwinder, found->virtual_base, base.virtual_base))
        found->is_public |= base.is_public;
    else
        search->is_ambiguous = true;
}

static void search_bases(struct base_search *search, struct subobject object, unsigned depth)
{
    struct unwinder *unwinder = search->unwinder;
    unsigned word = word_size(unwinder);
    if (++search->visits > VISITS_MAX || depth > DEPTH_MAX || !object.type)
        return;
    if (is_same_type(unwinder, object.type, search->wanted)) {
        note_base(search, object);
        return;
    }
    enum type_kind kind = kind_of(unwinder, object.type);
    if (kind == TYPE_ONE_BASE) {
        object.type = read_pointer(unwinder, object.type, 2);
        search_bases(search, object, depth + 1);
    }
    uint64_t count = kind == TYPE_MANY_BASES ? read_number(unwinder, object.type + 2 * word + 4, 4) : 0;
    for (uint64_t i = 0; i < count && search->visits < VISITS_MAX; i++) {
        uint64_t record = object.type + 2 * word + 8 + i * 2 * word;
        int64_t flags = sign_extend(read_number(unwinder, record + word, word), 8 * word);
        struct subobject base = {read_pointer(unwinder, record, 0), object.virtual_base, object.offset + (flags >> 8),
                                 object.is_public && (flags & BASE_IS_PUBLIC)};
        if (flags & BASE_IS_VIRTUAL) {
            base.virtual_base = base.type;
            base.offset = 0;
        }
        search_bases(search, base, depth + 1);
    }
}

static bool is_public_base(struct unwinder *unwinder, uint64_t base, uint64_t derived)
{
    struct base_search search = {.unwinder = unwinder, .wanted = base};
    search_bases(&search, (struct subobject){.type = derived, .is_public = true}, 0);
    return search.found.is_public && !search.is_ambiguous;
}

/* A pointer may gain qualifiers at any level, if every level above is const. Only the first level may also convert
 * to a base class or to void. */
static bool pointer_converts(struct unwinder *unwinder, uint64_t handler, uint64_t thrown)
{
    unsigned word = word_size(unwinder);
    for (unsigned level = 0; level < DEPTH_MAX; level++) {
        enum type_kind kind = kind_of(unwinder, handler);
        if ((kind != TYPE_POINTER && kind != TYPE_MEMBER_POINTER) || kind != kind_of(unwinder, thrown))
            return false;
        if (kind == TYPE_MEMBER_POINTER &&
            !is_same_type(unwinder, read_pointer(unwinder, handler, 4), read_pointer(unwinder, thrown, 4)))
            return false;
        uint64_t allowed = read_number(unwinder, handler + 2 * word, 4),
                 had = read_number(unwinder, thrown + 2 * word, 4);
        if ((had & ~allowed & QUALIFIERS) || (allowed & ~had & FUNCTION_IS_NOEXCEPT))
            return false;
        handler = read_pointer(unwinder, handler, 3);
        thrown = read_pointer(unwinder, thrown, 3);
        if (is_same_type(unwinder, handler, thrown))
            return true;
        if (level == 0 && kind == TYPE_POINTER &&
            (is_named(unwinder, handler, "v") ? kind_of(unwinder, thrown) != TYPE_FUNCTION
                                              : is_public_base(unwinder, handler, thrown)))
            return true;
        if (!(allowed & QUALIFIER_CONST))
            return false;
    }
    return false;
}

/* _objc_exception_do_catch. A type_info's third word is its class, and a class's second is its superclass. */
static bool objc_catches(struct unwinder *unwinder, uint64_t handler, uint64_t thrown)
{
    uint64_t wanted = read_pointer(unwinder, handler, 2), class = read_pointer(unwinder, thrown, 2);
    for (unsigned depth = 0; class && depth < DEPTH_MAX; depth++, class = read_pointer(unwinder, class, 1))
        if (class == wanted)
            return true;
    return is_named(unwinder, handler, OBJC_ANY);
}

bool rtti_is_objc(struct unwinder *unwinder, uint64_t type)
{
    return kind_of(unwinder, type) == TYPE_OBJC;
}

bool rtti_catches(struct unwinder *unwinder, uint64_t handler, uint64_t thrown)
{
    enum type_kind kind = kind_of(unwinder, handler);
    if (kind == TYPE_OBJC)
        return rtti_is_objc(unwinder, thrown) && objc_catches(unwinder, handler, thrown);
    if (kind != TYPE_POINTER && kind != TYPE_MEMBER_POINTER)
        return is_public_base(unwinder, handler, thrown);
    return is_named(unwinder, thrown, "Dn") || pointer_converts(unwinder, handler, thrown); /* Dn is nullptr_t */
}

/* The __cxa_exception header ends with the _Unwind_Exception, and the thrown object follows. A dependent exception,
 * which rethrow_exception makes, has in libstdc++ a pointer to that object where the type would be. */
uint64_t rtti_of_exception(struct unwinder *unwinder, uint64_t exception)
{
    char class[8];
    bool is_ehabi = unwinder->cpu == CPU_ARMV7;
    if (!memory_read(&unwinder->memory, exception, class, sizeof class))
        return 0;
    bool is_text = !memcmp(class, "GNUCC++", 7), is_gnu = is_text || !memcmp(class + 1, "++CCUNG", 7);
    if (!is_gnu && memcmp(class + 1, "++CGNLC", 7) != 0 && memcmp(class, "CLNGC++", 7) != 0)
        return 0;
    int type_index = is_ehabi ? -8 : -10;
    uint64_t type = read_pointer(unwinder, exception, type_index);
    bool is_dependent = is_gnu && class[is_text ? 7 : 0] == 1;
    return is_dependent ? read_pointer(unwinder, type - (is_ehabi ? 88 : 32), type_index) : type;
}
