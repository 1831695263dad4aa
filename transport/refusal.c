#include "transport/refusal.h"

#include <string.h>

#include "base/framer.h"
#include "transport/fetch.h"

#define REFUSAL_PACKETS_MAX 1000 /* lldb sends one for each variable of its environment */

/* gdb shows an error in answer to qSupported as a warning, and gives up at one in answer to vMustReplyEmpty. */
static bool answer_with_error(const struct refusal *refusal, struct cursor packet, struct buf *reply)
{
    buf_put_text(reply, "E.");
    for (const char *at = refusal->reason; *at; at++)
        buf_put_byte(reply, *at == '$' || *at == '#' || *at == '}' || *at == '*' ? '?' : (uint8_t)*at);
    return !cursor_is(&packet, "vMustReplyEmpty");
}

/* While it connects, lldb shows the text of no error, but it does show why a process ended. So it is told of a
 * process that has stopped for SIGALRM, which it resumes unasked, and which then exits for our reason. */
static bool answer_lldb(struct refusal *refusal, struct cursor packet, struct buf *reply)
{
    if (cursor_is(&packet, "qC")) {
        refusal->asked_for_process = true;
        buf_put_text(reply, "QC1");
    } else if (cursor_is(&packet, "?") && refusal->asked_for_process) {
        buf_put_text(reply, "T0ethread:1;");
    } else if (cursor_is(&packet, "qfThreadInfo")) {
        buf_put_text(reply, "m1");
    } else if (cursor_is(&packet, "qsThreadInfo")) {
        buf_put_text(reply, "l");
    } else if (cursor_is(&packet, "c") || cursor_peek(&packet) == 'C' || cursor_is(&packet, "k")) {
        buf_put_text(reply, "W01;description:");
        buf_put_hex_text(reply, refusal->reason);
        buf_put_byte(reply, ';');
        return false;
    } else if (cursor_is(&packet, "?") || cursor_peek(&packet) == 'm') {
        return answer_with_error(refusal, packet, reply);
    }
    return true;
}

/* It connects despite the errors, and does show the one for its launch or attach. */
static bool answer_lldb_without_process(const struct refusal *refusal, struct buf *reply)
{
    buf_put_text(reply, "E01;");
    buf_put_hex_text(reply, refusal->reason);
    return true;
}

/* All that `platform connect` shows of an answer is a description of the machine. */
static bool answer_platform(const struct refusal *refusal, struct buf *reply)
{
    buf_put_text(reply, "hostname:");
    buf_put_hex_text(reply, "REFUSED: ");
    buf_put_hex_text(reply, refusal->reason);
    buf_put_byte(reply, ';');
    return true;
}

struct cursor debuggers_packet(struct cursor packet)
{
    struct cursor items = packet;
    bool is_fetch = cursor_accept_text(&items, FETCH_PACKET);
    while (is_fetch && cursor_accept(&items, ';')) {
        int kind = cursor_u8(&items);
        uint64_t len = cursor_hex(&items);
        cursor_expect(&items, ':');
        struct cursor item = cursor_slice(&items, len);
        if (kind == FETCH_CLIENT && cursor_ok(&items))
            return item;
    }
    return packet;
}

bool refusal_answer(struct refusal *refusal, struct cursor packet, struct buf *out)
{
    struct buf reply = {0};
    static const char mark[] = "QThreadSuffixSupported"; /* which a link passes on with a later packet */
    refusal->is_lldb |= cursor_left(&packet) && memmem(packet.at, cursor_left(&packet), mark, strlen(mark));
    packet = debuggers_packet(packet);
    bool goes_on;
    if (refusal->is_lldb)
        goes_on = refusal->awaits_launch ? answer_lldb_without_process(refusal, &reply)
                                         : answer_lldb(refusal, packet, &reply);
    else
        goes_on = cursor_is(&packet, "qHostInfo") ? answer_platform(refusal, &reply)
                                                  : answer_with_error(refusal, packet, &reply);
    buf_put_text(out, refusal->no_acks ? "" : "+");
    frame_put(out, '$', reply.data, reply.len);
    buf_free(&reply);
    return goes_on && ++refusal->packets < REFUSAL_PACKETS_MAX;
}
