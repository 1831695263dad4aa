/* rspd's half of the link's bulk fetches, whose format is in transport/fetch.h. */
#pragma once

#include "rsp/client/packets.h"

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

/* Adds the blocks that cover a range, up to the first that is unreadable or shared. */
void fetch_add_memory(struct fetch *fetch, uint64_t address, uint64_t len);

/* The same, and says why if the first block is not added. */
void fetch_add_asked_memory(struct fetch *fetch, uint64_t address, uint64_t len);

void fetch_flush(struct fetch *fetch);

/* These need a process. */
void fetch_add_regions(struct fetch *fetch, uint64_t address);
void fetch_add_top(struct fetch *fetch);
void fetch_add_threads(struct fetch *fetch);
void fetch_add_for_each_thread(struct fetch *fetch, struct cursor query);
void fetch_add_stacks(struct fetch *fetch);
void fetch_add_images(struct fetch *fetch, uint64_t header, uint64_t count);
bool fetch_is_in_other_stack(struct fetch *fetch, uint64_t address);
