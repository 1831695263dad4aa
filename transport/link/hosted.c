#include "transport/link/hosted.h"

#include <string.h>
#include <unistd.h>

#include "transport/link/debugger.h"
#include "transport/link/run.h"
#include "transport/link/upload.h"

enum {
    LAST_WORDS_MS = 1000, /* for what the debugger sent last to reach the device */
};

static struct debugger debugger;
static uv_process_t process;
static int exit_status;

/* Not by exit, which would wait for a copy that is still under way. */
static void leave_when_quiet(uv_timer_t *timer)
{
    static unsigned waited;
    if (!*(const unsigned *)timer->data || ++waited == LAST_WORDS_MS)
        _exit(exit_status);
}

static void on_debugger_exit(uv_process_t *handle, int64_t status, int signal)
{
    static uv_timer_t timer;
    exit_status = signal ? 128 + signal : (int)status;
    debugger_remove_files(&debugger);
    uv_timer_init(handle->loop, &timer);
    timer.data = &((struct session_options *)handle->data)->live;
    uv_timer_start(&timer, leave_when_quiet, 1, 1);
}

/* The terminal sends its ^C to the debugger too, whose business it is. But none tells its server of one during a
 * launch. */
static void on_signal(uv_signal_t *handle UNUSED, int signal)
{
    if (signal == SIGINT)
        run_interrupt_all();
    else if (signal != SIGQUIT && uv_is_active((uv_handle_t *)&process))
        uv_process_kill(&process, signal);
}

static bool spawn(uv_loop_t *loop, struct error *err)
{
    static const int signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};
    static uv_signal_t handles[COUNT(signals)];
    for (size_t i = 0; i < COUNT(signals); i++) {
        uv_signal_init(loop, &handles[i]);
        uv_signal_start(&handles[i], on_signal, signals[i]);
    }
    uv_stdio_container_t stdio[3];
    for (int fd = 0; fd < 3; fd++)
        stdio[fd] = (uv_stdio_container_t){UV_INHERIT_FD, .data.fd = fd};
    uv_process_options_t options = {on_debugger_exit, debugger.argv.items[0], debugger.argv.items, .stdio_count = 3,
                                    .stdio = stdio};
    int code = uv_spawn(loop, &process, &options);
    return !code || fail(err, ERROR_SYSTEM, "cannot run %s: %s", options.file, uv_strerror(code));
}

bool hosted_start(uv_loop_t *loop, char **words, struct session_options *session, struct error *err)
{
    char platform[PLATFORM_NAME_MAX];
    session->hello.is_hosted = true;
    signal(SIGPIPE, SIG_IGN);
    bool ok = debugger_recognise(words[0], &debugger.kind, err) &&
              upload_probe(&session->route, &session->hello, platform, err) &&
              debugger_prepare(&debugger, words, session->hello.entrance.port, platform, err) && spawn(loop, err);
    if (!ok) {
        debugger_remove_files(&debugger);
        return false;
    }
    process.data = session;
    session->has_apps = strcmp(platform, "remote-ios") == 0;
    if (platform[0])
        session->copies = debugger.kind == DEBUGGER_GDB ? COPIES_MARKED : COPIES_ANY;
    return true;
}
