#include "daemon/platform.h"

#include <unistd.h>

#include "base/log.h"
#include "daemon/spawned.h"

extern char **environ;

enum {
    EXPECTED_MS = 10000, /* for the connection that a platform has announced */
    /* Nothing in a connection says which platform announced it, so for this long no other may announce one. */
    TURN_MS = 1000,
};

struct worker_handle {
    struct platform *platform;
    struct channel *channel;
    int pid;
    int held; /* the process that it holds for a lost client, or 0 */
};

const char *platform_name(void)
{
    const struct host_info *host = target_host();
    if (host->os == OS_LINUX)
        return "remote-linux";
    return strcmp(host->os_type, "macosx") == 0 ? "remote-macosx" : "remote-ios";
}

void platform_open(struct platform *platform, struct session *own)
{
    *platform = (struct platform){.own = own};
    uv_timer_init(&own->loop->uv, &platform->turn_timer);
    platform->turn_timer.data = own->loop;
}

/* The session that last announced a connection which is still to come, if it did so within that time. */
static struct session *find_expecting(const struct platform *platform, uint64_t milliseconds)
{
    struct session *found = platform->own->expected.count ? platform->own : NULL;
    VEC_EACH (each, &platform->connections) {
        if ((*each)->expected.count && (!found || (*each)->expected.since > found->expected.since))
            found = *each;
    }
    return found && uv_now(&platform->own->loop->uv) - found->expected.since < milliseconds ? found : NULL;
}

/* Of that process, or of any if `pid` is 0. */
static struct worker_handle *find_holder(const struct platform *platform, int pid)
{
    VEC_EACH (worker, &platform->workers) {
        if ((*worker)->held && (!pid || (*worker)->held == pid))
            return *worker;
    }
    return NULL;
}

static bool is_in_use(const struct session *session)
{
    return session->stream || session->control->processes.count;
}

enum admission platform_judge(struct platform *platform, const struct arrival *arrival, struct error *reason)
{
    size_t count =
        arrival->is_platform ? platform->connections.count : platform->workers.count + is_in_use(platform->own);
    bool is_apart = arrival->is_platform || find_expecting(platform, EXPECTED_MS) ||
                    (arrival->found_busy && arrival->hello.is_hosted);
    if (!is_apart && !session_held_process(platform->own) && find_holder(platform, 0))
        return ADMIT_BESIDE;
    if (!is_apart && is_in_use(platform->own))
        return ADMIT_AS_CLIENT;
    if (count < platform->own->options->max_sessions)
        return is_apart ? ADMIT_BESIDE : ADMIT_AS_CLIENT;
    struct session *expecting = arrival->is_platform ? NULL : find_expecting(platform, EXPECTED_MS);
    if (expecting)
        expecting->expected.count--;
    error_set(reason, ERROR_LIMIT, "rspd has as many %s as its --max-sessions allows (%zu): end one, or raise that",
              arrival->is_platform ? "platform connections" : "sessions, counting those held for a lost client,",
              count);
    return ADMIT_NOT;
}

static void give_to_worker(struct worker_handle *worker, int fd, const struct newcomer *newcomer)
{
    worker->held = 0;
    channel_send(worker->channel, &(struct message){MESSAGE_CLIENT, .newcomer = *newcomer}, fd);
}

static void start_worker(struct platform *platform, int fd, const struct newcomer *newcomer);

/* A client wants to attach to a process that another session was holding. */
static void pass_on(struct platform *platform, int fd, struct newcomer newcomer)
{
    struct worker_handle *holder = find_holder(platform, newcomer.claim);
    memset(newcomer.held, 0, sizeof newcomer.held);
    if (holder)
        give_to_worker(holder, fd, &newcomer);
    else if (session_held_process(platform->own) == newcomer.claim)
        session_adopt(platform->own, fd, &newcomer);
    else
        start_worker(platform, fd, &newcomer);
}

static void forget_worker(struct worker_handle *worker)
{
    struct platform *platform = worker->platform;
    size_t index = 0;
    while (platform->workers.items[index] != worker)
        index++;
    VEC_REMOVE(&platform->workers, index);
    log_debug("the session in process %d has ended", worker->pid);
    channel_close(worker->channel);
    free(worker);
}

static void on_message(void *context, const struct message *message, int fd)
{
    struct worker_handle *worker = context;
    struct loop *loop = worker->platform->own->loop;
    if (!message)
        forget_worker(worker);
    else if (message->kind == MESSAGE_HOLDING)
        worker->held = message->pid;
    else if (message->kind == MESSAGE_QUIT)
        loop_quit(loop);
    else if (fd >= 0 && loop->state == LOOP_RUNNING)
        pass_on(worker->platform, fd, message->newcomer);
    else if (fd >= 0)
        close(fd);
    loop_advance(loop);
}

