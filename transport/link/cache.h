/* Answers a debugger from what the link has fetched, with the replies that rspd would give. No I/O.
 *
 * It works once acknowledgements have stopped, for a debugger that waits for each reply. It forgets everything at any
 * packet that is not known to leave it true, and steps aside for good when the debugger enters non-stop mode or sends
 * without waiting. The server withholds shared memory, and everything while a second process or any thread runs. */
#pragma once

#include "base/cursor.h"

struct cache;

/* It appends frames to the two buffers. */
struct cache *cache_new(struct buf *to_client, struct buf *to_server);
void cache_free(struct cache *cache);

/* From the reply to qSupported. */
struct server_features {
    bool marks_binary_reads; /* replies to `x` start with `b` */
    bool briefs;             /* it has FETCH_FEATURE */
};

void cache_set_features(struct cache *cache, struct server_features features);

void cache_request(struct cache *cache, struct cursor packet);

/* A packet from the server, as it came. True if it is for the debugger, and the caller should pass it on. */
bool cache_reply(struct cache *cache, struct cursor packet);

/* What follows FETCH_NOTIFICATION, as it came. False if it is malformed. */
bool cache_fill(struct cache *cache, struct cursor encoded);

/* The debugger is idle. Drops what it holds, which time alone can make stale, and sends what it has held back. */
void cache_expire(struct cache *cache);

/* Sends what it has held back, and from now on only passes packets through. */
void cache_step_aside(struct cache *cache);
