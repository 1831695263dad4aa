/* Finding a packet's handler, and giving it what its row asks for. */
#include "rsp/client/packets.h"
#include "transport/request.h"

bool client_is_offered(const struct client *client, unsigned needs)
{
    bool is_darwin = target_host()->os == OS_DARWIN;
    return !(needs & (is_darwin ? ON_LINUX : ON_DARWIN)) && !((needs & ON_SOUND_LINK) && client->host.link_is_noisy) &&
           (!(needs & WITH_ELF_VIEWS) || (is_darwin && client->dialect.needs_elf));
}

void dispatch_put_features(const struct client *client, struct buf *reply)
{
    for (const struct packet *const *topic = client->topics; *topic; topic++) {
        for (const struct packet *row = *topic; row->name; row++) {
            if ((row->needs & ANNOUNCED) && client_is_offered(client, row->needs))
                buf_printf(reply, ";%s+", row->name);
        }
    }
}

static const struct packet *find_row(const struct client *client, struct cursor *packet)
{
    const struct packet *found = NULL;
    struct name_match match = {.packet = *packet};
    for (const struct packet *const *topic = client->topics; *topic; topic++) {
        for (const struct packet *row = *topic; row->name; row++) {
            if ((client->is_in_trace_frame || !(row->needs & IN_TRACE_FRAME)) && name_matches_better(&match, row->name))
                found = row;
        }
    }
    cursor_take(packet, match.len);
    return found && client_is_offered(client, found->needs) ? found : NULL;
}

/* Cuts a trailing ";thread:ID;" off *args. */
static bool take_thread_suffix(struct cursor *args, struct thread_id *id, struct error *err)
{
    static const char key[] = ";thread:";
    const uint8_t *found = memmem(args->at, cursor_left(args), key, strlen(key));
    if (!found)
        return true;
    struct cursor suffix = *args;
    suffix.at = found + strlen(key);
    args->end = found;
    *id = parse_thread_id(&suffix);
    cursor_accept(&suffix, ';');
    return cursor_finish(&suffix, err);
}

/* An object that takes several packets is made once, so that its pieces agree. */
struct transfer {
    const struct packet *unfinished;
    uint64_t next_offset;
    struct buf bytes;
};

static void release_transfer(void *state)
{
    buf_free(&((struct transfer *)state)->bytes);
}

static bool read_piece(struct client *client, const struct packet *row, struct cursor *args, struct error *err)
{
    static const struct attachment_kind kind = {sizeof(struct transfer), release_transfer};
    cursor_expect(args, ':');
    struct cursor annex = cursor_field(args, ':');
    uint64_t offset = cursor_hex(args);
    cursor_expect(args, ',');
    uint64_t len = min_u64(cursor_hex(args), PACKET_MAX / 2 - 1);
    cursor_accept(args, ':'); /* as lldb-server does */
    if (!cursor_finish(args, err))
        return false;

    struct transfer *kept = attachments_get(&client->attachments, &kind);
    bool continues = kept->unfinished == row && offset && offset == kept->next_offset;
    kept->unfinished = NULL;
    if (!continues) {
        if (!client_select(client, row->needs, (struct thread_id){0}, err) || !row->handle(client, &annex, err))
            return false;
        buf_free(&kept->bytes);
        kept->bytes = client->reply;
        client->reply = (struct buf){0};
    }
    offset = min_u64(offset, kept->bytes.len);
    len = min_u64(len, kept->bytes.len - offset);
    kept->next_offset = offset + len;
    if (kept->next_offset < kept->bytes.len)
        kept->unfinished = row;
    buf_put_byte(&client->reply, kept->unfinished ? 'm' : 'l');
    buf_put_escaped(&client->reply, buf_text(&kept->bytes) + offset, len);
    return true;
}

bool dispatch_packet(struct client *client, struct cursor packet, struct error *err)
{
    const struct packet *row = find_row(client, &packet);
    if (!row)
        return true;
    if (row->needs & IN_PIECES)
        return read_piece(client, row, &packet, err);
    struct thread_id id = {0};
    if ((row->needs & NEEDS_THREAD) && !take_thread_suffix(&packet, &id, err))
        return false;
    if (client_select(client, row->needs, id, err) && row->handle(client, &packet, err))
        return true;
    if (!(row->needs & FAILS_IN_WORDS))
        return false;
    client->reply.len = 0;
    dialect_put_error(&(struct dialect){.errors = ERRORS_WITH_TEXT}, err, &client->reply);
    return true;
}

bool dispatch_request(struct client *client, struct cursor packet, struct error *err)
{
    dialect_observe(&client->dialect, &client->control->policy, packet);
    if (request_parse(packet).kind == REQUEST_LISTING) {
        control_stop_shown(client->control);
        control_scan_threads(client->control);
    }
    return dispatch_packet(client, packet, err);
}
