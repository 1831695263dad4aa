// Throws on a Darwin that has no C++ runtime. The little one here follows frame pointers, skips cleanups and needs
// -O0, but it reads the tables that clang and the linker made. Each handler prints its own line number.
// Compiled as Objective-C++, it throws objects instead, as objc4 does.
#include <stddef.h>
#include <stdint.h>

extern "C" int printf(const char *format, ...), fflush(void *stream);
extern "C" [[noreturn]] void abort();
#define CAUGHT (printf("caught at line %d\n", __LINE__), fflush(nullptr))

struct Base {
};
struct Derived : Base {
};
struct Other {
};
struct Stray {
};

template <class T> void raise()
{
    throw T();
}

// clang-format off
template <class T> void inner()
{
    try {
        raise<T>();
    } catch (Other &) { CAUGHT;
    }
}

template <class T> void outer()
{
    try {
        inner<T>();
    } catch (Derived &) { CAUGHT;
    } catch (Base &) { CAUGHT;
    }
}
// clang-format on

#ifdef __OBJC__
// clang-format off
__attribute__((objc_root_class)) @interface Fault { Class isa; } @end
@interface Timeout : Fault @end
@interface LongTimeout : Timeout @end
@implementation Fault @end
@implementation Timeout @end
@implementation LongTimeout @end
__attribute__((objc_root_class)) @interface Stranger @end
@implementation Stranger @end
extern char fault __asm("_OBJC_CLASS_$_Fault"), long_timeout __asm("_OBJC_CLASS_$_LongTimeout"),
    stranger __asm("_OBJC_CLASS_$_Stranger");

void fail(void *of_class)
{
    @throw (id)&of_class; /* throw */
}

void attempt(void *of_class)
{
    @try {
        fail(of_class);
    } @catch (Timeout *timeout) { CAUGHT;
    }
}

void survive(void *of_class)
{
    @try {
        attempt(of_class);
    } @catch (Fault *fault) { CAUGHT;
    } @catch (id anything) { CAUGHT;
    }
}

void only_cxx()
{
    try {
        attempt(&fault);
    } catch (Base &) { CAUGHT;
    }
}
// clang-format on

int main()
{
    survive(&long_timeout);
    survive(&fault);
    survive(&stranger);
    only_cxx();
}
#else
int main()
{
    outer<Other>();
    outer<Derived>();
    outer<Base>();
    outer<Stray>();
}
#endif

struct TypeInfo {
    const void *const *vtable;
    const char *name;
    const TypeInfo *base;
};

extern "C" {
void *_ZTVN10__cxxabiv117__class_type_infoE[4] = {&_ZTVN10__cxxabiv117__class_type_infoE};
void *_ZTVN10__cxxabiv120__si_class_type_infoE[4] = {&_ZTVN10__cxxabiv120__si_class_type_infoE};
extern const TypeInfo OBJC_EHTYPE_id;
const void *objc_ehtype_vtable[4] = {nullptr, &OBJC_EHTYPE_id};
const TypeInfo OBJC_EHTYPE_id = {objc_ehtype_vtable + 2, "id"};
extern const uint8_t _mh_execute_header[];
extern const uint32_t unwind_info[] __asm("section$start$__TEXT$__unwind_info");
}

static uint64_t read_uleb(const uint8_t *&next)
{
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= uint64_t(*next & 0x7f) << shift;
        if (!(*next++ & 0x80))
            return value;
    }
}

static bool is_a(const TypeInfo *type, const TypeInfo *wanted)
{
    if (wanted->vtable == objc_ehtype_vtable + 2 && type->vtable == wanted->vtable) {
        auto of_class = reinterpret_cast<const void *const *>(type->base);
        while (of_class && of_class != static_cast<const void *>(wanted->base))
            of_class = static_cast<const void *const *>(of_class[1]);
        return of_class || wanted == &OBJC_EHTYPE_id;
    }
    return type == wanted || (type->vtable == _ZTVN10__cxxabiv120__si_class_type_infoE + 2 && is_a(type->base, wanted));
}

// The selector for a call at `offset` in a function, or 0. Every number in these small action tables is one byte.
static int select_handler(const uint8_t *next, uint64_t offset, const TypeInfo *thrown, uint64_t *pad)
{
    next += 2;
    uint64_t types_offset = read_uleb(next);
    const int32_t *types = reinterpret_cast<const int32_t *>(next++ + types_offset);
    uint64_t size = read_uleb(next);
    for (const uint8_t *actions = next + size; next < actions;) {
        uint64_t start = read_uleb(next), length = read_uleb(next);
        *pad = read_uleb(next);
        uint64_t first = read_uleb(next);
        if (offset - start >= length || !first)
            continue;
        for (const uint8_t *action = actions + first - 1;; action += 1 + int8_t(action[1] << 1) / 2) {
            const int32_t *entry = types - action[0];
            if (is_a(thrown, *reinterpret_cast<TypeInfo *const *>(reinterpret_cast<const char *>(entry) + *entry)))
                return action[0];
            if (!action[1])
                return 0;
        }
    }
    return 0;
}

[[noreturn]] static void land(const uint8_t *pad, void **callee_record, void *object, long selector)
{
#ifdef __aarch64__
    register void *x0 __asm("x0") = object;
    register long x1 __asm("x1") = selector;
    __asm volatile("ldr x29, [%0]\nadd sp, %0, #16\nbr %1" ::"r"(callee_record), "r"(pad), "r"(x0), "r"(x1));
#else
    __asm volatile("mov (%0), %%rbp; lea 16(%0), %%rsp; jmp *%1" ::"S"(callee_record), "c"(pad), "a"(object),
                   "d"(selector));
#endif
    __builtin_unreachable();
}

extern "C" {
void __cxa_throw(void *object, void *type, void (*)(void *))
{
    const uint32_t *index = unwind_info + unwind_info[5] / 4;
    const uint32_t *first = unwind_info + index[2] / 4, *end = unwind_info + index[3 * unwind_info[6] - 1] / 4;
    void **record = static_cast<void **>(__builtin_frame_address(0));
    for (int depth = 0; depth < 4; depth++, record = static_cast<void **>(record[0])) {
        uint64_t call = static_cast<uint8_t *>(record[1]) - 1 - _mh_execute_header, pad;
        for (const uint32_t *pair = first; pair < end; pair += 2)
            if (int selector =
                    select_handler(_mh_execute_header + pair[1], call - pair[0], static_cast<TypeInfo *>(type), &pad))
                land(_mh_execute_header + pair[0] + pad, record, object, selector);
    }
    abort();
}

void *__cxa_allocate_exception(size_t) noexcept
{
    static char object[16];
    return object;
}

void *__cxa_begin_catch(void *object) noexcept
{
    return object;
}

void __cxa_end_catch()
{
}

void _Unwind_Resume()
{
    abort();
}

void __gxx_personality_v0()
{
}

#ifdef __OBJC__
char _objc_empty_cache[16];

void objc_exception_throw(id object)
{
    static TypeInfo type = {objc_ehtype_vtable + 2};
    auto of_class = *reinterpret_cast<const char ****>(object);
    type.name = of_class[4][3];
    type.base = reinterpret_cast<TypeInfo *>(of_class);
    __cxa_throw(object, &type, nullptr);
}

void *objc_begin_catch(void *exception)
{
    return __cxa_begin_catch(exception);
}

void objc_end_catch()
{
}

void __objc_personality_v0()
{
}
#endif
}

namespace std
{
void terminate() noexcept
{
    abort();
}
} // namespace std
