/* A hook on each way to throw finds the handler. The thread is then followed to that function's landing pad, which
 * runs destructors and picks a clause, and on through __cxa_begin_catch, so that it stops in the clause itself. */
#include "rsp/monitor/catch.h"

#include <stdio.h>

#include "base/text.h"
#include "control/breakpoints.h"
#include "control/control.h"
#include "report/demangle.h"
#include "report/handler.h"
#include "report/rtti.h"

enum role {
    ROLE_THROW,   /* gets the type as its second argument */
    ROLE_RETHROW, /* these two get an _Unwind_Exception */
    ROLE_RAISE,
    ROLE_BEGIN_CATCH,
    ROLE_COUNT,
};

static const char *const role_symbols[ROLE_COUNT] = {"__cxa_throw", "_Unwind_Resume_or_Rethrow",
                                                     "_Unwind_RaiseException", "__cxa_begin_catch"};

/* One of those functions. A process may hold several copies of the runtime. */
struct runtime_function {
    enum role role;
    uint64_t address, module_serial;
};

enum stage {
    STAGE_UNWINDING, /* `address` is the landing pad */
    STAGE_LANDED,    /* the next __cxa_begin_catch from that frame is awaited */
    STAGE_ENTERING,  /* `address` is in the clause, just after that returns */
};

/* An exception on its way to a handler. A destructor may throw and catch another meanwhile. */
struct flight {
    uint64_t tid, address;
    enum stage stage;
    struct image_range frame;
    char type[128];
};

struct catcher {
    struct process *process;
    bool stops_at_throws;
    uint64_t searched_serial; /* modules up to this one have been searched */
    uint64_t notifier;
    uint64_t terminating_tid; /* std::terminate's handler rethrows, to print the exception */
    VEC(struct runtime_function) functions;
    VEC(struct flight) flights;
    VEC(uint64_t) hooked;
};

static bool on_hit(void *context, struct thread *thread, struct stop *stop);

static void release(void *data)
{
    struct catcher *catcher = data;
    VEC_FREE(&catcher->functions);
    VEC_FREE(&catcher->flights);
    VEC_FREE(&catcher->hooked);
}

static void PRINTF_LIKE(2, 3) tell_user(struct catcher *catcher, const char *format, ...)
{
    const struct control_listener *listener = &catcher->process->control->listener;
    struct buf line = {0}, safe = {0};
    va_list values;
    va_start(values, format);
    buf_vprintf(&line, format, values);
    va_end(values);
    text_put_terminal(&safe, buf_text(&line));
    buf_put_text(&safe, "\n");
    if (listener->print)
        listener->print(listener->context, buf_text(&safe), safe.len);
    buf_free(&line);
    buf_free(&safe);
}

static bool is_wanted(struct catcher *catcher, uint64_t address)
{
    bool has_landed = false;
    VEC_EACH (flight, &catcher->flights) {
        has_landed |= flight->stage == STAGE_LANDED;
        if (flight->stage != STAGE_LANDED && flight->address == address)
            return true;
    }
    VEC_EACH (function, &catcher->functions)
        if (function->address == address && (function->role != ROLE_BEGIN_CATCH || has_landed))
            return true;
    return address == catcher->notifier;
}

static void hook_if_wanted(struct catcher *catcher, uint64_t address)
{
    struct error err;
    VEC_EACH (hooked, &catcher->hooked)
        if (*hooked == address)
            return;
    if (!address || !is_wanted(catcher, address))
        return;
    if (hook_add(catcher->process, address, (struct hook){on_hit, catcher}, &err))
        VEC_PUSH(&catcher->hooked, address);
    else
        tell_user(catcher, "rspd: catch may miss an exception: %s", err.text);
}

/* Makes the hooks match the state. */
static void update_hooks(struct catcher *catcher)
{
    for (size_t i = catcher->hooked.count; i-- > 0;) {
        if (!is_wanted(catcher, catcher->hooked.items[i])) {
            hook_remove(catcher->process, catcher->hooked.items[i], (struct hook){on_hit, catcher});
            VEC_REMOVE(&catcher->hooked, i);
        }
    }
    hook_if_wanted(catcher, catcher->notifier);
    VEC_EACH (function, &catcher->functions)
        hook_if_wanted(catcher, function->address);
    VEC_EACH (flight, &catcher->flights)
        hook_if_wanted(catcher, flight->address);
}

/* Reading the symbols of Darwin's hundreds of system libraries would take seconds. */
static bool may_hold_runtime(const struct module *module)
{
    const char *name = path_basename(module->path);
    return target_host()->os != OS_DARWIN || strstr(name, "c++") || strstr(name, "unwind") ||
           strstr(name, "libSystem") ||
           (!starts_with(module->path, "/usr/lib/") && !starts_with(module->path, "/System/"));
}

