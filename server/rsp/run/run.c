/* Resuming and interrupting, and which events the client wants to hear of. */
#include "rsp/client/packets.h"
#include "rsp/run/stops.h"

enum {
    ACTIONS_MAX = 65536,
    SYSCALLS_MAX = 4096
};

struct action {
    struct run_request request;
    struct thread_id threads;
};

struct actions {
    VEC(struct action) list;
};

static int parse_signal(const struct client *client, struct cursor *args)
{
    int signal = dialect_signal_in(&client->dialect, cursor_hex(args));
    if (signal < 0)
        cursor_fail(args, "a signal that this system has");
    return signal;
}

static void apply(struct client *client, struct thread *thread, struct run_request request, struct map *claimed)
{
    if (map_get(claimed, (uintptr_t)thread))
        return;
    map_put(claimed, (uintptr_t)thread, thread);
    /* In non-stop, a resume is meant for the threads that the client knows to be stopped, and a halt for the rest. */
    bool is_stopped = thread->want == WANT_STOP;
    if (client->control->policy.non_stop &&
        (request.want == WANT_HALT ? is_stopped : !is_stopped || stops_is_queued(client, thread)))
        return;
    control_run(thread, request);
}

static void apply_action(struct client *client, const struct action *action, struct map *claimed)
{
    if (action->threads.tid > 0) {
        struct thread *thread = client_find_thread(client, action->threads, NULL);
        if (thread)
            apply(client, thread, action->request, claimed);
        return;
    }
    VEC_EACH (process, &client->control->processes) {
        VEC_EACH (thread, &(*process)->threads) {
            if (process_is_visible(*process) && thread_id_matches(action->threads, *thread))
                apply(client, *thread, action->request, claimed);
        }
    }
}

/* In non-stop, and behind an exit that is still to be reported, a thread may rightly be gone. */
static bool check_actions(const struct client *client, const struct actions *actions, struct error *err)
{
    if (client->control->policy.non_stop || control_has_unreported_end(client->control))
        return true;
    VEC_EACH (action, &actions->list) {
        if (action->request.want == WANT_HALT)
            return fail(err, ERROR_UNSUPPORTED, "vCont;t is for non-stop mode");
        if (!client_find_thread(client, action->threads, err))
            return false;
    }
    return true;
}

/* Each thread takes the first action that names it. */
static bool run(struct client *client, struct actions *actions, struct error *err)
{
    if (!check_actions(client, actions, err))
        return false;
    if (stops_reply_held(client))
        return true;
    struct map claimed = {0};
    VEC_EACH (action, &actions->list) {
        action->request.alone =
            !client->control->policy.non_stop && actions->list.count == 1 && action->threads.tid > 0;
        apply_action(client, action, &claimed);
        if (action->threads.pid <= 0 && action->threads.tid <= 0)
            break;
    }
    map_free(&claimed);
    if (client->control->policy.non_stop)
        return reply_ok(client);
    control_await(client->control);
    client->owed = OWED_STOP;
    return true;
}

static struct action parse_action(const struct client *client, struct cursor *args)
{
    struct action action = {.threads = {-1, -1}};
    int letter = cursor_peek(args);
    if (letter <= 0 || !strchr("cCsSrt", letter))
        cursor_fail(args, "one of the actions c, C, s, S, r and t");
    cursor_u8(args);
    action.request.want = letter == 'c' || letter == 'C' ? WANT_CONTINUE : WANT_STEP;
    if (letter == 't')
        action.request.want = WANT_HALT;
    if (letter == 'C' || letter == 'S')
        action.request.signal = parse_signal(client, args);
    if (letter == 'r') {
        action.request.range_start = cursor_hex(args);
        cursor_expect(args, ',');
        action.request.range_end = cursor_hex(args);
    }
    if (cursor_accept(args, ':'))
        action.threads = parse_thread_id(args);
    return action;
}

static bool resume_by_actions(struct client *client, struct cursor *args, struct error *err)
{
    if (cursor_is(args, "?")) {
        buf_put_text(&client->reply, "vCont;c;C;s;S;t;r");
        return true;
    }
    struct actions actions = {0};
    do {
        cursor_expect(args, ';');
        VEC_PUSH(&actions.list, parse_action(client, args));
        if (actions.list.count > ACTIONS_MAX)
            cursor_fail(args, "at most 65536 actions");
    } while (cursor_left(args));
    bool ok = cursor_finish(args, err) && run(client, &actions, err);
    VEC_FREE(&actions.list);
    return ok;
}

static bool move_pc(struct thread *thread, uint64_t address, struct error *err)
{
    const struct register_table *table = thread->process->program.registers;
    uint8_t bytes[sizeof address];
    store_le(bytes, sizeof bytes, address);
    return thread_write_register(thread, &table->registers[register_named(table, "pc")], bytes, err);
}

/* c, C, s and S apply to the thread of Hc, or else to the selected one. The others run too, of one process if Hc
 * names that. A step of a thread that Hc names is of that thread alone. */
