/* Searching and summing memory. A range may be of any length, so it is taken in turns between the loop's other work. */
#include <inttypes.h>

#include "rsp/client/packets.h"

enum {
    CHUNK = 256 << 10,
    TURN_MS = 20,
    SIGN_OF_LIFE_MS = 500,
};

struct scan {
    int pid;
    struct range left;
    struct buf pattern; /* empty for a checksum */
    uint32_t crc;
    uint64_t last_heard;
};

static void release_scan(void *state)
{
    buf_free(&((struct scan *)state)->pattern);
}

static struct scan *scan_of(struct client *client)
{
    static const struct attachment_kind kind = {sizeof(struct scan), release_scan};
    return attachments_get(&client->attachments, &kind);
}

/* CRC-32 with the most significant bit first and no final inversion, which is not the one that zlib has. */
static uint32_t extend_crc(uint32_t crc, const uint8_t *bytes, size_t len)
{
    static uint32_t table[256];
    for (uint32_t i = 0; !table[255] && i < COUNT(table); i++) {
        uint32_t entry = i << 24;
        for (int bit = 0; bit < 8; bit++)
            entry = (entry << 1) ^ (entry >> 31 ? 0x04c11db7 : 0);
        table[i] = entry;
    }
    for (size_t i = 0; i < len; i++)
        crc = (crc << 8) ^ table[(crc >> 24) ^ bytes[i]];
    return crc;
}

/* Leaves the reply empty if there is more to do. */
static bool scan_chunk(struct client *client, struct scan *scan, struct buf *window, struct error *err)
{
    size_t overlap = scan->pattern.len ? scan->pattern.len - 1 : 0, wanted = min_u64(scan->left.len, CHUNK + overlap);
    window->len = 0;
    size_t got = program_read(client->program, scan->left.address, buf_extend(window, wanted), wanted);
    const uint8_t *match =
        scan->pattern.len && got ? memmem(window->data, got, scan->pattern.data, scan->pattern.len) : NULL;
    if (match) {
        buf_printf(&client->reply, "1,%" PRIx64, scan->left.address + (uint64_t)(match - window->data));
        return true;
    }
    if (got < wanted)
        return fail(err, ERROR_MEMORY, "cannot read memory at %#" PRIx64, scan->left.address + got);
    if (!scan->pattern.len)
        scan->crc = extend_crc(scan->crc, window->data, got);
    if (wanted < scan->left.len)
        scan->left = (struct range){scan->left.address + CHUNK, scan->left.len - CHUNK};
    else if (scan->pattern.len)
        buf_put_byte(&client->reply, '0');
    else
        buf_printf(&client->reply, "C%x", scan->crc);
    return true;
}

static bool take_turn(struct client *client, bool gives_up, struct error *err)
{
    struct scan *scan = scan_of(client);
    if (gives_up)
        return fail(err, ERROR_BUSY, "the scan of memory was interrupted at %#" PRIx64, scan->left.address);
    struct buf window = {0};
    bool ok = client_select(client, NEEDS_PROCESS, (struct thread_id){.pid = scan->pid}, err);
    for (uint64_t end = now_ms() + TURN_MS; ok && !client->reply.len && now_ms() < end;)
        ok = scan_chunk(client, scan, &window, err);
    buf_free(&window);
    if (!ok || client->reply.len)
        return ok;
    /* gdb gives up on a silent server within seconds. It ignores a notification that it does not know, and waits anew.
     */
    if (now_ms() - scan->last_heard >= SIGN_OF_LIFE_MS) {
        client_notify(client, "scanning:", strlen("scanning:"));
        scan->last_heard = now_ms();
    }
    return client_wait(client, take_turn);
}

static struct scan *begin_scan(struct client *client, struct range range)
{
    struct scan *scan = scan_of(client);
    release_scan(scan);
    *scan = (struct scan){client->program->pid, range, .crc = UINT32_MAX, .last_heard = now_ms()};
    return scan;
}

static bool search(struct client *client, struct cursor *args, struct error *err)
{
    struct scan *scan = begin_scan(client, parse_range(args, ';'));
    cursor_expect(args, ';');
    cursor_unescape(args, &scan->pattern);
    if (!scan->pattern.len)
        cursor_fail(args, "a pattern");
    return cursor_finish(args, err) && take_turn(client, false, err);
}

static bool checksum(struct client *client, struct cursor *args, struct error *err)
{
    begin_scan(client, parse_range(args, ','));
    return cursor_finish(args, err) && take_turn(client, false, err);
}

const struct packet scan_packets[] = {
    {"qSearch:memory:", NEEDS_PROCESS, search},
    {"qCRC:", NEEDS_PROCESS, checksum},
    {0},
};
