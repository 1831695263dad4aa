#include "transport/link/cache.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/framer.h"
#include "transport/fetch.h"
#include "transport/link/forecast.h"
#include "transport/link/sites.h"
#include "transport/link/views.h"
#include "transport/link_protocol.h"

enum {
    DEFERRED_MAX = 0x4000,
    WRAPPED_MAX = PACKET_MAX / 2,
    READ_MAX = PACKET_MAX / 2, /* the server shortens a longer read, and a binary one by a byte more */
    FETCHES_MAX = 64,
    THREAD_TEXT_MAX = 48,
};

/* A packet that the server has yet to answer. */
struct flight {
    bool for_client;
    uint64_t generation;
};

struct cache {
    struct buf *to_client, *to_server;
    bool aside, marks_binary_reads;

    struct store store;
    uint64_t generation; /* counts what has been dropped, so that a fetch from before cannot bring it back */
    struct sites sites;
    struct forecast forecast;
    char thread[THREAD_TEXT_MAX]; /* the selected one: its id, or a name that no other selection has had */
    uint64_t selections, pid;
    struct map read_files; /* the handles that are open for reading, which close without fail */
    struct views views;

    struct buf deferred;  /* items */
    bool deferred_insert; /* only the debugger's own packet may carry them, so that it would hear of a failure */
    size_t select_start, select_end; /* of an Hg that ends them, which the next one replaces */
    VEC(struct flight) flights;

    /* The packet that the debugger waits for. */
    enum {
        CLIENT_IDLE,
        CLIENT_FORWARDED,
        CLIENT_HELD
    } client;
    struct buf packet;
    struct request request;

    struct buf scratch, reply;
};

static struct cursor cursor_of(const struct buf *buf)
{
    return buf->len ? cursor_over(buf->data, buf->len) : cursor_over_text("");
}

static void lose_track_of_thread(struct cache *cache)
{
    snprintf(cache->thread, sizeof cache->thread, "?%" PRIu64, cache->selections++);
}

struct cache *cache_new(struct buf *to_client, struct buf *to_server)
{
    struct cache *cache = xcalloc(1, sizeof *cache);
    cache->to_client = to_client;
    cache->to_server = to_server;
    lose_track_of_thread(cache);
    return cache;
}

void cache_free(struct cache *cache)
{
    store_clear(&cache->store);
    sites_clear(&cache->sites);
    map_free(&cache->read_files);
    views_free(&cache->views);
    VEC_FREE(&cache->flights);
    buf_free(&cache->deferred);
    buf_free(&cache->packet);
    buf_free(&cache->scratch);
    buf_free(&cache->reply);
    free(cache);
}

void cache_set_features(struct cache *cache, struct server_features features)
{
    cache->marks_binary_reads = features.marks_binary_reads;
    cache->forecast.server_briefs = features.briefs;
}

static void forget(struct cache *cache, bool ran)
{
    store_clear(&cache->store);
    views_forget_opening(&cache->views);
    forecast_restart(&cache->forecast, ran);
    cache->generation++;
}

/* Sends the deferred packets, then the debugger's if there is one, then `items`. */
static void send_fetch(struct cache *cache, const struct request *request, const struct buf *items)
{
    struct buf fetch = {0};
    buf_put_text(&fetch, FETCH_PACKET);
    buf_put(&fetch, cache->deferred.data, cache->deferred.len);
    cache->deferred.len = 0;
    cache->deferred_insert = false;
    if (request)
        fetch_put_packet(&fetch, FETCH_CLIENT, request->packet);
    if (items)
        buf_put(&fetch, items->data, items->len);
    frame_put(cache->to_server, '$', fetch.data, fetch.len);
    buf_free(&fetch);
    VEC_PUSH(&cache->flights, (struct flight){.for_client = request != NULL, .generation = cache->generation});
}

void cache_expire(struct cache *cache)
{
    if (cache->client != CLIENT_IDLE)
        return;
    forget(cache, true);
    /* Should the cable be pulled now, rspd must know that the user has seen this stop. */
    if (cache->deferred.len && !cache->deferred_insert)
        send_fetch(cache, NULL, NULL);
}

