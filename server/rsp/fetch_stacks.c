/* What a debugger reads to show threads and their stacks. */
#include "report/inspection.h"
#include "rsp/fetch.h"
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

static bool register_with_role(struct thread *thread, const char *role, uint64_t *value)
{
    const struct register_table *table = thread->process->registers;
    int number = register_named(table, role);
    const uint8_t *bytes = number < 0 ? NULL : thread_register(thread, &table->registers[number], NULL);
    if (bytes)
        *value = load_le(bytes, table->registers[number].size) & thread->process->info.address_mask;
    return bytes;
}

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
    uint64_t sp, pc;
    if (!thread || !register_with_role(thread, "sp", &sp) || !register_with_role(thread, "pc", &pc))
        return;
    add_around(fetch, sp, RED_ZONE, TOP_STACK_BYTES);
    add_around(fetch, pc, CODE_BEFORE, CODE_BEFORE);
}

void fetch_add_threads(struct fetch *fetch)
{
    struct buf alive = {0};
    for (size_t i = 0; i < fetch->process->threads.count && fetch->budget; i++) {
        const struct thread *thread = fetch->process->threads.items[i];
        alive.len = 0;
        buf_put_byte(&alive, 'T');
        put_thread_id(fetch->client, fetch->process->pid, thread->tid, &alive);
        fetch_add_reply(fetch, thread, cursor_over_text("g"));
        /* The same answer as T's, which could also rescan the threads under this loop. */
        buf_put_byte(&fetch->records, RECORD_REPLY);
        buf_put_le(&fetch->records, 4, 0);
        buf_put_le(&fetch->records, 4, alive.len);
        buf_put(&fetch->records, alive.data, alive.len);
        buf_put_le(&fetch->records, 4, strlen("OK"));
        buf_put_text(&fetch->records, "OK");
    }
    buf_free(&alive);
}

static void add_stack(struct fetch *fetch, struct inspection *inspection, struct thread *thread)
{
    struct walk walk;
    struct error err;
    if (!inspection_begin_walk(inspection, thread, &walk, &err))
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
    struct inspection *inspection = inspection_of(fetch->process);
    for (size_t i = 0; i < fetch->process->threads.count && fetch->budget; i++)
        add_stack(fetch, inspection, fetch->process->threads.items[i]);
    buf_put_byte(&fetch->records, RECORD_STACKS);
}

bool fetch_is_in_other_stack(struct fetch *fetch, uint64_t address)
{
    struct thread *selected = client_find_thread(fetch->client, fetch->client->selected, NULL);
    VEC_EACH (thread, &fetch->process->threads) {
        uint64_t sp;
        if (*thread != selected && register_with_role(*thread, "sp", &sp) && address + FETCH_BLOCK - sp < STACK_REACH)
            return true;
    }
    return false;
}
