#include "rsp/run/stacks.h"

#include "base/json.h"
#include "control/breakpoints.h"
#include "report/capture.h"

enum {
    OUTERMOST_BYTES = 64, /* where lldb looks for a caller of the outermost frame */
    THREAD_STACK_MAX = 16 << 10,
    LIST_STACKS_MAX = 512 << 10,
    FRAMES_MAX = 256,
    SAME_PLACE_MAX = 3,  /* lists in a row at one breakpoint that bring all the stacks */
    LISTS_ON_DEMAND = 8, /* and those that do once the client has been seen to fetch them */
    READS_PER_THREAD = 3,
};

/* What became of the earlier thread lists. */
struct history {
    uint64_t place, sp, reads_before;
    unsigned same_place, owed_lists;
    bool was_lean;
};

/* A step ends either as such, or at a breakpoint of the client's own that it has already taken out again. */
static bool ends_step(const struct thread *thread)
{
    const struct stop *stop = &thread->last_stop;
    return stop->kind == STOP_STEPPED ||
           (stop->kind == STOP_BREAKPOINT && !breakpoint_is_set(thread->process, stop->address));
}

static struct history *history_of(struct client *client)
{
    static const struct attachment_kind kind = {.size = sizeof(struct history)};
    return attachments_get(&client->attachments, &kind);
}

/* Moves *history on by one list. */
static size_t plan(const struct client *client, const struct process *process, struct history *history)
{
    struct thread *thread = process_find_thread(process, (uint64_t)client->selected.tid);
    const union general_regs *regs = thread ? thread_general(thread, NULL) : NULL;
    if (!client->dialect.takes_stack_bytes || !process->threads.count)
        return 0;
    uint64_t place = thread ? thread->last_stop.address : 0, sp = regs ? arch_sp(process->program.arch, regs) : 0;
    /* It is most likely the end of a step too if the thread has only moved on within its frame. */
    bool has_stepped = thread && (ends_step(thread) || (sp == history->sp && place != history->place));
    history->same_place = place && place == history->place ? history->same_place + 1 : 0;
    history->place = place;
    history->sp = sp;
    if (history->was_lean && process->threads.count > READS_PER_THREAD &&
        client->memory_reads - history->reads_before > READS_PER_THREAD * process->threads.count)
        history->owed_lists = LISTS_ON_DEMAND;
    history->reads_before = client->memory_reads;

    history->was_lean = (history->same_place >= SAME_PLACE_MAX || has_stepped) && !history->owed_lists;
    if (history->owed_lists)
        history->owed_lists--;
    return history->was_lean ? 0 : min_u64(THREAD_STACK_MAX, LIST_STACKS_MAX / process->threads.count);
}

size_t stacks_plan_list(struct client *client, const struct process *process)
{
    struct history guess = *history_of(client);
    return plan(client, process, client->is_guessing ? &guess : history_of(client));
}

void stacks_put_json(struct thread *thread, size_t budget, struct buf *json)
{
    struct image_range range;
    if (!backtrace_stack_range(&thread->process->program, thread->tid, FRAMES_MAX, budget, &range))
        return;
    /* lldb uses a block only for reads that lie wholly within it, so the stack goes in one piece. */
    uint64_t start = range.start - thread->process->arch->red_zone;
    range.end += OUTERMOST_BYTES;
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
