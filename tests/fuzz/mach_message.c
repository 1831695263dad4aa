/* Covers: server/target/mach/message.c */
/* Any process that inherits the exception port can send to it. Whatever is accepted must be exactly what MIG would
 * have laid out, and must be answerable. */
#include <assert.h>

#include "target/mach/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct exception_request request;
    if (!message_decode_request(data, size, &request))
        return 0;

    const struct mach_exception *exception = &request.exception;
    size_t codes_at = request.is_identity_protected ? 64 : 68;
    assert(exception->count <= 2 && size >= codes_at + 8 * (size_t)exception->count);
    if (request.is_identity_protected)
        assert(request.task_token == load_le(data + 28, 4) && request.thread_id == load_le(data + 48, 8));
    else
        assert(request.thread_port == load_le(data + 28, 4) && request.task_port == load_le(data + 40, 4));
    assert(exception->type == load_le(data + codes_at - 8, 4));
    for (size_t i = 0; i < 2; i++)
        assert(exception->codes[i] == (i < exception->count ? load_le(data + codes_at + 8 * i, 8) : 0));

    uint8_t reply[EXCEPTION_REPLY_SIZE];
    message_encode_reply(request.reply, 0, reply);
    assert(load_le(reply + 8, 4) == load_le(data + 8, 4) && load_le(reply + 20, 4) == load_le(data + 20, 4) + 100);
    return 0;
}
