/* A byte stream to one peer, over a socket, pipes or a terminal, in bounded memory.
 * Handlers run only from the loop, never from inside a call made here, and may make any of these calls. */
#pragma once

#include <uv.h>

#include "base/buf.h"
#include "base/cursor.h"

/* With more than this unsent, the stream is congested: it delivers no input until the peer has caught up. */
#define STREAM_CONGESTED 0x40000

/* A write that finds more than this unsent ends the stream. */
#define STREAM_QUEUE_MAX 0x4000000

struct stream;

struct stream_handlers {
    /* Must consume some input, pause or close. It is called again with what it leaves, once the stream is not
     * congested: a reader that takes one frame a call is thereby safe from a peer that asks and never reads. */
    void (*on_input)(void *context, struct cursor *input);

    /* Congestion has ended. May be null. */
    void (*on_drained)(void *context);

    /* The peer is gone, for the reason given. No other call follows; the owner must still call stream_close. */
    void (*on_lost)(void *context, const char *reason);
};

/* Takes over the descriptors, which are the same for a socket, even if it fails. */
struct stream *stream_open(uv_loop_t *loop, int in_fd, int out_fd, const char *name, struct error *err);

/* Delivers input from now on. A second call hands the stream, with its unread input, to a new owner. */
void stream_start(struct stream *stream, const struct stream_handlers *handlers, void *context);

/* Sends at once what the system will take, and queues the rest. `bytes` must be whole frames, since a heartbeat may
 * come between two writes. A failure shows later, as on_lost. */
void stream_write(struct stream *stream, const void *bytes, size_t len);

/* Whoever writes without being asked, such as a program's output, should wait for on_drained while this holds. */
bool stream_congested(const struct stream *stream);

/* While paused, a stream delivers no input, and so does not see the end of it. */
void stream_pause(struct stream *stream, bool paused);

/* Sends what is queued, for a few seconds at most, then closes and frees the stream. No handler is called again.
 * The loop stays alive until that is done. */
void stream_close(struct stream *stream);

/* The peer, for messages. */
const char *stream_name(const struct stream *stream);

/* The rest is for the gate and rspd-link. */

/* Closes at once, dropping what is queued. */
void stream_abort(struct stream *stream);

/* Ends the stream but not its connection, whose socket it returns, or -1. Not from one of the stream's handlers unless
 * `unread`, which gets the input that was not delivered, is null. */
int stream_release(struct stream *stream, struct buf *unread);

/* Puts bytes back before the unread input. */
void stream_unread(struct stream *stream, const void *bytes, size_t len);

/* Delivers input even while congested. Of two ends that each wait for the other to read, one must. */
void stream_read_always(struct stream *stream);

/* Makes the stream report on_lost. */
void stream_fail(struct stream *stream, const char *reason);

/* Calls `on_closed` from inside stream_close. Null cancels. */
void stream_watch(struct stream *stream, void (*on_closed)(void *context), void *context);

/* Gives the peer up after LINK_BEATS_MISSED intervals without input. rspd's end, which `leads`, also sends the beats
 * and compresses what it writes (see link_protocol.h). */
void stream_use_link(struct stream *stream, unsigned interval_ms, bool leads);

/* Asks a link for a sign of life; stream_answered tells whether any input has come since. */
void stream_probe(struct stream *stream);
bool stream_answered(const struct stream *stream);
