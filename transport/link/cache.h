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

/* Whether replies to `x` start with `b`. */
void cache_mark_binary_reads(struct cache *cache, bool marked);

void cache_request(struct cache *cache, struct cursor packet);

/* A packet from the server, as it came. True if it is for the debugger, and the caller should pass it on. */
bool cache_reply(struct cache *cache, struct cursor packet);

/* What follows FETCH_NOTIFICATION, as it came. False if it is malformed. */
bool cache_fill(struct cache *cache, struct cursor encoded);

/* Drops what it holds. Time alone can make it stale, where something outside changes a file or kills the process. */
void cache_expire(struct cache *cache);

/* Sends what it has held back, and from now on only passes packets through. */
void cache_step_aside(struct cache *cache);
