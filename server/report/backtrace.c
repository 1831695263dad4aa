#include "report/backtrace.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "report/demangle.h"

enum {
    FOLDED_FRAMES_MAX = 1 << 24, /* to walk, in one thread */
    NAME_SHOWN_MAX = 4096,
    OUTPUT_BUDGET = 32 << 20, /* bytes, after which names are cut to NAME_SHOWN_MIN */
    NAME_SHOWN_MIN = 32,
};

/* Keeps the innermost frames and the last `outer`. */
static void fold(struct backtrace *backtrace, size_t outer)
{
    struct backtrace_frame *frames = backtrace->frames.items;
    size_t dropped = backtrace->frames.count - BACKTRACE_FOLD_INNER - outer;
    memmove(frames + BACKTRACE_FOLD_INNER, frames + BACKTRACE_FOLD_INNER + dropped, outer * sizeof *frames);
    backtrace->frames.count -= dropped;
    backtrace->omitted += dropped;
}

static void walk_frames(struct backtraces *backtraces, struct walk *walk, struct backtrace *backtrace,
                        struct error *end)
{
    const struct frame *frame = &walk->frame;
    size_t limit = backtraces->folds ? FOLDED_FRAMES_MAX : max_u64(backtraces->frames_left, BACKTRACE_FOLD_ABOVE);
    for (size_t depth = 0; depth < limit; depth++) {
        struct backtrace_frame next = {.pc = frame->values[UNWIND_PC],
                                       .sp = frame->values[walk->abi->sp],
                                       .module = modules_find(walk->unwinder->modules, frame_lookup_pc(frame)),
                                       .method = (uint8_t)frame->method,
                                       .pc_is_return = frame->pc_is_return};
        bool has_caller = walk_step(walk, end) == WALK_CALLER;
        next.is_signal_frame = has_caller && !frame->pc_is_return;
        VEC_PUSH(&backtrace->frames, next);
        if (backtraces->folds && backtrace->frames.count > BACKTRACE_FOLD_ABOVE)
            fold(backtrace, BACKTRACE_FOLD_OUTER);
        if (!has_caller)
            return;
    }
    error_set(end, ERROR_LIMIT, "the limit of %zu frames was reached", limit);
}

static void add_thread(struct backtraces *backtraces, struct program *program, uint64_t tid)
{
    struct backtrace backtrace = {.tid = tid};
    struct thread_info info;
    struct walk walk;
    struct error end;
    if (program_describe_thread(program, tid, &info))
        copy_text(backtrace.name, sizeof backtrace.name, info.name);
    if (program_begin_another_walk(program, tid, &walk, &end))
        walk_frames(backtraces, &walk, &backtrace, &end);
    if (backtrace.omitted)
        fold(&backtrace, BACKTRACE_FOLD_OUTER);
    backtrace.end = xstrdup(end.text);
    backtraces->frames_left -= min_u64(backtraces->frames_left, backtrace.frames.count);
    VEC_PUSH(&backtraces->threads, backtrace);
}

void backtraces_take(struct backtraces *backtraces, struct program *program, uint64_t first_tid)
{
    backtraces->cpu = program->arch->cpu;
    program_modules(program);
    if (first_tid)
        add_thread(backtraces, program, first_tid);
    uint64_t tid;
    for (size_t i = 0; (tid = program_thread_at(program, i)); i++)
        if (tid != first_tid)
            add_thread(backtraces, program, tid);
}

void backtraces_free(struct backtraces *backtraces)
{
    VEC_EACH (backtrace, &backtraces->threads) {
        VEC_FREE(&backtrace->frames);
        free(backtrace->end);
    }
    VEC_FREE(&backtraces->threads);
    modules_clear(&backtraces->modules);
}

struct place {
    size_t number;       /* of the frame */
    const char *mangled; /* NULL unless it differs from `name` */
    char *name;          /* NULL if unknown */
    uint64_t offset;     /* from the symbol, or else from the module's header */
};

/* `names` holds each symbol's display name, since recursion repeats them. */
static struct place place_of(const struct backtrace *backtrace, const struct backtrace_frame *frame, struct map *names,
                             const struct buf *out)
{
    struct module *module = frame->module;
    struct place place = {.number = (size_t)(frame - backtrace->frames.items)};
    place.number += place.number >= BACKTRACE_FOLD_INNER ? backtrace->omitted : 0;
    if (!module)
        return place;
    /* Linux has a handler return to the first instruction of its trampoline. */
    const struct image_symbol *symbol = frame->is_signal_frame ? module_symbol_at(module, frame->pc) : NULL;
    if (!symbol || (module->image->format != IMAGE_ELF && frame->pc_is_return))
        symbol = module_symbol_at(module, frame->pc - frame->pc_is_return);
    place.offset = frame->pc - (symbol ? symbol->address + module->slide : module->header);
    if (!symbol)
        return place;
    if (!(place.name = map_get(names, (uintptr_t)symbol))) {
        char *demangled = demangle(symbol->name);
        const char *name = demangled ? demangled : symbol->name;
        place.name = xstrndup(name, strnlen(name, NAME_SHOWN_MAX));
        map_put(names, (uintptr_t)symbol, place.name);
        free(demangled);
    }
    if (out->len > OUTPUT_BUDGET && strlen(place.name) > NAME_SHOWN_MIN)
        memcpy(place.name + NAME_SHOWN_MIN - 3, "...", 4);
    else if (out->len <= OUTPUT_BUDGET && strcmp(place.name, symbol->name) != 0)
        place.mangled = symbol->name;
    return place;
}

