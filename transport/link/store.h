/* What the link knows of one stop: memory, and the replies to queries. A zeroed one is empty. Its size is bounded. */
#pragma once

#include "base/cursor.h"
#include "base/map.h"
#include "base/vec.h"
#include "transport/fetch.h"

/* Addresses that have one reply. Of memory that cannot be read here, that which is shared has none. */
struct store_range {
    uint64_t start, end;
    struct buf reply;
};

struct store_ranges {
    VEC(struct store_range) list; /* by rising start */
};

/* The file that was opened last. Each byte is given out once, so that a debugger which asks again sees a change.
 * Not so in an ELF file, which is read back and forth. */
struct store_file {
    struct buf status, bytes, end;
    uint64_t fd, read_to, end_offset;
    bool is_whole, is_elf;
    uint64_t next_handles[FETCH_VIEW_HANDLES]; /* of RECORD_VIEW, or zeros */
};

struct store {
    struct map blocks, replies;
    struct store_ranges unreadable, regions;
    struct store_ranges code; /* each reply is one byte: the kind of breakpoint that is sure to be accepted */
    struct store_file file;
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
struct store_range *store_range_at(const struct store_ranges *ranges, uint64_t address);
void store_clear_ranges(struct store_ranges *ranges);

/* `thread` matters only if the request is a REQUEST_THREAD_QUERY. Replies are without run-length encoding, and errors
 * are not kept. An object of qXfer is kept if it came whole, and any piece of it finds all of it, unescaped. */
void store_put_reply(struct store *store, const char *thread, struct cursor request, struct cursor reply);
const struct buf *store_reply(const struct store *store, const char *thread, struct cursor request);
void store_drop_reply(struct store *store, const char *thread, struct cursor request);
void store_drop_files(struct store *store);
void store_clear_file(struct store_file *file);
