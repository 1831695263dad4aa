/* rspd's half of the link's bulk fetches, whose format is in transport/fetch.h. */
#pragma once

#include "rsp/client/packets.h"
#include "transport/fetch.h"

/* Shared by the files that answer one fetch. */
struct fetch {
    struct client *client;
    struct program *program; /* null if there is none */
    uint64_t tid;            /* of the selected thread */
    struct buf records;      /* not yet sent */
    size_t budget;           /* the bytes that may still be added */
    struct map sent;         /* blocks of memory */
    struct region region;    /* the last one looked up */
};

/* Runs a packet and adds its reply. Thread `tid` is selected meanwhile, unless that is 0. */
void fetch_add_reply(struct fetch *fetch, uint64_t tid, struct cursor request);

void PRINTF_LIKE(3, 4) fetch_add_query(struct fetch *fetch, uint64_t tid, const char *format, ...);

/* Adds the blocks that cover a range, up to the first that is unreadable or shared. */
void fetch_add_memory(struct fetch *fetch, uint64_t address, uint64_t len);

/* The same, and says why if the first block is not added. */
void fetch_add_asked_memory(struct fetch *fetch, uint64_t address, uint64_t len);

void fetch_flush(struct fetch *fetch);

/* `opened` is the reply to vFile:open. */
void fetch_add_file(struct fetch *fetch, struct cursor opened);
void fetch_add_briefing(struct fetch *fetch, enum briefing briefing);

/* These need a process. */
void fetch_add_code(struct fetch *fetch, bool at_any_cost);
uint64_t fetch_add_region(struct fetch *fetch, uint64_t address); /* at or above. Returns its end, or 0 if none */
void fetch_add_map(struct fetch *fetch, uint64_t address, uint64_t count);
void fetch_add_regions(struct fetch *fetch, uint64_t address);
void fetch_add_top(struct fetch *fetch);
void fetch_add_threads(struct fetch *fetch);
void fetch_add_for_each_thread(struct fetch *fetch, struct cursor query);
void fetch_add_stacks(struct fetch *fetch);
void fetch_add_images(struct fetch *fetch, uint64_t header, uint64_t count);
bool fetch_is_in_other_stack(struct fetch *fetch, uint64_t address);