static void forward(struct cache *cache)
{
    const struct request *request = &cache->request;
    const struct store_range *range =
        request->kind == REQUEST_READ ? store_range_at(&cache->store.unreadable, request->address) : NULL;
    struct buf items = {0};
    if (!cache->store.is_volatile && !range && !cache->aside)
        forecast_put_items(&cache->forecast, request, &cache->store, &items);

    /* Only a fetch learns whether its reply may be kept. */
    bool wraps = cache->deferred.len || items.len || (request_is_query(request) && !cache->store.is_volatile);
    if (wraps && cursor_left(&request->packet) <= WRAPPED_MAX) {
        send_fetch(cache, request, &items);
    } else {
        if (cache->deferred.len)
            send_fetch(cache, NULL, NULL);
        frame_put(cache->to_server, '$', request->packet.at, cursor_left(&request->packet));
        bool keepable = !request_is_query(request);
        VEC_PUSH(&cache->flights, (struct flight){.for_client = true, .generation = cache->generation - !keepable});
    }
    buf_free(&items);
    cache->client = CLIENT_FORWARDED;
}

void cache_step_aside(struct cache *cache)
{
    cache->aside = true;
    if (cache->client == CLIENT_HELD)
        forward(cache);
    else if (cache->deferred.len)
        send_fetch(cache, NULL, NULL);
    forget(cache, false);
}

static bool answer(struct cache *cache, struct cursor reply)
{
    frame_put_encoded(cache->to_client, '$', reply.at, cursor_left(&reply));
    cache->client = CLIENT_IDLE;
    return true;
}

/* Bare binary that looks like a status is the server's to disguise. */
static bool looks_like_status(const struct buf *bytes)
{
    return bytes->len <= 3 || (bytes->data[0] == 'E' && (bytes->data[1] == '.' || bytes->data[3] == ';'));
}

static bool answer_read(struct cache *cache)
{
    const struct request *request = &cache->request;
    const struct store_range *range = store_range_at(&cache->store.unreadable, request->address);
    if (range && range->reply.len)
        return answer(cache, cursor_of(&range->reply));
    struct buf *bytes = &cache->scratch, *reply = &cache->reply;
    bytes->len = reply->len = 0;
    bool in_hex = cursor_peek(&request->packet) == 'm';
    if (!store_read(&cache->store, request->address, min_u64(request->length, READ_MAX - !in_hex), bytes))
        return false;
    if (in_hex) {
        buf_put_hex(reply, bytes->data, bytes->len);
    } else if (cache->marks_binary_reads || !looks_like_status(bytes)) {
        buf_put_text(reply, cache->marks_binary_reads ? "b" : "");
        buf_put_escaped(reply, bytes->data, bytes->len);
    } else {
        return false;
    }
    return answer(cache, cursor_of(reply));
}

/* Answers a packet that the server must still be given. */
static bool defer(struct cache *cache, struct cursor reply)
{
    bool is_taken = cache->forecast.server_briefs || strchr("HQZz", cursor_peek(&cache->request.packet));
    if (!is_taken || cache->deferred.len > DEFERRED_MAX)
        return false;
    bool selects = cache->request.kind == REQUEST_SELECT;
    if (selects && cache->select_end && cache->select_end == cache->deferred.len)
        cache->deferred.len = cache->select_start;
    cache->select_start = cache->deferred.len;
    fetch_put_packet(&cache->deferred, FETCH_DEFERRED, cache->request.packet);
    cache->select_end = selects ? cache->deferred.len : 0;
    cache->deferred_insert |= cache->request.kind == REQUEST_INSERT;
    return answer(cache, reply);
}

/* False unless `id` names one thread: 0 and -1 stand for whichever the server likes. */
static bool copy_thread_id(struct cursor id, char text[THREAD_TEXT_MAX])
{
    struct cursor parsed = id;
    if (cursor_accept(&parsed, 'p') && (!cursor_hex(&parsed) || !cursor_accept(&parsed, '.')))
        return false;
    if (!cursor_hex(&parsed) || cursor_left(&parsed) || cursor_left(&id) >= THREAD_TEXT_MAX)
        return false;
    snprintf(text, THREAD_TEXT_MAX, "%.*s", (int)cursor_left(&id), (const char *)id.at);
    return true;
}

/* Breakpoint packets go to the selected thread's process, so what is known of one's sites says nothing of another's. */
static void note_process(struct cache *cache, struct cursor thread_id)
{
    uint64_t pid = cursor_accept(&thread_id, 'p') ? cursor_hex(&thread_id) : 0;
    if (pid != cache->pid)
        sites_clear(&cache->sites);
    cache->pid = pid;
}

