/* qSaveCore: lldb's `process save-core`, made beside the program. lldb then fetches the file. */
#include "report/core.h"
#include "rsp/client/packets.h"

/* lldb leaves the file behind when it is on the same machine, so only the latest is kept, until the client goes. */
static void discard(void *draft)
{
    core_discard(*(char **)draft);
}

static bool save_core(struct client *client, struct cursor *args UNUSED, struct error *err)
{
    /* The path that lldb hints at is the one that it will copy the file to, which may be on this same machine. */
    const char *folder = getenv("TMPDIR");
    struct buf path = {0};
    buf_printf(&path, "%s/core", folder && folder[0] == '/' ? folder : "/tmp");
    const struct stop *stop = &client->thread->last_stop;
    struct crash_cause cause = {.tid = client->thread->tid, .signal = stop->kind == STOP_SIGNAL ? stop->signal : 0};
    static const struct attachment_kind kind = {sizeof(char *), discard};
    char **latest = attachments_get(&client->attachments, &kind);
    core_discard(*latest);
    char *draft = *latest = core_draft(client->program, &cause, buf_text(&path), err);
    if (draft) {
        buf_put_text(&client->reply, "core-path:");
        buf_put_hex_text(&client->reply, draft);
    }
    buf_free(&path);
    return draft != NULL;
}

const struct packet core_packets[] = {
    {"qSaveCore", NEEDS_THREAD, save_core},
    {0},
};
