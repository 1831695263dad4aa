#include "report/capture.h"

enum {
    BACKTRACE_FRAMES_MAX = 1 << 20, /* of all threads together, but each gets at least FOLD_ABOVE */
    MONITOR_FRAMES_MAX = 300000,
    FOLDED_FRAMES_MAX = 1 << 24, /* to walk, in one thread */
    FOLD_ABOVE = 512,
    FOLD_INNER = 64, /* the frames that a folded stack keeps at each end */
    FOLD_OUTER = 32,
    PLACES_MAX = 1 << 21,
    MESSAGE_MAX = 4096,
};

struct capture {
    struct program *program;
    struct report *report;
    size_t frames_left;
    bool folds;                /* a very deep stack keeps only its two ends */
    bool stays;                /* the program outlasts the report, so its debug files are worth keeping */
    struct map places, images; /* by pc and kind, and by module */
};

/* Darwin's libraries say why they give up in a crashreporter_annotations_t, whose fields all have 64 bits. */
static char *read_message(const struct memory *memory, const struct image *image, uint64_t header)
{
    static const unsigned offsets[] = {8, 32};
    const struct image_section *section = image_section_named(image, "__crash_info");
    struct buf message = {0};
    for (size_t i = 0; section && i < COUNT(offsets) && fits_within(offsets[i], 8, section->size); i++) {
        char text[MESSAGE_MAX] = "";
        uint64_t address;
        if (memory_read_le(memory, section->address - image->base + header + offsets[i], 8, &address) && address)
            memory_read_string(memory, address, text, sizeof text);
        size_t len = strlen(text);
        while (len && text[len - 1] == '\n')
            len--;
        if (len)
            buf_printf(&message, "%s%.*s", message.len ? "\n" : "", (int)len, text);
    }
    return message.len ? buf_text(&message) : NULL;
}

static struct report_image *image_of(struct capture *capture, struct module *module)
{
    struct report_image *image = map_get(&capture->images, (uintptr_t)module);
    if (image)
        return image;
    image = report_add_image(capture->report, module->path);
    image->address = module->header;
    map_put(&capture->images, (uintptr_t)module, image);
    /* Of the images that no stack runs through, only the id and the message are wanted. */
    struct image *known = module->image ? image_retain(module->image)
                                        : image_open_memory(&capture->program->memory, module->header, NULL);
    if (known)
        memcpy(image->id, known->id, image->id_size = known->id_size);
    if (known && capture->report->is_crash)
        image->message = read_message(&capture->program->memory, known, module->header);
    image_close(known);
    return image;
}

static struct place *place_of(struct capture *capture, uint64_t pc, bool pc_is_return, bool is_signal_frame)
{
    uint64_t key = pc << 2 | (unsigned)pc_is_return << 1 | is_signal_frame;
    struct place *place = map_get(&capture->places, key);
    if (place && place->pc == pc)
        return place;
    place = report_add_place(capture->report);
    *place = (struct place){.pc = pc, .pc_is_return = pc_is_return, .is_signal_frame = is_signal_frame};
    map_put(&capture->places, key, place);
    struct module *module = modules_find(&capture->program->modules, pc - pc_is_return);
    if (!module)
        return place;
    place->image = image_of(capture, module);
    place->offset = pc - module->header;
    if (!place->image->file) {
        place->image->file = image_retain(module->image);
        place->image->is_searched = capture->stays;
        place->image->debug = image_retain(capture->stays ? module_debug_file(module) : module->debug);
    }
    return place;
}

static void fold(struct report_thread *thread)
{
    struct report_frame *frames = thread->frames.items;
    size_t dropped = thread->frames.count - FOLD_INNER - FOLD_OUTER;
    memmove(frames + FOLD_INNER, frames + FOLD_INNER + dropped, FOLD_OUTER * sizeof *frames);
    thread->frames.count -= dropped;
    thread->omitted += dropped;
}