static bool resume_plainly(struct client *client, struct cursor *args, enum want want, bool has_signal,
                           struct error *err)
{
    struct action list[] = {{.request = {.want = want}}, {{.want = WANT_CONTINUE}, {-1, -1}}};
    struct actions actions = {.list = {.items = list, .count = COUNT(list)}};
    list[0].request.signal = has_signal ? parse_signal(client, args) : 0;
    bool has_address = has_signal ? cursor_accept(args, ';') : cursor_left(args) > 0;
    uint64_t address = has_address ? cursor_hex(args) : 0;
    if (!cursor_finish(args, err))
        return false;
    struct thread *thread = client->resumed.tid > 0 ? client_find_thread(client, client->resumed, NULL) : NULL;
    if (thread && want == WANT_STEP)
        actions.list.count = 1;
    if (client->resumed.pid > 0 && client_find_process(client, client->resumed.pid, NULL))
        list[1].threads.pid = client->resumed.pid;
    if (!thread)
        thread = client_find_thread(client, list[1].threads, NULL);
    if (thread && list[0].request.signal && want == WANT_CONTINUE && client->dialect.sends_signals_to_process &&
        client->resumed.tid <= 0) {
        if (!process_send_signal(thread->process, list[0].request.signal, err))
            return false;
        list[0].request.signal = 0;
    }
    if (thread)
        list[0].threads = (struct thread_id){thread->process->pid, (int64_t)thread->tid};
    return (!thread || !has_address || move_pc(thread, address, err)) && run(client, &actions, err);
}

static bool continue_plainly(struct client *client, struct cursor *args, struct error *err)
{
    return resume_plainly(client, args, WANT_CONTINUE, false, err);
}

static bool continue_with_signal(struct client *client, struct cursor *args, struct error *err)
{
    return resume_plainly(client, args, WANT_CONTINUE, true, err);
}

static bool step_plainly(struct client *client, struct cursor *args, struct error *err)
{
    return resume_plainly(client, args, WANT_STEP, false, err);
}

static bool step_with_signal(struct client *client, struct cursor *args, struct error *err)
{
    return resume_plainly(client, args, WANT_STEP, true, err);
}

static bool interrupt(struct client *client, struct cursor *args, struct error *err)
{
    if (!cursor_finish(args, err))
        return false;
    control_interrupt(client->control);
    return reply_ok(client);
}

/* Sets the listed signals to `listed` and all others to the opposite. Those that this system lacks are skipped. */
static bool set_signals(struct client *client, struct cursor *args, bool listed, bool signals[SIGNAL_MAX + 1],
                        struct error *err)
{
    bool chosen[SIGNAL_MAX + 1];
    memset(chosen, !listed, sizeof chosen);
    for (cursor_expect(args, ':'); cursor_left(args); cursor_accept(args, ';')) {
        /* gdb has two numbers for Linux's SIGIO, and only the one that it is reported under counts. */
        uint64_t number = cursor_hex(args);
        int signal = dialect_signal_in(&client->dialect, number);
        if (signal > 0 && (uint64_t)dialect_signal_out(&client->dialect, signal) == number)
            chosen[signal] = listed;
        cursor_accept(args, ' ');
    }
    if (!cursor_finish(args, err))
        return false;
    memcpy(signals, chosen, sizeof chosen);
    return reply_ok(client);
}

static bool set_passed_signals(struct client *client, struct cursor *args, struct error *err)
{
    return set_signals(client, args, true, client->control->policy.passed, err);
}

static bool set_program_signals(struct client *client, struct cursor *args, struct error *err)
{
    return set_signals(client, args, false, client->control->policy.withheld, err);
}

static bool set_non_stop(struct client *client, struct cursor *args, struct error *err)
{
    struct control *control = client->control;
    bool non_stop = parse_flag(args);
    if (!cursor_finish(args, err))
        return false;
    if (non_stop != control->policy.non_stop && control_is_running(control))
        return fail(err, ERROR_BUSY, "stop the program before changing to or from non-stop mode");
    control->policy.non_stop = non_stop;
    return reply_ok(client);
}

static bool set_thread_events(struct client *client, struct cursor *args, struct error *err)
{
    bool hears = parse_flag(args);
    if (!cursor_finish(args, err))
        return false;
    client->control->policy.hears_thread_events = hears;
    return reply_ok(client);
}

static bool catch_syscalls(struct client *client, struct cursor *args, struct error *err)
{
    int numbers[SYSCALLS_MAX];
    size_t count = 0;
    bool enabled = parse_flag(args);
    while (count < COUNT(numbers) && cursor_accept(args, ';'))
        numbers[count++] = (int)cursor_hex(args);
    if (!cursor_finish(args, err))
        return false;
    process_catch_syscalls(client->process, enabled, numbers, count);
    return reply_ok(client);
}

const struct packet run_packets[] = {
    {"vCont", NEEDS_NOTHING, resume_by_actions},
    {"c", NEEDS_NOTHING, continue_plainly},
    {"C", NEEDS_NOTHING, continue_with_signal},
    {"s", NEEDS_NOTHING, step_plainly},
    {"S", NEEDS_NOTHING, step_with_signal},
    {"vCtrlC", NEEDS_NOTHING, interrupt},
    {"QPassSignals", ANNOUNCED, set_passed_signals},
    {"QProgramSignals", ANNOUNCED, set_program_signals},
    {"QNonStop", ANNOUNCED, set_non_stop},
    {"QThreadEvents", ANNOUNCED, set_thread_events},
    {"QCatchSyscalls", ANNOUNCED | ON_LINUX | NEEDS_PROCESS, catch_syscalls},
    {0},
};