static void search_module(struct catcher *catcher, struct modules *modules, struct module *module)
{
    bool is_needed = module->is_opened;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        struct runtime_function function = {role, modules_symbol_in(modules, module, role_symbols[role], NULL),
                                            module->serial};
        if (function.address)
            VEC_PUSH(&catcher->functions, function);
        is_needed |= function.address != 0;
    }
    /* Until ld.so has run, only its symbol tells where it will announce libraries. */
    if (!catcher->notifier)
        catcher->notifier = modules_symbol_in(modules, module, "_dl_debug_state", NULL);
    if (!is_needed)
        module_close(module);
}

static bool is_loaded(struct modules *modules, uint64_t serial)
{
    VEC_EACH (module, &modules->list)
        if ((*module)->serial == serial)
            return true;
    return false;
}

static void find_runtime(struct catcher *catcher)
{
    struct modules *modules = program_modules(&catcher->process->program);
    struct loaded_images images = {0};
    struct error err;
    if (program_ask_loader(&catcher->process->program, &images, &err) && images.notifier)
        catcher->notifier = images.notifier;
    loaded_images_free(&images);
    for (size_t i = catcher->functions.count; i-- > 0;)
        if (!is_loaded(modules, catcher->functions.items[i].module_serial))
            VEC_REMOVE(&catcher->functions, i);
    update_hooks(catcher); /* before another library's function takes the same address */
    VEC_EACH (module, &modules->list)
        if ((*module)->serial > catcher->searched_serial && may_hold_runtime(*module))
            search_module(catcher, modules, *module);
    catcher->searched_serial = catcher->process->program.last_serial;
}

static const char *function_name(const struct walk *walk)
{
    struct module *module = modules_find(walk->unwinder->modules, frame_lookup_pc(&walk->frame));
    const struct image_symbol *symbol = module ? module_symbol_at(module, frame_lookup_pc(&walk->frame)) : NULL;
    return symbol ? symbol->name : "";
}

static void name_type(struct unwinder *unwinder, uint64_t type, struct flight *flight)
{
    char name[RTTI_NAME_MAX];
    bool is_mangled = rtti_name(unwinder, type, name) && !rtti_is_objc(unwinder, type);
    char *demangled = is_mangled ? demangle_type(name + (name[0] == '*')) : NULL;
    copy_text(flight->type, sizeof flight->type, demangled ? demangled : name);
    free(demangled);
}

static void tell_uncaught(struct catcher *catcher, const struct flight *flight, const char *why)
{
    catcher->terminating_tid = flight->tid;
    tell_user(catcher, "rspd: uncaught exception of type %s: no handler will catch it, as %s", flight->type, why);
}

/* A flight is over if its thread has gone or has left the handler's frame. One to the same frame is being replaced. */
static void drop_stale_flights(struct catcher *catcher, uint64_t tid, uint64_t handler_sp)
{
    for (size_t i = catcher->flights.count; i-- > 0;) {
        const struct flight *flight = &catcher->flights.items[i];
        if (flight->tid == tid ? flight->frame.end <= handler_sp || flight->frame.start == handler_sp
                               : !process_find_thread(catcher->process, flight->tid))
            VEC_REMOVE(&catcher->flights, i);
    }
}

/* `walk` is at the thrower. Returns whether to stop. */
static bool on_throw(struct catcher *catcher, struct thread *thread, enum role role, struct walk *walk,
                     struct stop *stop)
{
    for (enum role earlier = 0; earlier < role; earlier++)
        if (!strcmp(function_name(walk), role_symbols[earlier]))
            return false;
    uint64_t argument = arch_argument(catcher->process->arch, thread_general(thread, NULL), &walk->unwinder->memory,
                                      role == ROLE_THROW);
    uint64_t type = role == ROLE_THROW ? argument : rtti_of_exception(walk->unwinder, argument);
    if (!type || (role != ROLE_THROW && thread->tid == catcher->terminating_tid))
        return false;
    struct flight flight = {.tid = thread->tid};
    struct handler handler;
    struct error err;
    name_type(walk->unwinder, type, &flight);
    if (handler_find(walk, type, &handler, &err)) {
        flight.address = handler.pad;
        flight.frame = handler.frame;
        drop_stale_flights(catcher, thread->tid, handler.frame.start);
        VEC_PUSH(&catcher->flights, flight);
    } else if (err.kind == ERROR_NOT_FOUND) {
        tell_uncaught(catcher, &flight, err.text);
    } else {
        tell_user(catcher, "rspd: cannot find the handler for an exception of type %s: %s", flight.type, err.text);
    }
    if (catcher->stops_at_throws)
        snprintf(stop->note, sizeof stop->note, "throwing an exception of type %s", flight.type);
    return catcher->stops_at_throws;
}

