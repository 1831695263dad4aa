/* What the link knows of one stop: memory, and the replies to queries. A zeroed one is empty. Its size is bounded. */
#pragma once

#include "base/cursor.h"
#include "base/map.h"
#include "base/vec.h"

/* Addresses that have one reply. Of memory that cannot be read here, that which is shared has none. */
struct store_range {
    uint64_t start, end;
    struct buf reply;
};

struct store_ranges {
    VEC(struct store_range) list;
};

struct store {
    struct map blocks, replies;
    struct store_ranges unreadable, regions;
    size_t reply_bytes;
    bool is_volatile; /* the server has said that nothing stays true */
    bool has_stacks, has_images;
};

void store_clear(struct store *store);

/* Takes in the records of a FETCH_NOTIFICATION. `thread` names the selected thread. False if they are malformed. */
bool store_add_records(struct store *store, struct cursor records, const char *thread);

/* Appends the memory, if all of it is there. */
bool store_read(const struct store *store, uint64_t address, size_t len, struct buf *out);
bool store_has_block(const struct store *store, uint64_t address);
struct store_range *store_range_at(struct store_ranges *ranges, uint64_t address);

/* `thread` matters only if the request is a REQUEST_THREAD_QUERY. Replies are without run-length encoding. */
void store_put_reply(struct store *store, const char *thread, struct cursor request, struct cursor reply);
const struct buf *store_reply(const struct store *store, const char *thread, struct cursor request);
void store_drop_reply(struct store *store, const char *thread, struct cursor request);
void store_drop_file_replies(struct store *store);
