#include "rsp/platform/attach.h"

#include "base/log.h"

void kill_every_process(struct client *client)
{
    VEC_EACH (process, &client->control->processes) {
        if (process_is_visible(*process))
            control_kill(*process);
    }
}

static bool await_attach(struct client *client, int pid, bool began, struct error *err)
{
    if (began) {
        client->owed = client->control->policy.non_stop ? OWED_START_OK : OWED_START;
        client->owed_pid = pid;
        return true;
    }
    log_notice("%s", err->text);
    if (client->dialect.shows_attach_errors)
        dialect_put_error(&(struct dialect){.errors = ERRORS_WITH_TEXT}, err, &client->reply);
    return client->dialect.shows_attach_errors;
}

static bool attach(struct client *client, struct cursor *args, struct error *err)
{
    cursor_expect(args, ';');
    int pid = parse_pid(args);
    if (pid <= 0)
        cursor_fail(args, "a process id");
    return cursor_finish(args, err) &&
           await_attach(client, pid, client->host.attach(client->host.context, pid, err), err);
}

static bool attach_by_name(struct client *client, struct cursor *args, enum attach_mode mode, struct error *err)
{
    cursor_expect(args, ';');
    char *name = cursor_hex_string(args);
    if (!name[0])
        cursor_fail(args, "a process name");
    bool ok = cursor_finish(args, err) &&
              await_attach(client, 0, client->host.attach_by_name(client->host.context, name, mode, err), err);
    free(name);
    return ok;
}

static bool attach_existing(struct client *client, struct cursor *args, struct error *err)
{
    return attach_by_name(client, args, ATTACH_EXISTING, err);
}

static bool attach_next(struct client *client, struct cursor *args, struct error *err)
{
    return attach_by_name(client, args, ATTACH_NEXT, err);
}

static bool attach_existing_or_next(struct client *client, struct cursor *args, struct error *err)
{
    return attach_by_name(client, args, ATTACH_EXISTING_OR_NEXT, err);
}

static bool end_process(struct client *client, struct cursor *args, void (*end)(struct process *), struct error *err)
{
    int pid = cursor_accept(args, ';') ? parse_pid(args) : 0;
    if (!cursor_finish(args, err))
        return false;
    struct process *process = client_find_process(client, pid, err);
    struct stop exit;
    /* A process that ended by itself, unknown to the client, is as good as let go. */
    if (!process)
        return control_take_exit(client->control, pid, &exit) && reply_ok(client);
    end(process);
    client->owed = OWED_END_OK;
    client->owed_pid = process->pid;
    return true;
}

static bool detach(struct client *client, struct cursor *args, struct error *err)
{
    return end_process(client, args, control_leave, err);
}

static bool kill_one(struct client *client, struct cursor *args, struct error *err)
{
    if (cursor_peek(args) != ';')
        cursor_expect(args, ';');
    return end_process(client, args, control_kill, err);
}

static bool kill_all(struct client *client, struct cursor *args, struct error *err)
{
    const struct process *selected = cursor_finish(args, err) ? client_find_process(client, 0, err) : NULL;
    if (!selected)
        return false;
    client->owed = client->dialect.answers_kill ? OWED_END_STATUS : OWED_END_SILENT;
    client->owed_pid = selected->pid;
    kill_every_process(client);
    return true;
}

const struct packet attach_packets[] = {
    {"vAttach", NEEDS_NOTHING, attach},
    {"vAttachName", NEEDS_NOTHING, attach_existing},
    {"vAttachWait", NEEDS_NOTHING, attach_next},
    {"vAttachOrWait", NEEDS_NOTHING, attach_existing_or_next},
    {"qVAttachOrWaitSupported", NEEDS_NOTHING, acknowledge},
    {"D", NEEDS_NOTHING, detach},
    {"vKill", NEEDS_NOTHING, kill_one},
    {"k", NEEDS_NOTHING, kill_all},
    {0},
};
