#include "transport/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/framer.h"
#include "base/log.h"
#include "transport/link_protocol.h"

enum {
    READ_SIZE = 0x10000,
    FLUSH_MS = 5000,
    /* Closing a TCP socket that then receives a byte resets it, and the peer may lose our last words. */
    LAST_WORDS_MS = 200,
    KEEPALIVE_IDLE_SECONDS = 15,
    KEEPALIVE_INTERVAL_SECONDS = 5,
    KEEPALIVE_PROBES = 4,
};

/* One descriptor. A regular file or /dev/null cannot be polled, so it has no handle and is used directly. */
struct channel {
    union {
        uv_handle_t handle;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
        uv_tty_t tty;
    };
    bool polled;
    int fd, first_flags;
};

struct stream {
    struct channel in, separate_out, *out;
    uv_idle_t later;
    uv_timer_t timer; /* the heartbeat, and then the deadline for closing */
    int open_handles;
    char *name;

    const struct stream_handlers *handlers;
    void *context;
    void (*on_closed)(void *context);
    void *watcher;

    struct buf unread;
    size_t unread_offset;
    struct buf put_back;        /* goes before `unread` */
    struct buf sending, queued; /* libuv holds the first while a write is under way */
    uv_write_t write_request;

    bool paused, reads_always, reading, at_end, closing, destroyed, write_failed;
    char loss[128]; /* why the peer is gone */

    bool leads, answered;
    unsigned silent_beats;
    struct link_compressor compressor;
};

static void update(struct stream *stream);
static void continue_closing(struct stream *stream);

static void on_handle_closed(uv_handle_t *handle)
{
    struct stream *stream = handle->data;
    if (--stream->open_handles)
        return;
    buf_free(&stream->unread);
    buf_free(&stream->put_back);
    buf_free(&stream->sending);
    buf_free(&stream->queued);
    link_compressor_free(&stream->compressor);
    free(stream->name);
    free(stream);
}

static void close_channel(struct channel *channel)
{
    if (!channel->polled) {
        close(channel->fd);
        return;
    }
    if (channel->handle.type == UV_TTY)
        uv_tty_set_mode(&channel->tty, UV_TTY_MODE_NORMAL);
    /* Whoever started us may share the open file, and expects it to block as before. */
    fcntl(channel->fd, F_SETFL, channel->first_flags);
    if (uv_fileno(&channel->handle, &(uv_os_fd_t){0}) != 0) /* libuv could not take it over */
        close(channel->fd);
    uv_close(&channel->handle, on_handle_closed);
}

static void destroy(struct stream *stream)
{
    if (stream->destroyed)
        return;
    stream->destroyed = true;
    if (stream->out != &stream->in)
        close_channel(stream->out);
    close_channel(&stream->in);
    uv_close((uv_handle_t *)&stream->later, on_handle_closed);
    uv_close((uv_handle_t *)&stream->timer, on_handle_closed);
}

static size_t unsent(const struct stream *stream)
{
    return stream->sending.len + stream->queued.len;
}

bool stream_congested(const struct stream *stream)
{
    return unsent(stream) > STREAM_CONGESTED;
}

static bool takes_input(const struct stream *stream)
{
    return stream->handlers && !stream->paused && !stream->loss[0] &&
           (stream->reads_always || !stream_congested(stream));
}

static bool has_unread(const struct stream *stream)
{
    return stream->put_back.len || stream->unread_offset < stream->unread.len;
}

static void merge_put_back(struct stream *stream)
{
    if (stream->unread_offset < stream->unread.len)
        buf_put(&stream->put_back, stream->unread.data + stream->unread_offset,
                stream->unread.len - stream->unread_offset);
    buf_free(&stream->unread);
    stream->unread = stream->put_back;
    stream->unread_offset = 0;
    stream->put_back = (struct buf){0};
}