static void free_names(struct map *names)
{
    size_t position = 0;
    for (char *name; (name = map_next(names, &position));)
        free(name);
    map_free(names);
}

static void put_frame_text(const struct backtrace_frame *frame, const struct place *place, int digits, struct buf *out)
{
    buf_printf(out, "#%-3zu 0x%0*" PRIx64 " ", place->number, digits, frame->pc);
    text_put_terminal(out, place->name ? place->name : "??");
    if (place->name && place->offset)
        buf_printf(out, " + %" PRIu64, place->offset);
    if (frame->module) {
        buf_put_text(out, " (");
        text_put_terminal(out, path_basename(frame->module->path));
        if (!place->name)
            buf_printf(out, " + 0x%" PRIx64, place->offset);
        buf_put_text(out, ")");
    }
    buf_printf(out, "%s [%s]\n", frame->is_signal_frame ? " <signal frame>" : "", unwind_method_name(frame->method));
}

void backtraces_put_text(struct backtraces *backtraces, uint64_t crashed_tid, struct buf *out)
{
    struct map names = {0};
    int digits = 2 * unwind_abi(backtraces->cpu)->word;
    VEC_EACH (backtrace, &backtraces->threads) {
        buf_printf(out, "%sThread %" PRIu64, backtrace == backtraces->threads.items ? "" : "\n", backtrace->tid);
        if (backtrace->name[0]) {
            buf_put_text(out, " \"");
            text_put_terminal(out, backtrace->name);
            buf_put_text(out, "\"");
        }
        buf_put_text(out, backtrace->tid == crashed_tid ? " crashed:\n" : ":\n");
        VEC_EACH (frame, &backtrace->frames) {
            struct place place = place_of(backtrace, frame, &names, out);
            if (backtrace->omitted && frame == backtrace->frames.items + BACKTRACE_FOLD_INNER)
                buf_printf(out, "     ... %zu frames omitted ...\n", backtrace->omitted);
            put_frame_text(frame, &place, digits, out);
        }
        buf_put_text(out, "End: ");
        text_put_terminal(out, backtrace->end);
        buf_put_text(out, "\n");
    }
    free_names(&names);
}

static void put_frame_json(const struct backtrace *backtrace, const struct backtrace_frame *frame,
                           const struct place *place, struct buf *out)
{
    json_open_object(out, NULL);
    json_put_address(out, "pc", frame->pc);
    json_put_address(out, "sp", frame->sp);
    json_put_string(out, "symbol", place->name);
    if (place->mangled)
        json_put_string(out, "mangled", place->mangled);
    json_put_number(out, "offset", place->offset);
    json_put_string(out, "module", frame->module ? frame->module->path : NULL);
    json_put_string(out, "method", unwind_method_name(frame->method));
    if (frame->is_signal_frame)
        json_put_bool(out, "signal_frame", true);
    if (backtrace->omitted)
        json_put_number(out, "depth", place->number);
    json_close_object(out);
}

void backtraces_put_json(struct backtraces *backtraces, struct buf *out)
{
    struct map names = {0};
    json_put_number(out, "pid", (uint64_t)backtraces->pid);
    json_open_array(out, "threads");
    VEC_EACH (backtrace, &backtraces->threads) {
        json_open_object(out, NULL);
        json_put_number(out, "tid", backtrace->tid);
        json_put_string(out, "name", backtrace->name);
        json_put_string(out, "end", backtrace->end);
        if (backtrace->omitted)
            json_put_number(out, "omitted_frames", backtrace->omitted);
        json_open_array(out, "frames");
        VEC_EACH (frame, &backtrace->frames) {
            struct place place = place_of(backtrace, frame, &names, out);
            put_frame_json(backtrace, frame, &place, out);
        }
        json_close_array(out);
        json_close_object(out);
    }
    json_close_array(out);
    free_names(&names);
}

void backtrace_put_monitor_text(struct program *program, uint64_t tid, struct buf *out)
{
    struct backtraces backtraces = {.cpu = program->arch->cpu, .frames_left = BACKTRACE_MONITOR_FRAMES_MAX};
    if (tid) {
        program_modules(program);
        add_thread(&backtraces, program, tid);
    } else {
        backtraces_take(&backtraces, program, 0);
    }
    backtraces_put_text(&backtraces, 0, out);
    backtraces_free(&backtraces);
}

bool backtrace_stack_range(struct program *program, uint64_t tid, size_t frames, uint64_t size_max,
                           struct image_range *range)
{
    struct walk walk;
    struct error err;
    if (!program_begin_quick_walk(program, tid, &walk, &err))
        return false;
    const uint64_t *sp = &walk.frame.values[walk.abi->sp];
    *range = (struct image_range){*sp, *sp};
    while (frames-- && range->end - range->start < size_max && walk_step(&walk, &err) == WALK_CALLER) {
        if (*sp < range->end || (!walk.frame.pc_is_return && *sp - range->start > size_max))
            break;
        range->end = range->start + min_u64(*sp - range->start, size_max);
    }
    return true;
}