static bool spawn_worker(struct worker_handle *worker, struct error *err)
{
    const struct session *own = worker->platform->own;
    int ends[2];
    if (uv_socketpair(SOCK_STREAM, 0, ends, 0, 0) != 0)
        return fail_errno(err, "cannot prepare it");
    VEC(char *) argv = {0};
    VEC_PUSH(&argv, (char *)spawned_own_path());
    VEC_PUSH(&argv, "session");
    for (char *const *word = own->options->words; *word; word++)
        VEC_PUSH(&argv, *word);
    VEC_PUSH(&argv, NULL);
    bool ok =
        spawned_start(own->loop, &(struct launch){argv.items, environ, .stdio = {0, 1, 2}}, ends[1], &worker->pid, err);
    VEC_FREE(&argv);
    close(ends[1]);
    if (!ok)
        close(ends[0]);
    worker->channel = ok ? channel_open(&own->loop->uv, ends[0], on_message, worker) : NULL;
    return ok && (worker->channel || fail(err, ERROR_SYSTEM, "cannot watch it"));
}

static void start_worker(struct platform *platform, int fd, const struct newcomer *newcomer)
{
    struct worker_handle *worker = xcalloc(1, sizeof *worker);
    struct error err;
    worker->platform = platform;
    if (!spawn_worker(worker, &err)) {
        log_notice("no process for the session of %s: %s", newcomer->name, err.text);
        close(fd);
        free(worker);
        return;
    }
    log_debug("process %d serves the session of %s", worker->pid, newcomer->name);
    VEC_PUSH(&platform->workers, worker);
    give_to_worker(worker, fd, newcomer);
}

static void list_held(const struct platform *platform, int held[SESSIONS_MAX])
{
    size_t count = 0;
    held[count++] = session_held_process(platform->own);
    for (size_t i = 0; i < platform->workers.count && count < SESSIONS_MAX; i++)
        held[count++] = platform->workers.items[i]->held;
}

void platform_accept(struct platform *platform, struct stream *stream, struct newcomer *newcomer)
{
    if (newcomer->arrival.is_platform) {
        struct session *session = xcalloc(1, sizeof *session);
        session_open_platform(session, platform->own);
        VEC_PUSH(&platform->connections, session);
        session_accept(session, stream, newcomer);
        return;
    }
    struct session *expecting = find_expecting(platform, EXPECTED_MS);
    if (expecting) {
        expecting->expected.count--;
        newcomer->has_platform = true;
        copy_text(newcomer->directory, sizeof newcomer->directory, expecting->expected.directory);
    }
    struct worker_handle *holder = expecting ? NULL : find_holder(platform, 0);
    struct buf unread = {0};
    int fd = stream_release(stream, &unread);
    if (fd >= 0 && !newcomer_add(newcomer, unread.data, unread.len)) {
        log_notice("refused %s: it sends more than a debugger does before its first reply", newcomer->name);
        close(fd);
    } else if (fd >= 0 && holder) {
        give_to_worker(holder, fd, newcomer);
    } else if (fd >= 0) {
        list_held(platform, newcomer->held);
        start_worker(platform, fd, newcomer);
    }
    buf_free(&unread);
    loop_advance(platform->own->loop);
}

static void on_turn_over(uv_timer_t *timer)
{
    loop_advance(timer->data);
}

static void on_session_closed(uv_handle_t *timer)
{
    free(timer->data);
}

void platform_advance(struct platform *platform)
{
    const struct session *has_turn = find_expecting(platform, TURN_MS);
    for (size_t i = platform->connections.count; i-- > 0;) {
        struct session *session = platform->connections.items[i];
        session->awaits_turn = has_turn && has_turn != session;
        session_advance(session);
        if (!session->stream) {
            VEC_REMOVE(&platform->connections, i);
            session_close_platform(session, on_session_closed);
        }
    }
    if (platform->own->loop->state == LOOP_RUNNING) {
        if (has_turn && !uv_is_active((uv_handle_t *)&platform->turn_timer))
            uv_timer_start(&platform->turn_timer, on_turn_over, TURN_MS, 0);
    } else if (!platform->is_closed) {
        platform->is_closed = true;
        uv_close((uv_handle_t *)&platform->turn_timer, NULL);
        VEC_EACH (worker, &platform->workers)
            kill((*worker)->pid, SIGTERM);
    }
    if (platform->is_closed && !platform->workers.count) {
        VEC_FREE(&platform->workers);
        VEC_FREE(&platform->connections);
    }
}

bool platform_is_idle(const struct platform *platform)
{
    return !platform->connections.count && !platform->workers.count;
}