static void deliver(struct stream *stream)
{
    while (takes_input(stream) && has_unread(stream)) {
        if (stream->put_back.len)
            merge_put_back(stream);
        struct cursor input =
            cursor_over(stream->unread.data + stream->unread_offset, stream->unread.len - stream->unread_offset);
        stream->handlers->on_input(stream->context, &input);
        stream->unread_offset = stream->unread.len - cursor_left(&input);
    }
    if (stream->at_end && !has_unread(stream) && !stream->loss[0])
        copy_text(stream->loss, sizeof stream->loss, "the connection was closed");
    if (stream->loss[0] && stream->handlers) {
        const struct stream_handlers *handlers = stream->handlers;
        stream->handlers = NULL;
        handlers->on_lost(stream->context, stream->loss);
    }
    update(stream);
}

static void on_allocate(uv_handle_t *handle, size_t suggested UNUSED, uv_buf_t *space)
{
    struct stream *stream = handle->data;
    stream->unread.len = 0;
    *space = uv_buf_init((char *)buf_extend(&stream->unread, READ_SIZE), READ_SIZE);
    stream->unread.len = stream->unread_offset = 0;
}

static void on_read(uv_stream_t *handle, ssize_t got, const uv_buf_t *space UNUSED)
{
    struct stream *stream = handle->data;
    stream->at_end = got < 0;
    if (stream->closing) {
        if (stream->at_end)
            continue_closing(stream);
        return;
    }
    if (got > 0) {
        stream->unread.len = (size_t)got;
        stream->silent_beats = 0;
        stream->answered = true;
    } else if (got < 0 && got != UV_EOF) {
        if (got == UV_ENOMEM || got == UV_ENOBUFS) /* not the peer's doing, so it is told even of a stranger */
            log_notice("cannot read from %s: %s", stream->name, uv_strerror((int)got));
        stream_fail(stream, uv_strerror((int)got));
    }
    deliver(stream);
}

static void on_later(uv_idle_t *idle)
{
    struct stream *stream = idle->data;
    if (stream->in.polled || !stream->reading) {
        deliver(stream);
        return;
    }
    uv_buf_t space;
    on_allocate(&stream->in.handle, READ_SIZE, &space);
    ssize_t got = read(stream->in.fd, space.base, space.len);
    on_read(&stream->in.stream, got > 0 ? got : UV_EOF, &space);
}

static void set_reading(struct stream *stream, bool reading)
{
    if (stream->in.polled && reading && !stream->reading)
        uv_read_start(&stream->in.stream, on_allocate, on_read);
    else if (stream->in.polled && !reading && stream->reading)
        uv_read_stop(&stream->in.stream);
    stream->reading = reading;
}

/* Reads only when nothing is left over, and comes back from the loop for what cannot be delivered here. */
static void update(struct stream *stream)
{
    if (stream->closing)
        return;
    set_reading(stream, takes_input(stream) && !has_unread(stream) && !stream->at_end);
    bool has_work = takes_input(stream) && (!stream->reading || !stream->in.polled);
    if (has_work || (stream->handlers && stream->loss[0]))
        uv_idle_start(&stream->later, on_later);
    else
        uv_idle_stop(&stream->later);
}

void stream_fail(struct stream *stream, const char *reason)
{
    if (!stream->loss[0])
        copy_text(stream->loss, sizeof stream->loss, reason);
    update(stream);
}

/* A peer that has closed may have said something first, so the end of its input is left to report the loss. */
static void fail_writing(struct stream *stream, int code)
{
    stream->write_failed = true;
    stream->sending.len = stream->queued.len = 0;
    bool input_will_end = stream->out == &stream->in && (code == UV_EPIPE || code == UV_ECONNRESET);
    if (!input_will_end || stream->paused)
        stream_fail(stream, uv_strerror(code));
}

static void send_queued(struct stream *stream);

static void on_written(uv_write_t *request, int status)
{
    struct stream *stream = request->handle->data;
    if (stream->destroyed)
        return;
    bool was_congested = stream_congested(stream);
    buf_free(&stream->sending);
    if (status < 0)
        fail_writing(stream, status);
    send_queued(stream);
    if (stream->closing)
        continue_closing(stream);
    else if (was_congested && !stream_congested(stream) && stream->handlers && stream->handlers->on_drained)
        stream->handlers->on_drained(stream->context);
    update(stream);
}

