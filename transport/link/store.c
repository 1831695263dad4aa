#include "transport/link/store.h"

#include "base/search.h"
#include "transport/request.h"

enum {
    BLOCKS_MAX = (128 << 20) / FETCH_BLOCK,
    REPLY_BYTES_MAX = 32 << 20,
    RANGES_MAX = 0x20000,
    THREAD_TEXT_MAX = 48,
};

struct stored_reply {
    struct buf key, reply;
    bool of_file;
};

static void clear_blocks(struct store *store)
{
    size_t position = 0;
    for (void *block; (block = map_next(&store->blocks, &position));)
        free(block);
    map_free(&store->blocks);
    store->blocks = (struct map){0};
}

static size_t cost_of(const struct stored_reply *stored)
{
    return sizeof *stored + stored->key.capacity + stored->reply.capacity;
}

static void free_reply(struct store *store, struct stored_reply *stored)
{
    if (!stored)
        return;
    store->reply_bytes -= cost_of(stored);
    buf_free(&stored->key);
    buf_free(&stored->reply);
    free(stored);
}

static void clear_replies(struct store *store)
{
    size_t position = 0;
    for (struct stored_reply *stored; (stored = map_next(&store->replies, &position));)
        free_reply(store, stored);
    map_free(&store->replies);
    store->replies = (struct map){0};
}

void store_clear_ranges(struct store_ranges *ranges)
{
    VEC_EACH (range, &ranges->list)
        buf_free(&range->reply);
    VEC_FREE(&ranges->list);
}

void store_clear_file(struct store_file *file)
{
    buf_free(&file->status);
    buf_free(&file->bytes);
    buf_free(&file->end);
    *file = (struct store_file){0};
}

void store_clear(struct store *store)
{
    clear_blocks(store);
    clear_replies(store);
    store_clear_ranges(&store->unreadable);
    store_clear_ranges(&store->regions);
    store_clear_ranges(&store->code);
    store_clear_file(&store->file);
    *store = (struct store){0};
}

bool store_has_block(const struct store *store, uint64_t address)
{
    return map_get(&store->blocks, address / FETCH_BLOCK);
}

bool store_read(const struct store *store, uint64_t address, size_t len, struct buf *out)
{
    for (uint64_t at = align_down(address, FETCH_BLOCK); at < address + len; at += FETCH_BLOCK) {
        if (!store_has_block(store, at))
            return false;
    }
    while (len) {
        const uint8_t *block = map_get(&store->blocks, address / FETCH_BLOCK);
        size_t offset = address % FETCH_BLOCK, piece = min_u64(len, FETCH_BLOCK - offset);
        buf_put(out, block + offset, piece);
        address += piece;
        len -= piece;
    }
    return true;
}

static size_t count_starting_by(const struct store_ranges *ranges, uint64_t address)
{
    return COUNT_LEADING(i, ranges->list.count, ranges->list.items[i].start <= address);
}

struct store_range *store_range_at(const struct store_ranges *ranges, uint64_t address)
{
    size_t count = count_starting_by(ranges, address);
    return count && address < ranges->list.items[count - 1].end ? &ranges->list.items[count - 1] : NULL;
}

static uint64_t hash_of(const struct buf *key)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < key->len; i++)
        hash = (hash ^ key->data[i]) * 0x100000001b3;
    return hash;
}

static struct buf key_of(const char *thread, struct cursor request)
{
    struct buf key = {0};
    struct request parsed = request_parse(request);
    if (cursor_left(&parsed.object))
        request = parsed.object;
    if (parsed.kind == REQUEST_THREAD_QUERY) {
        struct cursor suffix = request;
        struct cursor bare = cursor_field(&suffix, ';');
        struct cursor tid = cursor_over_text(strchr(thread, '.') ? strchr(thread, '.') + 1 : thread);
        /* lldb names the thread in each packet, without its process. Naming the selected one changes nothing. */
        if (cursor_accept_text(&suffix, "thread:") && cursor_hex(&suffix) == cursor_hex(&tid) && cursor_ok(&tid) &&
            cursor_is(&suffix, ";"))
            request = bare;
        buf_put_text(&key, thread);
    }
    buf_put_byte(&key, 0);
    buf_put(&key, request.at, cursor_left(&request));
    return key;
}

void store_put_reply(struct store *store, const char *thread, struct cursor request, struct cursor reply)
{
    struct request parsed = request_parse(request);
    bool is_object = cursor_left(&parsed.object);
    if (store->is_volatile || cursor_peek(&reply) == 'E' ||
        (is_object && (parsed.address || !cursor_accept(&reply, 'l'))))
        return;
    if (store->reply_bytes > REPLY_BYTES_MAX)
        clear_replies(store);
    struct stored_reply *stored = xcalloc(1, sizeof *stored);
    stored->key = key_of(thread, request);
    stored->of_file = parsed.kind == REQUEST_FILE_READ;
    if (is_object)
        cursor_unescape(&reply, &stored->reply);
    else
        buf_put(&stored->reply, reply.at, cursor_left(&reply));
    store->reply_bytes += cost_of(stored);
    free_reply(store, map_remove(&store->replies, hash_of(&stored->key)));
    map_put(&store->replies, hash_of(&stored->key), stored);
}

