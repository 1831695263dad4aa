#include "transport/link/dial.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/framer.h"
#include "base/text.h"

enum {
    RETRY_MS = 100,
    ANSWER_MS = 10000,
    ANSWER_MAX = 4096,
};

struct dial {
    struct dial_request request;
    uv_timer_t timer;
    uint64_t give_up;
    struct stream *stream;
    struct framer framer;
    bool cancelled;

    /* The worker thread's, while `working`. */
    bool working;
    uv_work_t work;
    struct route route;
    int fd;
    struct error err;
};

static void on_timer_closed(uv_handle_t *timer)
{
    struct dial *dial = timer->data;
    framer_free(&dial->framer);
    free(dial);
}

static void succeed(struct dial *dial, bool is_rspd)
{
    uv_close((uv_handle_t *)&dial->timer, on_timer_closed);
    if (is_rspd)
        stream_use_link(dial->stream, dial->request.hello->beat_ms, false);
    dial->request.on_done(dial->request.context, dial->stream, is_rspd, NULL);
}

/* With dial->err set. */
static void give_up(struct dial *dial)
{
    uv_close((uv_handle_t *)&dial->timer, on_timer_closed);
    if (dial->stream)
        stream_abort(dial->stream);
    if (!dial->cancelled)
        dial->request.on_done(dial->request.context, NULL, false, &dial->err);
}

static void on_input(void *context, struct cursor *input)
{
    struct dial *dial = context;
    if (framer_next(&dial->framer, input) != FRAME_PACKET)
        return;
    struct cursor answer = cursor_over(dial->framer.payload.data, dial->framer.payload.len);
    if (cursor_accept_text(&answer, "E.")) {
        struct buf reason = {0};
        text_put_terminal_bytes(&reason, answer.at, cursor_left(&answer));
        error_set(&dial->err, ERROR_DENIED, "rspd refused the connection: %s", buf_text(&reason));
        buf_free(&reason);
        give_up(dial);
        return;
    }
    stream_write(dial->stream, "+", 1);
    succeed(dial, cursor_accept_text(&answer, LINK_WELCOME));
}

static void on_lost(void *context, const char *reason)
{
    struct dial *dial = context;
    error_set(&dial->err, ERROR_SYSTEM,
              "port %u gave no answer (%s): check the cable, that it is rspd's port, and that rspd's --allow covers "
              "this host",
              dial->route.port, reason);
    give_up(dial);
}

static void on_silence(uv_timer_t *timer)
{
    on_lost(timer->data, "timed out");
}

static void greet(struct dial *dial)
{
    static const struct stream_handlers handlers = {.on_input = on_input, .on_lost = on_lost};
    dial->stream = stream_open(dial->timer.loop, dial->fd, dial->fd, "the connection to the device", &dial->err);
    if (!dial->stream) {
        give_up(dial);
        return;
    }
    struct buf payload = {0}, frame = {0};
    link_hello_put(&payload, dial->request.hello);
    frame_put(&frame, '$', payload.data, payload.len);
    stream_write(dial->stream, frame.data, frame.len);
    buf_free(&payload);
    buf_free(&frame);
    stream_start(dial->stream, &handlers, dial);
    uv_timer_start(&dial->timer, on_silence, ANSWER_MS, 0);
}

static void connect_in_worker(uv_work_t *work)
{
    struct dial *dial = work->data;
    dial->fd = device_connect(&dial->route, &dial->err);
}

static void attempt(uv_timer_t *timer);

static void after_connect(uv_work_t *work, int status UNUSED)
{
    struct dial *dial = work->data;
    dial->working = false;
    *dial->request.route = dial->route;
    if (dial->cancelled) {
        if (dial->fd >= 0)
            close(dial->fd);
        give_up(dial);
    } else if (dial->fd >= 0) {
        greet(dial);
    } else if (dial->err.kind == ERROR_BUSY && uv_now(work->loop) < dial->give_up) {
        uv_timer_start(&dial->timer, attempt, RETRY_MS, 0);
    } else {
        give_up(dial);
    }
}

static void attempt(uv_timer_t *timer)
{
    struct dial *dial = timer->data;
    dial->working = true;
    dial->route = *dial->request.route;
    uv_queue_work(timer->loop, &dial->work, connect_in_worker, after_connect);
}

struct dial *dial_start(uv_loop_t *loop, const struct dial_request *request)
{
    struct dial *dial = xcalloc(1, sizeof *dial);
    dial->request = *request;
    dial->give_up = uv_now(loop) + request->patience_ms;
    dial->framer.limit = ANSWER_MAX;
    uv_timer_init(loop, &dial->timer);
    dial->timer.data = dial->work.data = dial;
    attempt(&dial->timer);
    return dial;
}

void dial_cancel(struct dial *dial)
{
    dial->cancelled = true;
    if (!dial->working)
        give_up(dial);
}
