#include "target/mach/message.h"

#include <string.h>

#include "base/cursor.h"

enum {
    REQUEST_ID = 2405,
    IDENTITY_PROTECTED_ID = 2408,
    REPLY_ID_OFFSET = 100,
    DESCRIPTOR_PORT = 0,
    RIGHT_SEND = 17,
    RIGHT_SEND_ONCE = 18,
    REMOTE_RIGHT_MASK = 0x1f,
    NDR_SIZE = 8,
};

#define COMPLEX_BIT 0x80000000U

static uint32_t read_port_descriptor(struct cursor *in)
{
    uint32_t name = cursor_u32(in);
    cursor_take(in, 6);
    uint8_t disposition = cursor_u8(in);
    if (cursor_u8(in) != DESCRIPTOR_PORT || disposition != RIGHT_SEND)
        cursor_fail(in, "a send right");
    return name;
}

bool message_decode_request(const void *bytes, size_t len, struct exception_request *request)
{
    struct cursor in = cursor_over(bytes, len);
    *request = (struct exception_request){0};

    uint32_t bits = cursor_u32(&in);
    uint32_t size = cursor_u32(&in);
    request->reply.port = cursor_u32(&in);
    cursor_take(&in, 8); /* the local port and the voucher */
    uint32_t id = cursor_u32(&in);
    uint32_t descriptors = cursor_u32(&in);
    request->reply.id = id + REPLY_ID_OFFSET;
    request->is_identity_protected = id == IDENTITY_PROTECTED_ID && descriptors == 1;
    if (!(request->is_identity_protected || (id == REQUEST_ID && descriptors == 2)) || !(bits & COMPLEX_BIT) ||
        (bits & REMOTE_RIGHT_MASK) != RIGHT_SEND_ONCE)
        return false;

    if (request->is_identity_protected) {
        request->task_token = read_port_descriptor(&in);
        cursor_take(&in, NDR_SIZE);
        request->thread_id = cursor_u64(&in);
    } else {
        request->thread_port = read_port_descriptor(&in);
        request->task_port = read_port_descriptor(&in);
        cursor_take(&in, NDR_SIZE);
    }

    struct mach_exception *exception = &request->exception;
    exception->type = cursor_u32(&in);
    exception->count = cursor_u32(&in);
    if (exception->type == 0 || exception->count > COUNT(exception->codes))
        return false;
    for (uint32_t i = 0; i < exception->count; i++)
        exception->codes[i] = cursor_u64(&in);
    return cursor_ok(&in) && cursor_offset(&in) == size;
}

void message_encode_reply(struct exception_reply to, int result, uint8_t reply[EXCEPTION_REPLY_SIZE])
{
    memset(reply, 0, EXCEPTION_REPLY_SIZE);
    store_le(reply, 4, RIGHT_SEND_ONCE);
    store_le(reply + 4, 4, EXCEPTION_REPLY_SIZE);
    store_le(reply + 8, 4, to.port);
    store_le(reply + 20, 4, to.id);
    reply[28] = 1; /* the NDR record: integers are little-endian */
    store_le(reply + 32, 4, (uint32_t)result);
}