static void send_queued(struct stream *stream)
{
    if (stream->sending.len || !stream->queued.len)
        return;
    stream->sending = stream->queued;
    stream->queued = (struct buf){0};
    uv_buf_t bytes = uv_buf_init((char *)stream->sending.data, (unsigned)stream->sending.len);
    int code = uv_write(&stream->write_request, &stream->out->stream, &bytes, 1, on_written);
    if (code < 0)
        fail_writing(stream, code);
}

/* The number of bytes taken, or a libuv error. */
static int try_write(struct channel *out, const uint8_t *bytes, size_t len)
{
    if (out->polled) {
        uv_buf_t all = uv_buf_init((char *)bytes, (unsigned)len);
        int sent = uv_try_write(&out->stream, &all, 1);
        return sent == UV_EAGAIN ? 0 : sent;
    }
    for (size_t done = 0; done < len;) {
        ssize_t sent = write(out->fd, bytes + done, len - done);
        if (sent < 0)
            return uv_translate_sys_error(errno);
        done += (size_t)sent;
    }
    return (int)len;
}

void stream_write(struct stream *stream, const void *bytes, size_t len)
{
    if (stream->write_failed || !len)
        return;
    if (unsent(stream) > STREAM_QUEUE_MAX) {
        stream_fail(stream, "the peer does not read what it is sent");
        return;
    }
    const struct buf *packed = stream->leads ? link_compress(&stream->compressor, bytes, len) : NULL;
    if (packed) {
        bytes = packed->data;
        len = packed->len;
    }
    int sent = unsent(stream) ? 0 : try_write(stream->out, bytes, len);
    if (sent < 0) {
        fail_writing(stream, sent);
    } else if ((size_t)sent < len) {
        buf_put(&stream->queued, (const uint8_t *)bytes + sent, len - (size_t)sent);
        send_queued(stream);
        update(stream);
    }
}

static void on_deadline(uv_timer_t *timer)
{
    destroy(timer->data);
}

static void continue_closing(struct stream *stream)
{
    if (unsent(stream))
        return;
    bool is_tcp = stream->in.polled && stream->in.handle.type == UV_TCP;
    if (!is_tcp || stream->at_end || stream->loss[0] || shutdown(stream->in.fd, SHUT_WR) < 0) {
        destroy(stream);
        return;
    }
    set_reading(stream, true);
    uv_timer_start(&stream->timer, on_deadline, LAST_WORDS_MS, 0);
}

static void begin_closing(struct stream *stream)
{
    stream->closing = true;
    stream->handlers = NULL;
    set_reading(stream, false);
    uv_idle_stop(&stream->later);
    if (stream->on_closed)
        stream->on_closed(stream->watcher);
}

void stream_close(struct stream *stream)
{
    begin_closing(stream);
    uv_timer_start(&stream->timer, on_deadline, FLUSH_MS, 0);
    continue_closing(stream);
}

void stream_abort(struct stream *stream)
{
    begin_closing(stream);
    destroy(stream);
}

int stream_release(struct stream *stream, struct buf *unread)
{
    int fd = fcntl(stream->in.fd, F_DUPFD_CLOEXEC, 0);
    if (unread) {
        merge_put_back(stream);
        buf_put(unread, stream->unread.data, stream->unread.len);
    }
    stream_abort(stream);
    return fd;
}

static void set_tcp_option(int fd, int option, int value)
{
    setsockopt(fd, IPPROTO_TCP, option, &value, sizeof value);
}

