#include "transport/link/forecast.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/framer.h"
#include "transport/fetch.h"

enum {
    HABIT_STOPS = 5, /* a habit lasts this many stops */
    HABIT_READ_MAX = 2 * FETCH_BLOCK,
    AROUND_MISS = 4 * FETCH_BLOCK,
    AROUND_MISS_MAX = 0x40000,
    MISSES_BEFORE_STACKS = 2,
    IMAGES_FIRST = 4,
    IMAGES_MAX = 64,
    REGIONS_FIRST = 64,
    REGIONS_MAX = 0x4000,

    SWEEP_MIN = 0x8000,
    SWEEP_PIECE = 0x20000,
    SWEEP_AHEAD_MAX = 0x180000, /* what a cable of 30 MB/s holds over a round trip of 50 ms */
    FILE_STRIDE_MIN = 512,
    FILE_READS_PER_FETCH = 256,
};

void fetch_put_packet(struct buf *items, char item, struct cursor packet)
{
    buf_printf(items, ";%c%zx:", item, cursor_left(&packet));
    buf_put(items, packet.at, cursor_left(&packet));
}

static void put_memory(struct buf *items, uint64_t address, uint64_t len)
{
    buf_printf(items, ";%c%" PRIx64 ",%" PRIx64, FETCH_MEMORY, address, len);
}

void forecast_restart(struct forecast *forecast, bool ran)
{
    forecast->stop += ran;
    /* After a write the debugger is in the middle of something, and will not start over. */
    forecast->asked_habits = !ran && forecast->phase != BRIEF_OPENING;
    forecast->asked_threads = false;
    forecast->read_misses = forecast->thread_misses = forecast->detail_misses = forecast->images = 0;
    forecast->fetched_end = forecast->fetch_size = 0;
    forecast->memory = forecast->file = (struct sweep){0};
}

static bool habit_is_alive(const struct forecast *forecast, const struct habit *habit)
{
    return (habit->block || habit->query[0]) && forecast->stop - habit->stop <= HABIT_STOPS;
}

/* What comes first in a stop is what every stop needs, so a stop's later requests do not push its earlier ones out. */
static void note_habit(struct forecast *forecast, struct habit habit)
{
    struct habit *oldest = &forecast->habits[0];
    for (struct habit *known = oldest; known < forecast->habits + FORECAST_HABITS_MAX; known++) {
        if (known->block == habit.block && !strcmp(known->query, habit.query)) {
            known->stop = forecast->stop;
            return;
        }
        if (habit_is_alive(forecast, oldest) && (!habit_is_alive(forecast, known) || known->stop < oldest->stop))
            oldest = known;
    }
    if (!habit_is_alive(forecast, oldest) || oldest->stop < forecast->stop) {
        *oldest = habit;
        oldest->stop = forecast->stop;
    }
}

static void follow_memory(struct sweep *sweep, const struct request *request)
{
    if (request->address != sweep->next)
        *sweep = (struct sweep){0};
    sweep->covered += request->length;
    sweep->next = request->address + request->length;
}

static void follow_file(struct sweep *sweep, const struct request *request)
{
    if (request->fd != sweep->fd || request->length != sweep->count || request->address != sweep->next)
        *sweep = (struct sweep){.fd = request->fd, .count = request->length};
}

static bool asks_thread_details(const struct request *request)
{
    struct cursor packet = request->packet;
    return cursor_accept_text(&packet, "jThreadExtendedInfo:{");
}

static bool is_habit_forming(const struct request *request)
{
    struct cursor packet = request->packet;
    return request->kind == REQUEST_THREAD_QUERY ||
           (request->kind == REQUEST_QUERY && (cursor_is(&packet, "qShlibInfoAddr") || asks_thread_details(request) ||
                                               cursor_accept_text(&packet, "qXfer:libraries-svr4:read::0,")));
}

void forecast_observe(struct forecast *forecast, const struct request *request)
{
    struct habit habit = {0};
    struct cursor packet = request->packet;
    if (request->kind == REQUEST_START) {
        forecast->phase = BRIEF_OPENING;
    } else if (request->kind == REQUEST_RESUME && forecast->phase == BRIEF_OPENING) {
        forecast->phase = BRIEF_LOADING;
    } else if (request->kind == REQUEST_LISTING && forecast->phase == BRIEF_LOADING) {
        forecast->phase = BRIEF_RUNNING;
    }
    if (request->kind == REQUEST_READ) {
        follow_memory(&forecast->memory, request);
        uint64_t end = request->length <= HABIT_READ_MAX ? request->address + request->length : 0;
        for (habit.block = align_down(request->address, FETCH_BLOCK); habit.block < end; habit.block += FETCH_BLOCK)
            note_habit(forecast, habit);
    } else if (request->kind == REQUEST_FILE_READ) {
        follow_file(&forecast->file, request);
    } else if (is_habit_forming(request) && cursor_left(&packet) < sizeof habit.query) {
        memcpy(habit.query, packet.at, cursor_left(&packet));
        note_habit(forecast, habit);
    }
}