const struct buf *store_reply(const struct store *store, const char *thread, struct cursor request)
{
    struct buf key = key_of(thread, request);
    const struct stored_reply *stored = map_get(&store->replies, hash_of(&key));
    bool found = stored && stored->key.len == key.len && !memcmp(stored->key.data, key.data, key.len);
    buf_free(&key);
    return found ? &stored->reply : NULL;
}

void store_drop_reply(struct store *store, const char *thread, struct cursor request)
{
    struct buf key = key_of(thread, request);
    free_reply(store, map_remove(&store->replies, hash_of(&key)));
    buf_free(&key);
}

void store_drop_files(struct store *store)
{
    store_clear_file(&store->file);
    VEC(uint64_t) hashes = {0};
    size_t position = 0;
    for (const struct stored_reply *stored; (stored = map_next(&store->replies, &position));) {
        if (stored->of_file)
            VEC_PUSH(&hashes, hash_of(&stored->key));
    }
    VEC_EACH (hash, &hashes)
        free_reply(store, map_remove(&store->replies, *hash));
    VEC_FREE(&hashes);
}

static struct cursor take_text(struct cursor *records)
{
    return cursor_slice(records, cursor_u32(records));
}

static void add_memory(struct store *store, struct cursor *records)
{
    uint64_t address = cursor_u64(records);
    struct cursor bytes = take_text(records);
    if (address % FETCH_BLOCK || cursor_left(&bytes) % FETCH_BLOCK)
        cursor_fail(records, "whole blocks");
    if (store->blocks.count > BLOCKS_MAX)
        clear_blocks(store);
    for (; cursor_ok(records) && cursor_left(&bytes); address += FETCH_BLOCK) {
        uint8_t *block = xrealloc(map_get(&store->blocks, address / FETCH_BLOCK), 1, FETCH_BLOCK);
        memcpy(block, cursor_take(&bytes, FETCH_BLOCK), FETCH_BLOCK);
        map_put(&store->blocks, address / FETCH_BLOCK, block);
    }
}

static void add_range(struct store_ranges *ranges, struct cursor *records, enum fetch_record kind)
{
    struct store_range range = {0};
    range.start = cursor_u64(records);
    range.end = cursor_u64(records);
    struct cursor reply =
        kind == RECORD_SHARED || kind == RECORD_CODE ? cursor_slice(records, kind == RECORD_CODE) : take_text(records);
    if (!cursor_ok(records) || store_range_at(ranges, range.start))
        return;
    if (ranges->list.count == RANGES_MAX)
        store_clear_ranges(ranges);
    buf_put(&range.reply, reply.at, cursor_left(&reply));
    size_t at = count_starting_by(ranges, range.start);
    VEC_PUSH(&ranges->list, range);
    struct store_range *place = &ranges->list.items[at];
    memmove(place + 1, place, (ranges->list.count - 1 - at) * sizeof *place);
    *place = range;
}

static void add_file(struct store_file *file, struct cursor *records)
{
    struct cursor status = take_text(records), bytes = take_text(records);
    store_clear_file(file);
    buf_put(&file->status, status.at, cursor_left(&status));
    buf_put(&file->bytes, bytes.at, cursor_left(&bytes));
    file->is_whole = cursor_u8(records);
}

static void add_elf_end(struct store_file *file, struct cursor *records)
{
    file->is_elf = true;
    file->end_offset = cursor_u64(records);
    struct cursor end = take_text(records);
    file->end.len = 0;
    buf_put(&file->end, end.at, cursor_left(&end));
}

static void add_reply(struct store *store, struct cursor *records, const char *selected)
{
    struct cursor thread = take_text(records);
    struct cursor request = take_text(records);
    struct cursor reply = take_text(records);
    if (!cursor_ok(records) || cursor_left(&thread) >= THREAD_TEXT_MAX)
        return;
    char name[THREAD_TEXT_MAX] = "";
    memcpy(name, thread.at, cursor_left(&thread));
    store_put_reply(store, *name ? name : selected, request, reply);
}

bool store_add_records(struct store *store, struct cursor records, const char *thread)
{
    while (cursor_left(&records)) {
        uint8_t kind = cursor_u8(&records);
        switch (kind) {
        case RECORD_MEMORY:
            add_memory(store, &records);
            break;
        case RECORD_HOLE:
        case RECORD_SHARED:
            add_range(&store->unreadable, &records, kind);
            break;
        case RECORD_REGION:
            add_range(&store->regions, &records, kind);
            break;
        case RECORD_CODE:
            add_range(&store->code, &records, kind);
            break;
        case RECORD_FILE:
            add_file(&store->file, &records);
            break;
        case RECORD_ELF:
            add_elf_end(&store->file, &records);
            break;
        case RECORD_VIEW:
            for (size_t i = 0; i < FETCH_VIEW_HANDLES; i++)
                store->file.next_handles[i] = cursor_u64(&records);
            break;
        case RECORD_REPLY:
            add_reply(store, &records, thread);
            break;
        case RECORD_VOLATILE:
            store_clear(store);
            store->is_volatile = true;
            break;
        case RECORD_STACKS:
            store->has_stacks = true;
            break;
        case RECORD_IMAGES:
            store->has_images = true;
            break;
        default:
            cursor_fail(&records, "a known record");
        }
    }
    return cursor_ok(&records);
}