static struct flight *find_flight(struct catcher *catcher, uint64_t tid, uint64_t sp)
{
    VEC_EACH (flight, &catcher->flights)
        if (flight->tid == tid && sp >= flight->frame.start && sp < flight->frame.end)
            return flight;
    return NULL;
}

/* `walk` is at the caller. clang compiles noexcept as a handler for everything, which calls std::terminate. */
static void on_begin_catch(struct catcher *catcher, struct thread *thread, struct walk *walk)
{
    bool terminates = !strcmp(function_name(walk), "__clang_call_terminate");
    struct error err;
    if ((terminates || !strcmp(function_name(walk), "objc_begin_catch")) && walk_step(walk, &err) != WALK_CALLER)
        return;
    struct flight *flight = find_flight(catcher, thread->tid, walk->frame.values[walk->abi->sp]);
    if (!flight || flight->stage != STAGE_LANDED)
        return;
    flight->stage = STAGE_ENTERING;
    flight->address = handler_skip_binding(walk);
    if (terminates) {
        tell_uncaught(catcher, flight, "it would leave a function that must not throw");
        VEC_REMOVE(&catcher->flights, (size_t)(flight - catcher->flights.items));
    }
}

static bool has_role(struct catcher *catcher, enum role role)
{
    VEC_EACH (function, &catcher->functions)
        if (function->role == role)
            return true;
    return false;
}

static bool on_arrival(struct catcher *catcher, struct flight *flight, struct stop *stop)
{
    if (flight->stage == STAGE_UNWINDING && has_role(catcher, ROLE_BEGIN_CATCH)) {
        flight->stage = STAGE_LANDED;
        return false;
    }
    snprintf(stop->note, sizeof stop->note, "caught an exception of type %s", flight->type);
    VEC_REMOVE(&catcher->flights, (size_t)(flight - catcher->flights.items));
    return true;
}

static bool on_runtime_function(struct catcher *catcher, struct thread *thread, enum role role, struct stop *stop)
{
    struct walk walk;
    struct error err;
    if (!program_begin_quick_walk(&catcher->process->program, thread->tid, &walk, &err) ||
        walk_step(&walk, &err) != WALK_CALLER)
        tell_user(catcher, "rspd: cannot find the caller of %s: %s", role_symbols[role], err.text);
    else if (role == ROLE_BEGIN_CATCH)
        on_begin_catch(catcher, thread, &walk);
    else
        return on_throw(catcher, thread, role, &walk, stop);
    return false;
}

static bool on_hit(void *context, struct thread *thread, struct stop *stop)
{
    struct catcher *catcher = context;
    const struct arch *arch = catcher->process->arch;
    const union general_regs *general = thread_general(thread, NULL);
    if (!general)
        return false;
    uint64_t address = arch_pc(arch, general) | arch_in_thumb(arch, general);
    struct flight *flight = find_flight(catcher, thread->tid, arch_sp(arch, general));
    bool stops =
        flight && flight->stage != STAGE_LANDED && flight->address == address && on_arrival(catcher, flight, stop);
    if (address == catcher->notifier)
        find_runtime(catcher);
    VEC_EACH (function, &catcher->functions) {
        if (function->address == address) {
            stops |= on_runtime_function(catcher, thread, function->role, stop);
            break;
        }
    }
    update_hooks(catcher);
    return stops;
}

bool catch_set(struct process *process, enum catch_mode mode, struct buf *out, struct error *err)
{
    bool enabled = mode != CATCH_OFF;
    if (enabled && target_host()->os == OS_DARWIN && process->arch->cpu == CPU_ARMV7)
        return fail(err, ERROR_UNSUPPORTED, "32-bit iOS throws with setjmp and longjmp, which catch cannot follow");
    static const struct attachment_kind kind = {sizeof(struct catcher), release};
    struct catcher *catcher = attachments_get(&process->program.attachments, &kind);
    catcher->process = process;
    catcher->stops_at_throws = mode == CATCH_THROWS_TOO;
    if (enabled)
        find_runtime(catcher);
    else
        catcher->notifier = catcher->searched_serial = catcher->functions.count = catcher->flights.count = 0;
    update_hooks(catcher);
    if (!enabled)
        buf_put_text(out, "Catch is off.\n");
    else
        buf_printf(out, "Catch is on: the program stops where a C++ exception is %s%s.\n",
                   catcher->stops_at_throws ? "thrown or caught" : "caught",
                   has_role(catcher, ROLE_THROW) ? "" : ", once it has loaded a C++ runtime with symbols");
    if (enabled && target_host()->os == OS_DARWIN)
        buf_put_text(out, "Objective-C's exceptions count too.\n");
    return true;
}