static int open_tcp(struct channel *channel)
{
    int code = uv_tcp_open(&channel->tcp, channel->fd);
    if (code < 0)
        return code;
    uv_tcp_nodelay(&channel->tcp, true);
    uv_tcp_keepalive(&channel->tcp, true, KEEPALIVE_IDLE_SECONDS);
    set_tcp_option(channel->fd, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_tcp_option(channel->fd, TCP_KEEPCNT, KEEPALIVE_PROBES);
    return 0;
}

static int open_channel(struct stream *stream, uv_loop_t *loop, struct channel *channel, int fd)
{
    int code = 0;
    channel->fd = fd;
    channel->first_flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    switch (uv_guess_handle(fd)) {
    case UV_FILE:
        break;
    case UV_TCP:
        channel->polled = uv_tcp_init(loop, &channel->tcp) == 0;
        code = open_tcp(channel);
        break;
    case UV_TTY:
        code = uv_tty_init(loop, &channel->tty, fd, 0);
        channel->polled = code == 0;
        if (channel->polled)
            code = uv_tty_set_mode(&channel->tty, UV_TTY_MODE_IO);
        break;
    case UV_NAMED_PIPE:
        channel->polled = uv_pipe_init(loop, &channel->pipe, false) == 0;
        code = uv_pipe_open(&channel->pipe, fd);
        break;
    default:
        code = UV_EBADF;
    }
    channel->handle.data = stream;
    stream->open_handles += channel->polled;
    return code;
}

static void on_broken_pipe(int signal UNUSED)
{
}

/* A handler, unlike SIG_IGN, is not passed on to a program that we launch. */
static void survive_broken_pipes(void)
{
    struct sigaction action;
    if (sigaction(SIGPIPE, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
        sigaction(SIGPIPE, &(struct sigaction){.sa_handler = on_broken_pipe, .sa_flags = SA_RESTART}, NULL);
}

struct stream *stream_open(uv_loop_t *loop, int in_fd, int out_fd, const char *name, struct error *err)
{
    survive_broken_pipes();
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->name = xstrdup(name);
    uv_idle_init(loop, &stream->later);
    uv_timer_init(loop, &stream->timer);
    stream->later.data = stream->timer.data = stream;
    stream->open_handles = 2;
    stream->out = out_fd == in_fd ? &stream->in : &stream->separate_out;

    int first_out_flags = fcntl(out_fd, F_GETFL);
    int in_code = open_channel(stream, loop, &stream->in, in_fd);
    int out_code = out_fd == in_fd ? 0 : open_channel(stream, loop, stream->out, out_fd);
    stream->out->first_flags = first_out_flags;
    if (in_code < 0 || out_code < 0) {
        error_set(err, ERROR_SYSTEM, "cannot use %s: %s", name, uv_strerror(in_code < 0 ? in_code : out_code));
        stream_abort(stream);
        return NULL;
    }
    return stream;
}

void stream_start(struct stream *stream, const struct stream_handlers *handlers, void *context)
{
    stream->handlers = handlers;
    stream->context = context;
    update(stream);
}

void stream_pause(struct stream *stream, bool paused)
{
    stream->paused = paused;
    update(stream);
}

void stream_read_always(struct stream *stream)
{
    stream->reads_always = true;
    update(stream);
}

const char *stream_name(const struct stream *stream)
{
    return stream->name;
}

void stream_unread(struct stream *stream, const void *bytes, size_t len)
{
    struct buf later = stream->put_back;
    stream->put_back = (struct buf){0};
    buf_put(&stream->put_back, bytes, len);
    buf_put(&stream->put_back, later.data, later.len);
    buf_free(&later);
    update(stream);
}

void stream_watch(struct stream *stream, void (*on_closed)(void *context), void *context)
{
    stream->on_closed = on_closed;
    stream->watcher = context;
}

static void send_beat(struct stream *stream)
{
    if (unsent(stream))
        return;
    if (!stream->leads) {
        /* A link that is held up by its own client sees no beat, but is alive. */
        if (!stream->reading)
            stream_write(stream, LINK_BEAT_ANSWER, strlen(LINK_BEAT_ANSWER));
        return;
    }
    struct buf beat = {0};
    frame_put(&beat, '%', LINK_BEAT, strlen(LINK_BEAT));
    stream_write(stream, beat.data, beat.len);
    buf_free(&beat);
}

/* Counting beats, not time, keeps a stall of our own from being blamed on the peer. */
static void on_beat(uv_timer_t *timer)
{
    struct stream *stream = timer->data;
    if (stream->reading && ++stream->silent_beats > LINK_BEATS_MISSED)
        stream_fail(stream, "the other end stopped answering the heartbeat");
    else
        send_beat(stream);
}

void stream_use_link(struct stream *stream, unsigned interval_ms, bool leads)
{
    stream->leads = leads;
    if (interval_ms)
        uv_timer_start(&stream->timer, on_beat, interval_ms, interval_ms);
}

void stream_probe(struct stream *stream)
{
    stream->answered = false;
    send_beat(stream);
}

bool stream_answered(const struct stream *stream)
{
    return stream->answered;
}