static void walk_frames(struct capture *capture, struct walk *walk, struct report_thread *thread, struct error *end)
{
    const struct frame *frame = &walk->frame;
    size_t limit = capture->folds ? FOLDED_FRAMES_MAX : max_u64(capture->frames_left, FOLD_ABOVE), depth = 0;
    for (; depth < limit && (depth < FOLD_ABOVE || capture->report->places.count < PLACES_MAX); depth++) {
        struct report_frame next = {.sp = frame->values[walk->abi->sp], .depth = depth, .method = frame->method};
        uint64_t pc = frame->values[UNWIND_PC];
        bool pc_is_return = frame->pc_is_return;
        bool has_caller = walk_step(walk, end) == WALK_CALLER;
        next.place =
            place_of(capture, pc, has_caller ? pc_is_return : frame->pc_is_return, has_caller && !frame->pc_is_return);
        VEC_PUSH(&thread->frames, next);
        if (capture->folds && thread->frames.count > FOLD_ABOVE)
            fold(thread);
        if (!has_caller)
            return;
    }
    error_set(end, ERROR_LIMIT, "the limit of %zu frames was reached", depth);
}

static void add_thread(struct capture *capture, uint64_t tid)
{
    struct report_thread thread = {.tid = tid};
    struct thread_info info = {0};
    struct walk walk;
    struct error end;
    thread.name = xstrdup(program_describe_thread(capture->program, tid, &info) ? info.name : "");
    if (program_begin_another_walk(capture->program, tid, &walk, &end))
        walk_frames(capture, &walk, &thread, &end);
    if (thread.omitted)
        fold(&thread);
    if (info.kernel_state[0])
        error_set(&end, ERROR_BUSY, "the thread cannot be stopped: %s. Only its pc and sp are known: %s",
                  info.kernel_state, end.text);
    thread.end = xstrdup(end.text);
    capture->frames_left -= min_u64(capture->frames_left, thread.frames.count);
    VEC_PUSH(&capture->report->threads, thread);
}

/* `only_tid` is 0 for all. */
static void take_stacks(struct capture *capture, uint64_t only_tid)
{
    struct program *program = capture->program;
    struct report *report = capture->report;
    report->pid = (uint64_t)program->pid;
    report->own_pid = program->info->own_pid ? program->info->own_pid : program->pid;
    report->arch = program->arch;
    report->has_uuids = program->os == OS_DARWIN;
    program->source->filesystem_root(program->pid, report->root);
    struct modules *modules = program_modules(program);
    for (size_t i = 0; report->is_crash && i < modules->list.count; i++)
        image_of(capture, modules->list.items[i]);
    uint64_t tid;
    for (size_t i = 0; (tid = program_thread_at(program, i)); i++)
        if (!only_tid || tid == only_tid)
            add_thread(capture, tid);
    map_free(&capture->places);
    map_free(&capture->images);
    if (capture->stays)
        return;
    VEC_EACH (each, &report->places) {
        const struct place *place = *each;
        struct image *file = place->image ? place->image->file : NULL;
        if (file && file->in_memory) /* this reads what will name it */
            image_name_at(file, place->pc - place->pc_is_return - place->image->address + file->base);
    }
    VEC_EACH (image, &report->images)
        if ((*image)->file && (*image)->file->in_memory)
            image_leave_memory((*image)->file);
    program_forget(program);
}

void capture_backtrace(struct program *program, struct report *report)
{
    take_stacks(&(struct capture){program, report, .frames_left = BACKTRACE_FRAMES_MAX}, 0);
}

void backtrace_put_monitor_text(struct program *program, uint64_t tid, struct buf *out)
{
    struct report report = {0};
    take_stacks(&(struct capture){program, &report, .frames_left = MONITOR_FRAMES_MAX, .stays = true}, tid);
    report_find_files(&report);
    report_add_names(&report);
    report_put_stacks(&report, false, out);
    report_free(&report);
}

void backtrace_put_past_frames(struct program *program, const struct past_frame *frames, size_t count, struct buf *out)
{
    struct report report = {0};
    struct capture capture = {program, &report, .stays = true};
    struct report_thread thread = {0};
    program_modules(program);
    for (size_t i = 0; i < count; i++) {
        bool is_signal_frame = i + 1 < count && !frames[i + 1].pc_is_return;
        struct place *place = place_of(&capture, frames[i].pc, frames[i].pc_is_return, is_signal_frame);
        VEC_PUSH(&thread.frames, (struct report_frame){place, .depth = i, .method = frames[i].method});
    }
    VEC_PUSH(&report.threads, thread);
    map_free(&capture.places);
    map_free(&capture.images);
    report_add_names(&report);
    report_put_frames(&report, &thread, out);
    report_free(&report);
}

static struct report_thread *thread_named(const struct report *report, uint64_t tid)
{
    VEC_EACH (thread, &report->threads)
        if (thread->tid == tid)
            return thread;
    return NULL;
}