static bool selected_by(const struct request *request, char thread[THREAD_TEXT_MAX])
{
    struct cursor id = request->packet;
    return cursor_accept_text(&id, "Hg") && copy_thread_id(id, thread);
}

static struct cursor alive_query(struct cache *cache, const char *thread)
{
    cache->scratch.len = 0;
    buf_printf(&cache->scratch, "T%s", thread);
    return cursor_of(&cache->scratch);
}

/* A stop reply names a thread that is alive, and selects it. */
static void learn_from_stop(struct cache *cache, struct cursor reply)
{
    if (!cursor_accept(&reply, 'T') || !cursor_take(&reply, 2))
        sites_clear(&cache->sites);
    while (cursor_left(&reply)) {
        struct cursor value = cursor_field(&reply, ';');
        struct cursor key = cursor_field(&value, ':');
        if (cursor_is(&key, "exec") || (cursor_is(&key, "reason") && cursor_is(&value, "exec")) ||
            cursor_is(&key, "fork") || cursor_is(&key, "vfork") || cursor_is(&key, "library"))
            sites_clear(&cache->sites);
        if (cursor_is(&key, "thread") && copy_thread_id(value, cache->thread)) {
            note_process(cache, value);
            store_put_reply(&cache->store, "", alive_query(cache, cache->thread), cursor_over_text("OK"));
        }
    }
}

static struct cursor cut_piece(struct cache *cache, const struct buf *object)
{
    size_t offset = min_u64(cache->request.address, object->len);
    size_t len = min_u64(min_u64(cache->request.length, READ_MAX - 1), object->len - offset);
    cache->reply.len = 0;
    buf_put_byte(&cache->reply, offset + len < object->len ? 'm' : 'l');
    buf_put_escaped(&cache->reply, cursor_of(object).at + offset, len);
    return cursor_of(&cache->reply);
}

static bool answer_query(struct cache *cache)
{
    const struct request *request = &cache->request;
    const struct buf *stored = store_reply(&cache->store, cache->thread, request->packet);
    if (!stored)
        return false;
    struct cursor reply = cursor_left(&request->object) ? cut_piece(cache, stored) : cursor_of(stored);
    if (!request->is_noted || request->address)
        return answer(cache, reply);
    if (!defer(cache, reply))
        return false;
    if (cursor_is(&request->packet, "?"))
        learn_from_stop(cache, reply);
    return true;
}

/* Null if nothing is known of it. */
static const struct store_file *file_in_hand(const struct cache *cache)
{
    const struct store_file *last = &cache->store.file, *view = views_find(&cache->views, cache->request.fd);
    return view ? view : last->fd && last->fd == cache->request.fd ? last : NULL;
}

static bool put_known_bytes(struct cache *cache)
{
    const struct request *request = &cache->request;
    const struct store_file *file = file_in_hand(cache);
    if (!file || request->address < file->read_to)
        return false;
    bool is_in_end = file->end.len && request->address >= file->end_offset;
    const struct buf *bytes = is_in_end ? &file->end : &file->bytes;
    uint64_t offset = min_u64(request->address - (is_in_end ? file->end_offset : 0), bytes->len),
             len = min_u64(request->length, bytes->len - offset);
    /* The server too gives less than a whole packet when gdb asks for that. */
    if (!file->is_whole && !is_in_end && len != request->length && (request->length < PACKET_MAX || !len))
        return false;
    buf_printf(&cache->reply, "F%" PRIx64 ";", len);
    buf_put_escaped(&cache->reply, cursor_of(bytes).at + offset, len);
    if (file == &cache->store.file && !file->is_elf)
        cache->store.file.read_to = request->address + max_u64(len, 1);
    return true;
}

static bool answer_file_read(struct cache *cache)
{
    const struct request *request = &cache->request;
    const struct buf *stored = store_reply(&cache->store, "", request->packet);
    cache->reply.len = 0;
    if (stored) {
        buf_put(&cache->reply, stored->data, stored->len);
        store_drop_reply(&cache->store, "", request->packet);
    } else if (!put_known_bytes(cache)) {
        return false;
    }
    forecast_note_file_reply(&cache->forecast, request, cursor_of(&cache->reply));
    return answer(cache, cursor_of(&cache->reply));
}

