#include "transport/refusal.h"

#include "base/framer.h"

#define REFUSAL_PACKETS_MAX 100

static void put_reason(const struct refusal *refusal, struct buf *reply)
{
    buf_put_text(reply, "E.");
    for (const char *at = refusal->reason; *at; at++)
        buf_put_byte(reply, *at == '$' || *at == '#' || *at == '}' || *at == '*' ? '?' : (uint8_t)*at);
}

bool refusal_answer(struct refusal *refusal, struct cursor packet, struct buf *out)
{
    struct buf reply = {0};
    bool goes_on = !cursor_is(&packet, "vMustReplyEmpty");
    put_reason(refusal, &reply);
    buf_put_byte(out, '+');
    frame_put(out, '$', reply.data, reply.len);
    buf_free(&reply);
    return goes_on && ++refusal->packets < REFUSAL_PACKETS_MAX;
}
