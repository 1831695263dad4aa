/* What a debugger reads to show threads and their stacks. */
#include <inttypes.h>

#include "rsp/fetch/fetch.h"
#include "transport/fetch.h"

enum {
    RED_ZONE = 128,
    TOP_STACK_BYTES = 2048,
    /* A debugger looks at the code before a return address, and at the start of its function. */
    CODE_BEFORE = 512,
    CODE_AFTER = 64,
    /* The link's read-ahead serves what is deeper. */
    STACK_FRAMES_MAX = 2000,
    FRAME_BYTES_MAX = 16384,
    ARGUMENT_BYTES = 128,
    STACK_REACH = 0x10000,
};

/* The part before `address` may lie in a hole, which would end the whole. */
static void add_around(struct fetch *fetch, uint64_t address, uint64_t before, uint64_t after)
{
    before = min_u64(before, address);
    fetch_add_memory(fetch, address, after);
    fetch_add_memory(fetch, address - before, before);
}

void fetch_add_top(struct fetch *fetch)
{
    struct thread *thread = client_find_thread(fetch->client, fetch->client->selected, NULL);
    const union general_regs *regs = thread ? thread_general(thread, NULL) : NULL;
    if (!regs)
        return;
    add_around(fetch, arch_sp(fetch->process->arch, regs), RED_ZONE, TOP_STACK_BYTES);
    add_around(fetch, arch_pc(fetch->process->arch, regs), CODE_BEFORE, CODE_BEFORE);
}

static void add_thread_reply(struct fetch *fetch, const struct thread *thread, const char *prefix)
{
    struct buf request = {0};
    buf_put_text(&request, prefix);
    put_thread_id(fetch->client, thread->process->pid, thread->tid, &request);
    fetch_add_reply(fetch, thread, cursor_over(request.data, request.len));
    buf_free(&request);
}

void fetch_add_threads(struct fetch *fetch)
{
    for (size_t i = 0; i < fetch->process->threads.count && fetch->budget; i++) {
        const struct thread *thread = fetch->process->threads.items[i];
        add_thread_reply(fetch, thread, "T");
        if (fetch->client->dialect.reads_all_registers)
            fetch_add_reply(fetch, thread, cursor_over_text("g"));
        if (fetch->client->dialect.asks_thread_names)
            add_thread_reply(fetch, thread, "qThreadExtraInfo,");
    }
}

void fetch_add_for_each_thread(struct fetch *fetch, struct cursor query)
{
    static const char key[] = "\"thread\":";
    const uint8_t *found = memmem(query.at, cursor_left(&query), key, strlen(key));
    struct cursor rest = query;
    if (!found || !cursor_accept_text(&rest, "jThreadExtendedInfo:"))
        return;
    rest.at = found + strlen(key);
    size_t head_len = (size_t)(rest.at - query.at);
    cursor_decimal(&rest);

    struct buf request = {0};
    for (size_t i = 0; i < fetch->process->threads.count && fetch->budget; i++) {
        request.len = 0;
        buf_put(&request, query.at, head_len);
        buf_printf(&request, "%" PRIu64, fetch->process->threads.items[i]->tid);
        buf_put(&request, rest.at, cursor_left(&rest));
        fetch_add_reply(fetch, NULL, cursor_over(request.data, request.len));
    }
    buf_free(&request);
}

static void add_stack(struct fetch *fetch, struct thread *thread)
{
    struct walk walk;
    struct error err;
    if (!program_begin_another_walk(&fetch->process->program, thread->tid, &walk, &err))
        return;
    const uint64_t *sp = &walk.frame.values[walk.abi->sp];
    add_around(fetch, *sp, RED_ZONE, ARGUMENT_BYTES);
    for (size_t depth = 0; depth < STACK_FRAMES_MAX && fetch->budget; depth++) {
        uint64_t callee_sp = *sp;
        fetch->budget--;
        add_around(fetch, walk.frame.values[UNWIND_PC], CODE_BEFORE, CODE_AFTER);
        if (walk_step(&walk, &err) != WALK_CALLER)
            break;
        /* A huge frame is mostly a buffer; the saved registers are at its top. */
        uint64_t size = *sp > callee_sp ? *sp - callee_sp : 0;
        add_around(fetch, *sp, size <= FRAME_BYTES_MAX ? size : FETCH_BLOCK, ARGUMENT_BYTES);
    }
    fetch_add_memory(fetch, *sp, FETCH_BLOCK);
}

void fetch_add_stacks(struct fetch *fetch)
{
    program_modules(&fetch->process->program);
    for (size_t i = 0; i < fetch->process->threads.count && fetch->budget; i++)
        add_stack(fetch, fetch->process->threads.items[i]);
    buf_put_byte(&fetch->records, RECORD_STACKS);
}

bool fetch_is_in_other_stack(struct fetch *fetch, uint64_t address)
{
    struct thread *selected = client_find_thread(fetch->client, fetch->client->selected, NULL);
    VEC_EACH (thread, &fetch->process->threads) {
        const union general_regs *regs = *thread == selected ? NULL : thread_general(*thread, NULL);
        if (regs && address + FETCH_BLOCK - arch_sp(fetch->process->arch, regs) < STACK_REACH)
            return true;
    }
    return false;
}
