/* Guesses what a debugger will ask for next. A wrong guess costs bytes, never correctness. A zeroed one is ready. */
#pragma once

#include "transport/fetch.h"
#include "transport/link/store.h"
#include "transport/request.h"

#define FORECAST_HABITS_MAX 32

/* Sequential reading of memory or of a file. */
struct sweep {
    uint64_t next;      /* where the last read ended */
    uint64_t covered;   /* the length of the sweep so far */
    uint64_t requested; /* everything below has been asked for */
    uint64_t fd, count, stride;
};

struct forecast {
    /* What was asked in recent stops: a block, or a query. */
    struct habit {
        uint64_t stop, block;
        char query[192];
    } habits[FORECAST_HABITS_MAX];
    uint64_t stop;
    bool server_briefs;  /* it has FETCH_FEATURE */
    enum briefing phase; /* never BRIEF_STEPPING */

    /* In this stop. */
    bool asked_habits, asked_threads;
    unsigned read_misses, thread_misses, detail_misses, images;
    uint64_t fetched_end, fetch_size;
    struct sweep memory, file;
};

/* The cache was emptied. `ran` if the program was resumed. */
void forecast_restart(struct forecast *forecast, bool ran);

/* Every request passes here, hit or miss. */
void forecast_observe(struct forecast *forecast, const struct request *request);

/* Appends the items that are worth sending along with a request that the server must answer. */
void forecast_put_items(struct forecast *forecast, const struct request *request, const struct store *store,
                        struct buf *items);

/* Appends the items of the next fetch that should run ahead of the debugger, if one should. */
bool forecast_put_ahead(struct forecast *forecast, const struct request *request, struct buf *items);

/* Whether such a fetch has asked for what the request wants. */
bool forecast_covers(const struct forecast *forecast, const struct request *request);

void forecast_note_file_reply(struct forecast *forecast, const struct request *request, struct cursor reply);
void forecast_forget_file(struct forecast *forecast);

void fetch_put_packet(struct buf *items, char item, struct cursor packet);
