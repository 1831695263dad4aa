#include "rsp/fetch/fetch.h"

#include <time.h>

#include "transport/request.h"

enum {
    FETCH_BYTES_MAX = 8 << 20,
    FETCH_ITEMS_MAX = 4096,
    /* No hint is begun after this much CPU time: the client waits, and so does the rest of the loop. */
    FETCH_TICKS_MAX = CLOCKS_PER_SEC / 2,
};

struct item {
    int kind;
    struct cursor packet;
    uint64_t numbers[3];
};

static void parse_numbers(struct cursor *args, struct item *item, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (i)
            cursor_expect(args, ',');
        item->numbers[i] = cursor_hex(args);
    }
}

/* A deferred packet or a query must be answered at once, and must not end the process under the items that follow. */
static bool may_carry(int kind, struct cursor packet)
{
    struct request request = request_parse(packet);
    if (kind == FETCH_CLIENT)
        return !cursor_accept_text(&packet, FETCH_PACKET);
    if (kind == FETCH_DEFERRED)
        return request.sure_reply || request.is_noted || request.only_reads || request.kind == REQUEST_FILE_CLOSE ||
               request.kind == REQUEST_SELECT || request.kind == REQUEST_INSERT || request.kind == REQUEST_REMOVE;
    return request_is_query(&request) || request.kind == REQUEST_FILE_READ;
}

static struct item parse_item(struct cursor *args)
{
    cursor_expect(args, ';');
    struct item item = {.kind = cursor_u8(args)};
    switch (item.kind) {
    case FETCH_DEFERRED:
    case FETCH_CLIENT:
    case FETCH_QUERY:
    case FETCH_EACH:
        parse_numbers(args, &item, 1);
        cursor_expect(args, ':');
        item.packet = cursor_slice(args, item.numbers[0]);
        if (!may_carry(item.kind, item.packet))
            cursor_fail(args, "a packet that a fetch may carry");
        break;
    case FETCH_MEMORY:
    case FETCH_MAP:
        parse_numbers(args, &item, 2);
        break;
    case FETCH_REGIONS:
    case FETCH_BRIEFING:
        parse_numbers(args, &item, 1);
        break;
    case FETCH_NEAR:
        parse_numbers(args, &item, 3);
        break;
    case FETCH_TOP:
    case FETCH_STACKS:
    case FETCH_THREADS:
    case FETCH_CODE:
    case FETCH_FILE:
        break;
    default:
        cursor_fail(args, "a known item");
    }
    return item;
}

static bool check_items(struct cursor args, struct error *err)
{
    for (size_t count = 0; cursor_left(&args); count++) {
        if (count == FETCH_ITEMS_MAX)
            return fail(err, ERROR_LIMIT, "a fetch may have at most %d items", FETCH_ITEMS_MAX);
        parse_item(&args);
    }
    return cursor_check(&args, err);
}

static int next_kind(const struct cursor *args)
{
    return cursor_left(args) >= 2 ? args->at[1] : 0;
}

/* The debugger believes that the packet worked, so the program must not run without it. A breakpoint that is already
 * gone is no loss, nor is anything once the process has died. */
static bool run_deferred(struct client *client, struct cursor packet, struct error *err)
{
    bool worked = dispatch_request(client, packet, err);
    client->reply.len = 0;
    return worked || cursor_peek(&packet) == 'z' || !control_has_live_thread(client->control) ||
           fail(err, err->kind, "%.*s, which rspd-link had answered, has failed: %s",
                (int)min_u64(cursor_left(&packet), 64), (const char *)packet.at, err->text);
}

/* Whether what is read now stays true until the client's next write or resume. A second process may share memory with
 * the first, whatever their mappings say, and what a fetch reads is not what a trace frame holds. */
static bool is_frozen(const struct client *client)
{
    const struct control *control = client->control;
    if (client->is_in_trace_frame || control->policy.non_stop || control->processes.count > 1)
        return false;
    const struct process *process = control->processes.count ? control->processes.items[0] : NULL;
    return !process || (process_is_visible(process) && process_is_stopped(process));
}

