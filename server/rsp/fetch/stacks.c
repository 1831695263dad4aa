/* What a debugger reads to show threads and their stacks. */
#include <inttypes.h>

#include "rsp/fetch/fetch.h"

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

#define EACH_THREAD(tid, fetch)                                                                                        \
    for (uint64_t index_ = 0, tid; (fetch)->budget && (tid = program_thread_at((fetch)->program, index_)); index_++)

/* The part before `address` may lie in a hole, which would end the whole. */
static void add_around(struct fetch *fetch, uint64_t address, uint64_t before, uint64_t after)
{
    before = min_u64(before, address);
    fetch_add_memory(fetch, address, after);
    fetch_add_memory(fetch, address - before, before);
}

void fetch_add_top(struct fetch *fetch)
{
    const union general_regs *regs = program_general(fetch->program, fetch->tid, NULL);
    if (!regs)
        return;
    add_around(fetch, arch_sp(fetch->program->arch, regs), RED_ZONE, TOP_STACK_BYTES);
    add_around(fetch, arch_pc(fetch->program->arch, regs), CODE_BEFORE, CODE_BEFORE);
}

static void add_thread_reply(struct fetch *fetch, uint64_t tid, const char *prefix)
{
    struct buf request = {0};
    buf_put_text(&request, prefix);
    put_thread_id(fetch->client, fetch->program->pid, tid, &request);
    fetch_add_reply(fetch, tid, cursor_over(request.data, request.len));
    buf_free(&request);
}

void fetch_add_threads(struct fetch *fetch)
{
    EACH_THREAD (tid, fetch) {
        add_thread_reply(fetch, tid, "T");
        if (fetch->client->dialect.reads_all_registers)
            fetch_add_reply(fetch, tid, cursor_over_text("g"));
        if (fetch->client->dialect.lacks_xml)
            add_thread_reply(fetch, tid, "qThreadExtraInfo,");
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
    EACH_THREAD (tid, fetch) {
        request.len = 0;
        buf_put(&request, query.at, head_len);
        buf_printf(&request, "%" PRIu64, tid);
        buf_put(&request, rest.at, cursor_left(&rest));
        fetch_add_reply(fetch, 0, cursor_over(request.data, request.len));
    }
    buf_free(&request);
}

static void add_stack(struct fetch *fetch, uint64_t tid)
{
    struct walk walk;
    struct error err;
    if (!program_begin_another_walk(fetch->program, tid, &walk, &err))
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
    program_modules(fetch->program);
    EACH_THREAD (tid, fetch)
        add_stack(fetch, tid);
    buf_put_byte(&fetch->records, RECORD_STACKS);
}

bool fetch_is_in_other_stack(struct fetch *fetch, uint64_t address)
{
    EACH_THREAD (tid, fetch) {
        const union general_regs *regs = tid == fetch->tid ? NULL : program_general(fetch->program, tid, NULL);
        if (regs && address + FETCH_BLOCK - arch_sp(fetch->program->arch, regs) < STACK_REACH)
            return true;
    }
    return false;
}
