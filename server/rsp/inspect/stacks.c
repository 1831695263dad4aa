#include "rsp/inspect/stacks.h"

#include "base/json.h"
#include "control/breakpoints.h"
#include "report/backtrace.h"

enum {
    STOP_STACK_BYTES = 768,
    STOP_CODE_BYTES = 256,
    THREAD_STACK_MAX = 16 << 10,
    LIST_STACKS_MAX = 512 << 10,
    FRAMES_MAX = 256,
    SAME_PLACE_MAX = 3,  /* lists in a row at one breakpoint that bring all the stacks */
    LISTS_ON_DEMAND = 8, /* and those that do once the client has been seen to fetch them */
    READS_PER_THREAD = 3,
};

struct habits {
    uint64_t place;
    unsigned same_place, owed_lists;
    size_t reads; /* since the last list, if that brought no stacks */
    bool was_lean;
};

static void release_habits(void *state UNUSED)
{
}

void stacks_note_read(struct client *client)
{
    if (client->dialect.takes_stack_bytes)
        ((struct habits *)client_state(client, sizeof(struct habits), release_habits))->reads++;
}

static void put_stop_field(struct process *process, uint64_t address, size_t len, struct buf *out)
{
    uint8_t bytes[STOP_STACK_BYTES];
    len = process_read(process, address, bytes, len);
    if (!len)
        return;
    buf_printf(out, "memory:0x%llx=", (unsigned long long)address);
    buf_put_hex(out, bytes, len);
    buf_put_byte(out, ';');
}

void stacks_put_stop_fields(struct thread *thread, struct buf *out)
{
    struct process *process = thread->process;
    const union general_regs *regs = thread_general(thread, NULL);
    if (!regs)
        return;
    put_stop_field(process, arch_sp(process->arch, regs) - process->arch->red_zone, STOP_STACK_BYTES, out);
    put_stop_field(process, arch_pc(process->arch, regs), STOP_CODE_BYTES, out);
}

/* A step ends either as such, or at a breakpoint of the client's own that it has already taken out again. */
static bool ends_step(const struct thread *thread)
{
    const struct stop *stop = &thread->last_stop;
    return stop->kind == STOP_STEPPED ||
           (stop->kind == STOP_BREAKPOINT && !breakpoint_is_set(thread->process, stop->address));
}

size_t stacks_plan_list(struct client *client, const struct process *process)
{
    struct habits *habits = client_state(client, sizeof *habits, release_habits);
    const struct thread *thread = process_find_thread(process, (uint64_t)client->selected.tid);
    if (!client->dialect.takes_stack_bytes || !process->threads.count)
        return 0;
    uint64_t place = thread ? thread->last_stop.address : 0;
    habits->same_place = place && place == habits->place ? habits->same_place + 1 : 0;
    habits->place = place;
    if (habits->was_lean && process->threads.count > READS_PER_THREAD &&
        habits->reads > READS_PER_THREAD * process->threads.count)
        habits->owed_lists = LISTS_ON_DEMAND;
    habits->reads = 0;

    bool is_routine = habits->same_place >= SAME_PLACE_MAX || (thread && ends_step(thread));
    habits->was_lean = is_routine && !habits->owed_lists;
    if (habits->owed_lists)
        habits->owed_lists--;
    return habits->was_lean ? 0 : min_u64(THREAD_STACK_MAX, LIST_STACKS_MAX / process->threads.count);
}

void stacks_put_json(struct thread *thread, size_t budget, struct buf *json)
{
    struct image_range range;
    if (!backtrace_stack_range(&thread->process->program, thread->tid, FRAMES_MAX, budget, &range))
        return;
    /* lldb uses a block only for reads that lie wholly within it, so the stack goes in one piece. */
    uint64_t start = range.start - thread->process->arch->red_zone;
    uint8_t *bytes = xcalloc(range.end - start, 1);
    size_t len = process_read(thread->process, start, bytes, range.end - start);
    if (len) {
        json_open_array(json, "memory");
        json_open_object(json, NULL);
        json_put_number(json, "address", start);
        json_put_hex(json, "bytes", bytes, len);
        json_close_object(json);
        json_close_array(json);
    }
    free(bytes);
}