static void add_item(struct fetch *fetch, const struct item *item, struct cursor client_reply)
{
    client_select(fetch->client, NEEDS_THREAD, (struct thread_id){0}, NULL);
    fetch->program = fetch->client->program;
    fetch->tid = fetch->client->tid;
    if (item->kind == FETCH_QUERY)
        fetch_add_reply(fetch, fetch->tid, item->packet);
    if (item->kind == FETCH_FILE)
        fetch_add_file(fetch, client_reply);
    if (item->kind == FETCH_BRIEFING)
        fetch_add_briefing(fetch, (enum briefing)min_u64(item->numbers[0], BRIEF_STEPPING));
    if (!fetch->program)
        return;
    switch (item->kind) {
    case FETCH_MEMORY:
        fetch_add_asked_memory(fetch, item->numbers[0], item->numbers[1]);
        break;
    case FETCH_REGIONS:
        fetch_add_regions(fetch, item->numbers[0]);
        break;
    case FETCH_MAP:
        fetch_add_map(fetch, item->numbers[0], item->numbers[1]);
        break;
    case FETCH_CODE:
        fetch_add_code(fetch, true);
        break;
    case FETCH_EACH:
        fetch_add_for_each_thread(fetch, item->packet);
        break;
    case FETCH_TOP:
        fetch_add_top(fetch);
        break;
    case FETCH_THREADS:
        fetch_add_threads(fetch);
        break;
    case FETCH_STACKS:
        fetch_add_stacks(fetch);
        break;
    case FETCH_NEAR:
        fetch_add_images(fetch, item->numbers[0], item->numbers[1]);
        if (item->numbers[2] && fetch_is_in_other_stack(fetch, item->numbers[0]))
            fetch_add_stacks(fetch);
        break;
    default:
        break;
    }
}

static void add_items(struct client *client, struct cursor *args)
{
    struct fetch fetch = {.client = client, .budget = FETCH_BYTES_MAX};
    struct buf reply = client->reply;
    client->reply = (struct buf){0};
    if (!is_frozen(client))
        buf_put_byte(&fetch.records, RECORD_VOLATILE);
    client->is_guessing = true;
    client->fetch_count++;
    clock_t start = clock();
    while (cursor_left(args) && fetch.budget && is_frozen(client) && clock() - start < FETCH_TICKS_MAX) {
        struct item item = parse_item(args);
        add_item(&fetch, &item, cursor_over(reply.data, reply.len));
    }
    client->is_guessing = false;
    fetch_flush(&fetch);
    buf_free(&fetch.records);
    map_free(&fetch.sent);
    buf_free(&client->reply);
    client->reply = reply;
}

static void release_items(void *items)
{
    buf_free(items);
}

static struct buf *items_for_stop(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct buf), release_items};
    return attachments_get(&client->attachments, &kind);
}

static void add_items_at_stop(struct client *client)
{
    const struct buf *kept = items_for_stop(client);
    struct cursor items = cursor_over(kept->data, kept->len);
    client->before_stop = NULL;
    add_items(client, &items);
}

static bool handle_fetch(struct client *client, struct cursor *args, struct error *err)
{
    if (!check_items(*args, err))
        return false;
    /* One that fails must not keep those after it from the program: they may remove breakpoints. */
    bool all_worked = true;
    while (next_kind(args) == FETCH_DEFERRED)
        all_worked &= run_deferred(client, parse_item(args).packet, all_worked ? err : &(struct error){0});
    if (!all_worked)
        return false;
    bool ok =
        next_kind(args) == FETCH_CLIENT ? dispatch_request(client, parse_item(args).packet, err) : reply_ok(client);
    client->before_stop = ok && client->owed != OWED_NOTHING && cursor_left(args) ? add_items_at_stop : NULL;
    if (client->before_stop) {
        items_for_stop(client)->len = 0;
        buf_put(items_for_stop(client), args->at, cursor_left(args));
    } else if (client->owed == OWED_NOTHING) {
        add_items(client, args);
    }
    return ok;
}

const struct packet fetch_packets[] = {
    {FETCH_PACKET, ANNOUNCED, handle_fetch},
    {0},
};