/* The frame that faulted, if the thread has yet to get past that. */
static const struct report_frame *frame_of_fault(const struct report_thread *thread, const struct crash_cause *fault)
{
    for (size_t i = 0; thread && fault->is_fault && i < thread->frames.count; i++) {
        const struct report_frame *frame = &thread->frames.items[i];
        if (!frame->place->pc_is_return && frame->place->pc == fault->pc && frame->sp == fault->sp)
            return frame;
    }
    return NULL;
}

/* The fault lies in its frame, or just under it, and the frames before it are sound. */
static bool is_stack_overflow(enum os os, const struct report_thread *thread, const struct crash_cause *fault)
{
    const struct report_frame *frame = frame_of_fault(thread, fault);
    int signal = signal_to_gdb(os, fault->signal);
    return frame && (signal == SIGNAL_SEGV || signal == SIGNAL_BUS) &&
           frame + 1 < thread->frames.items + thread->frames.count && fault->address != fault->pc &&
           fault->address + CRASH_OVERFLOW_REACH >= fault->sp && fault->address < frame[1].sp;
}

static void take_registers(enum cpu cpu, const union general_regs *general, struct report_crash *crash)
{
    struct frame frame;
    frame_from_registers(cpu, general, NULL, &frame);
    for (unsigned column = 0; column <= UNWIND_PC; column++)
        if (frame.known & COLUMN_BIT(column))
            VEC_PUSH(&crash->registers,
                     (struct report_register){xstrdup(unwind_column_name(cpu, column)), frame.values[column]});
    uint64_t flags = cpu_is_x86(cpu)    ? general->x86_64.eflags
                     : cpu == CPU_ARM64 ? general->arm64.cpsr
                                        : general->armv7.cpsr;
    VEC_PUSH(&crash->registers, (struct report_register){xstrdup(cpu == CPU_X86_64 ? "rflags"
                                                                 : cpu == CPU_I386 ? "eflags"
                                                                                   : "cpsr"),
                                                         flags});
}

static void take_exception(const struct mach_exception *exception, struct report_crash *crash)
{
    static const char *const names[] = {"EXC_UNKNOWN",      "EXC_BAD_ACCESS", "EXC_BAD_INSTRUCTION", "EXC_ARITHMETIC",
                                        "EXC_EMULATION",    "EXC_SOFTWARE",   "EXC_BREAKPOINT",      "EXC_SYSCALL",
                                        "EXC_MACH_SYSCALL", "EXC_RPC_ALERT",  "EXC_CRASH",           "EXC_RESOURCE",
                                        "EXC_GUARD"};
    crash->exception = xstrdup(names[exception->type < COUNT(names) ? exception->type : 0]);
    for (size_t i = 0; i < exception->count && i < COUNT(exception->codes); i++)
        VEC_PUSH(&crash->codes, exception->codes[i]);
}

void capture_crash(struct program *program, const struct crash_cause *cause, const struct crash_cause *handled,
                   size_t handled_count, struct report *report)
{
    struct report_crash *crash = &report->crash;
    report->is_crash = true;
    take_stacks(&(struct capture){program, report, .folds = true}, 0);
    crash->path = xstrdup(program->info->path);
    crash->signal = (uint64_t)cause->signal;
    crash->signal_name = xstrdup(signal_name(program->os, cause->signal));
    for (size_t i = 0; !cause->is_fault && i < handled_count; i++) {
        if (frame_of_fault(thread_named(report, handled[i].tid), &handled[i])) {
            cause = &handled[i];
            crash->first_signal_name = xstrdup(signal_name(program->os, cause->signal));
        }
    }
    struct report_thread *crashed = thread_named(report, crash->tid = cause->tid);
    const union general_regs *general = program_general(program, cause->tid, NULL);
    crash->is_stack_overflow = is_stack_overflow(program->os, crashed, cause);
    crash->is_fault = cause->is_fault;
    crash->fault_address = cause->address;
    if (cause->is_fault && cause->exception.type)
        take_exception(&cause->exception, crash);
    if (general)
        take_registers(program->arch->cpu, general, crash);
    if (crashed) {
        struct report_thread first = *crashed;
        memmove(report->threads.items + 1, report->threads.items,
                (size_t)(crashed - report->threads.items) * sizeof first);
        report->threads.items[0] = first;
    }
    if (report->root[0]) /* the way into a container goes with the process */
        report_find_files(report);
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