static void put_habits(struct forecast *forecast, const struct request *request, struct buf *items)
{
    forecast->asked_habits = true;
    if (forecast->server_briefs)
        buf_printf(items, ";%c%x", FETCH_BRIEFING, request->is_step ? BRIEF_STEPPING : forecast->phase);
    else
        buf_printf(items, ";%c", FETCH_TOP);
    for (const struct habit *habit = forecast->habits; habit < forecast->habits + FORECAST_HABITS_MAX; habit++) {
        if (!habit_is_alive(forecast, habit))
            continue;
        if (habit->block)
            put_memory(items, habit->block, FETCH_BLOCK);
        else if (!cursor_is(&request->packet, habit->query))
            fetch_put_packet(items, FETCH_QUERY, cursor_over_text(habit->query));
    }
}

/* The blocks around a miss, and twice as many each time the debugger runs off their end. */
static void put_surroundings(struct forecast *forecast, const struct request *request, const struct store *store,
                             struct buf *items)
{
    uint64_t start = align_down(request->address, FETCH_BLOCK), end = request->address + request->length;
    bool runs_on = forecast->fetch_size && start <= forecast->fetched_end && end > forecast->fetched_end;
    forecast->fetch_size = runs_on ? min_u64(forecast->fetch_size * 4, AROUND_MISS_MAX) : AROUND_MISS;
    forecast->fetched_end = align_up(end, FETCH_BLOCK) + forecast->fetch_size;
    if (start >= FETCH_BLOCK && !store_has_block(store, start - FETCH_BLOCK))
        put_memory(items, start - FETCH_BLOCK, FETCH_BLOCK);
    put_memory(items, start, forecast->fetched_end - start);
}

static void put_for_read(struct forecast *forecast, const struct request *request, const struct store *store,
                         struct buf *items)
{
    if (request->length >= SWEEP_MIN)
        return;
    put_surroundings(forecast, request, store, items);
    if (++forecast->read_misses <= MISSES_BEFORE_STACKS && request->address % FETCH_BLOCK)
        return;
    /* The more images a debugger has read from memory, the more it is going to. */
    forecast->images = store->has_images ? (unsigned)min_u64(forecast->images * 2, IMAGES_MAX) : IMAGES_FIRST;
    bool wants_stacks = !store->has_stacks && forecast->read_misses > MISSES_BEFORE_STACKS;
    buf_printf(items, ";%c%" PRIx64 ",%x,%x", FETCH_NEAR, request->address, forecast->images, wants_stacks);
}

static void put_whole_object(const struct request *request, struct buf *items)
{
    struct buf query = {0};
    buf_put(&query, request->object.at, cursor_left(&request->object));
    buf_put_text(&query, FETCH_WHOLE_OBJECT);
    fetch_put_packet(items, FETCH_QUERY, cursor_over(query.data, query.len));
    buf_free(&query);
}

static bool is_about_a_thread(const struct request *request)
{
    return request->kind == REQUEST_SELECT || cursor_peek(&request->packet) == 'T';
}

/* A debugger that asks about one mapping after another is listing them all. */
static void put_regions(const struct forecast *forecast, const struct request *request, const struct store *store,
                        struct buf *items)
{
    bool runs_on = request->address && store_range_at(&store->regions, request->address - 1);
    if (forecast->server_briefs && (runs_on || !request->address))
        buf_printf(items, ";%c%" PRIx64 ",%x", FETCH_MAP, request->address,
                   store->regions.list.count >= REGIONS_FIRST ? REGIONS_MAX : REGIONS_FIRST);
    else
        buf_printf(items, ";%c%" PRIx64, FETCH_REGIONS, request->address);
}