static bool answer_file_status(struct cache *cache)
{
    const struct store_file *file = file_in_hand(cache);
    return file && file->status.len && answer(cache, cursor_of(&file->status));
}

static bool answer_file_open(struct cache *cache)
{
    if (cache->request.sure_reply)
        return defer(cache, cursor_over_text(cache->request.sure_reply));
    uint64_t handle = views_reopen(&cache->views, cache->request.packet);
    cache->reply.len = 0;
    buf_printf(&cache->reply, "F%" PRIx64, handle);
    if (!handle || !defer(cache, cursor_of(&cache->reply)))
        return false;
    map_put(&cache->read_files, handle, cache);
    return true;
}

static bool answer_select(struct cache *cache)
{
    char thread[THREAD_TEXT_MAX];
    if (!selected_by(&cache->request, thread))
        return false;
    const struct buf *alive = store_reply(&cache->store, "", alive_query(cache, thread));
    if (!alive || alive->len != 2 || memcmp(alive->data, "OK", 2) != 0 || !defer(cache, cursor_over_text("OK")))
        return false;
    copy_text(cache->thread, sizeof cache->thread, thread);
    return true;
}

static bool answer_breakpoint(struct cache *cache)
{
    if (cache->store.is_volatile || !sites_will_succeed(&cache->sites, &cache->store, &cache->request) ||
        !defer(cache, cursor_over_text("OK")))
        return false;
    sites_note(&cache->sites, &cache->request, true);
    return true;
}

static bool answer_region(struct cache *cache)
{
    const struct store_range *region = store_range_at(&cache->store.regions, cache->request.address);
    return region && answer(cache, cursor_of(&region->reply));
}

static bool answer_locally(struct cache *cache)
{
    switch (cache->request.kind) {
    case REQUEST_REGION:
        return answer_region(cache);
    case REQUEST_READ:
        return answer_read(cache);
    case REQUEST_QUERY:
    case REQUEST_THREAD_QUERY:
    case REQUEST_LISTING:
        return answer_query(cache);
    case REQUEST_FILE_READ:
        return answer_file_read(cache);
    case REQUEST_FILE_STATUS:
        return answer_file_status(cache);
    case REQUEST_FILE_OPEN:
        return answer_file_open(cache);
    case REQUEST_FILE_CLOSE:
        return map_remove(&cache->read_files, cache->request.fd) && defer(cache, cursor_over_text("F0"));
    case REQUEST_SELECT:
        return answer_select(cache);
    case REQUEST_INSERT:
    case REQUEST_REMOVE:
        return answer_breakpoint(cache);
    default:
        return cache->request.sure_reply && defer(cache, cursor_over_text(cache->request.sure_reply));
    }
}

/* Patching code on Mach gives its page a mapping of its own. */
static void forget_region(struct cache *cache, uint64_t address)
{
    struct store_range *region = store_range_at(&cache->store.regions, address);
    if (region)
        region->end = region->start;
}

/* Drops what the request may change. */
static void invalidate(struct cache *cache)
{
    views_observe(&cache->views, &cache->request);
    switch (cache->request.kind) {
    case REQUEST_OTHER:
    case REQUEST_START:
        sites_clear(&cache->sites);
        lose_track_of_thread(cache);
        forget(cache, true);
        break;
    case REQUEST_RESUME:
        sites_note_resume(&cache->sites, &cache->store, cache->request.is_step);
        lose_track_of_thread(cache);
        forget(cache, true);
        break;
    case REQUEST_SETTING:
    case REQUEST_WRITE:
        forget(cache, false);
        break;
    case REQUEST_SELECT:
        note_process(cache, cursor_over(cache->packet.data + strlen("Hg"), cache->packet.len - strlen("Hg")));
        lose_track_of_thread(cache);
        break;
    case REQUEST_INSERT:
    case REQUEST_REMOVE:
        forget_region(cache, cache->request.address);
        break;
    case REQUEST_HARMLESS:
        if (cursor_is(&cache->request.packet, "QEnableErrorStrings")) {
            store_clear_ranges(&cache->store.unreadable);
            cache->generation++;
        }
        break;
    case REQUEST_FILE_OPEN:
    case REQUEST_FILE_CLOSE:
        store_drop_files(&cache->store);
        forecast_forget_file(&cache->forecast);
        cache->forecast.memory = (struct sweep){0};
        cache->generation++;
        break;
    default:
        break;
    }
}