void forecast_put_items(struct forecast *forecast, const struct request *request, const struct store *store,
                        struct buf *items)
{
    if (request->kind == REQUEST_RESUME || request->kind == REQUEST_START) {
        if (forecast->server_briefs)
            put_habits(forecast, request, items);
        return;
    }
    if (request->kind == REQUEST_REGION)
        put_regions(forecast, request, store, items);
    if (request->kind == REQUEST_INSERT && forecast->server_briefs && !store->code.list.count)
        buf_printf(items, ";%c", FETCH_CODE);
    if (request->only_reads && forecast->server_briefs)
        buf_printf(items, ";%c", FETCH_FILE);
    if (cursor_left(&request->object) && !request->address && request->length < PACKET_MAX / 2 &&
        (forecast->server_briefs || request->kind == REQUEST_LISTING || !request->is_noted))
        put_whole_object(request, items);
    if ((request->kind == REQUEST_READ || request_is_query(request)) && !forecast->asked_habits)
        put_habits(forecast, request, items);
    if (request->kind == REQUEST_READ)
        put_for_read(forecast, request, store, items);
    if (asks_thread_details(request) && ++forecast->detail_misses == 2)
        fetch_put_packet(items, FETCH_EACH, request->packet);
    /* A debugger that turns to another thread, and then to yet another, is going through them all. */
    if (is_about_a_thread(request) && ++forecast->thread_misses > 1 && !forecast->asked_threads) {
        forecast->asked_threads = true;
        buf_printf(items, ";%c;%c", FETCH_THREADS, FETCH_STACKS);
    }
}

static bool put_memory_ahead(struct sweep *sweep, const struct request *request, struct buf *items)
{
    if (sweep->covered < SWEEP_MIN || request->length > PACKET_MAX)
        return false;
    uint64_t ahead = min_u64(4 * (sweep->covered - request->length), SWEEP_AHEAD_MAX);
    sweep->requested = max_u64(sweep->requested, align_down(request->address, FETCH_BLOCK));
    if (sweep->requested >= sweep->next + ahead)
        return false;
    uint64_t piece = ahead ? SWEEP_PIECE : min_u64(align_up(sweep->next, FETCH_BLOCK) - sweep->requested, SWEEP_PIECE);
    put_memory(items, sweep->requested, piece);
    sweep->requested += piece;
    return true;
}

static bool put_file_ahead(struct sweep *sweep, const struct request *request, struct buf *items)
{
    /* The server may return less than it is asked for, so offsets can be foreseen only once two replies agree. */
    if (sweep->stride < FILE_STRIDE_MIN || sweep->stride > PACKET_MAX || sweep->covered < 2 * sweep->stride)
        return false;
    uint64_t ahead = min_u64(4 * sweep->covered, max_u64(SWEEP_AHEAD_MAX, 2 * sweep->stride));
    sweep->requested = max_u64(sweep->requested, request->address + sweep->stride);
    if (sweep->requested > request->address + ahead)
        return false;
    uint64_t end = sweep->requested + min_u64(ahead, SWEEP_PIECE);
    for (int i = 0; i < FILE_READS_PER_FETCH && sweep->requested < end; i++, sweep->requested += sweep->stride) {
        char read[80];
        snprintf(read, sizeof read, "vFile:pread:%" PRIx64 ",%" PRIx64 ",%" PRIx64, sweep->fd, sweep->count,
                 sweep->requested);
        fetch_put_packet(items, FETCH_QUERY, cursor_over_text(read));
    }
    return true;
}

bool forecast_put_ahead(struct forecast *forecast, const struct request *request, struct buf *items)
{
    if (request->kind == REQUEST_READ)
        return put_memory_ahead(&forecast->memory, request, items);
    return request->kind == REQUEST_FILE_READ && put_file_ahead(&forecast->file, request, items);
}

bool forecast_covers(const struct forecast *forecast, const struct request *request)
{
    if (request->kind == REQUEST_READ)
        return request->address + request->length <= forecast->memory.requested;
    return request->kind == REQUEST_FILE_READ && request->address < forecast->file.requested;
}

void forecast_note_file_reply(struct forecast *forecast, const struct request *request, struct cursor reply)
{
    struct sweep *sweep = &forecast->file;
    uint64_t got = cursor_accept(&reply, 'F') ? min_u64(cursor_hex(&reply), request->length) : 0;
    if (got != sweep->stride)
        sweep->requested = sweep->covered = 0;
    sweep->stride = got;
    sweep->covered += got;
    sweep->next = request->address + got;
}

void forecast_forget_file(struct forecast *forecast)
{
    forecast->file = (struct sweep){0};
}