static void read_ahead(struct cache *cache)
{
    const struct request *request = &cache->request;
    if (cache->store.is_volatile || cache->deferred_insert ||
        (request->kind == REQUEST_READ && store_range_at(&cache->store.unreadable, request->address)))
        return;
    struct buf items = {0};
    for (; cache->flights.count < FETCHES_MAX && forecast_put_ahead(&cache->forecast, request, &items); items.len = 0)
        send_fetch(cache, NULL, &items);
    buf_free(&items);
}

void cache_request(struct cache *cache, struct cursor packet)
{
    if (!cache->aside && (cache->client != CLIENT_IDLE || request_parse(packet).kind == REQUEST_UNCOUNTABLE))
        cache_step_aside(cache);
    if (cache->aside) {
        frame_put(cache->to_server, '$', packet.at, cursor_left(&packet));
        return;
    }
    cache->packet.len = 0;
    buf_put(&cache->packet, packet.at, cursor_left(&packet));
    cache->request = request_parse(cursor_of(&cache->packet));
    forecast_observe(&cache->forecast, &cache->request);

    invalidate(cache);

    /* A fetch of memory includes what is asked for now; one of a file starts after it. */
    if (cache->request.kind == REQUEST_READ)
        read_ahead(cache);
    if (!answer_locally(cache)) {
        if (cache->flights.count && forecast_covers(&cache->forecast, &cache->request))
            cache->client = CLIENT_HELD;
        else
            forward(cache);
    }
    read_ahead(cache);
}

static void learn_from_opening(struct cache *cache)
{
    map_put(&cache->read_files, cache->store.file.fd, cache);
    views_note_opened(&cache->views, cache->request.packet, &cache->store.file);
}

static void learn_from_reply(struct cache *cache, struct cursor encoded, bool is_current)
{
    const struct request *request = &cache->request;
    if (request->kind == REQUEST_READ || request->kind == REQUEST_HARMLESS)
        return;
    cache->reply.len = 0;
    if (!frame_expand_runs(&cache->reply, encoded.at, cursor_left(&encoded), LINK_UNPACKED_MAX))
        return;
    struct cursor reply = cursor_of(&cache->reply);
    if (request_is_query(request) && is_current && !request->goes_on_with_list)
        store_put_reply(&cache->store, cache->thread, request->packet, reply);
    if (request->kind == REQUEST_RESUME || request->kind == REQUEST_START || cursor_is(&request->packet, "?"))
        learn_from_stop(cache, reply);
    else if (request->only_reads && cursor_accept(&reply, 'F') && (cache->store.file.fd = cursor_hex(&reply)))
        learn_from_opening(cache);
    else if (request->kind == REQUEST_FILE_READ)
        forecast_note_file_reply(&cache->forecast, request, reply);
    else if (request->kind == REQUEST_INSERT || request->kind == REQUEST_REMOVE)
        sites_note(&cache->sites, request, cursor_is(&reply, "OK"));
    else if (request->kind == REQUEST_SELECT && cursor_is(&reply, "OK"))
        selected_by(request, cache->thread);
}

bool cache_reply(struct cache *cache, struct cursor packet)
{
    if (!cache->flights.count)
        return true;
    struct flight flight = cache->flights.items[0];
    if (flight.for_client && !request_is_immediate(&cache->request) && reply_is_output(packet))
        return true;
    VEC_REMOVE(&cache->flights, 0);
    if (flight.for_client) {
        cache->client = CLIENT_IDLE;
        if (!cache->aside)
            learn_from_reply(cache, packet, flight.generation == cache->generation);
    } else if (cache->client == CLIENT_HELD && !answer_locally(cache) && !cache->flights.count) {
        forward(cache);
    }
    return flight.for_client;
}

bool cache_fill(struct cache *cache, struct cursor encoded)
{
    if (!cache->flights.count || cache->flights.items[0].generation != cache->generation)
        return true;
    struct buf *escaped = &cache->reply, *records = &cache->scratch;
    escaped->len = records->len = 0;
    if (!frame_expand_runs(escaped, encoded.at, cursor_left(&encoded), LINK_UNPACKED_MAX))
        return false;
    struct cursor input = cursor_of(escaped);
    cursor_unescape(&input, records);
    return cursor_ok(&input) && store_add_records(&cache->store, cursor_of(records), cache->thread);
}
