/* A conversation with a live process, through the Linux backend. Each line of the input is a packet, or raw bytes if
 * it starts with a space. The process can make no system call but read, write and exit, whatever is written into it.
 * Covers: server/rsp/[a-ce-z]*[a-z]/[a-z]*.c server/base/framer.c server/base/cursor.c */
#include <errno.h>
#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rsp/rsp.h"

enum {
    KNOWN_PAGE = 0x10000,
    WAIT_MS = 20000
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct control control;
static struct client *client;
static int victim;
static bool is_confined;
static char folder[] = "/tmp/rspd-fuzz-XXXXXX";

/* Every path becomes one of two in our own folder, but for the plain files of /proc, which the backend reads. */
static const char *confine(const char *path, bool only_reads)
{
    static _Thread_local char replaced[sizeof folder + 8];
    /* Another thread may still be at work on the last input. */
    if ((!is_confined && (only_reads || gettid() == getpid())) ||
        (only_reads && starts_with(path, "/proc/") && path[6] >= '1' && path[6] <= '9' && !strstr(path, "..") &&
         !strstr(path, "/root") && !strstr(path, "/cwd") && !strstr(path, "/fd") && !strstr(path, "map_files")))
        return path;
    snprintf(replaced, sizeof replaced, "%s/%zu", folder, strlen(path) % 2);
    return replaced;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_open64(const char *path, int flags, unsigned mode);
int __real_unlink(const char *path);
int __real_mkdir(const char *path, mode_t mode);
int __real_chmod(const char *path, mode_t mode);
int __real_symlink(const char *target, const char *path);

int __wrap_open64(const char *path, int flags, unsigned mode)
{
    return __real_open64(confine(path, (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY), flags, mode);
}

int __wrap_unlink(const char *path)
{
    return __real_unlink(confine(path, false));
}

int __wrap_mkdir(const char *path, mode_t mode)
{
    return __real_mkdir(confine(path, false), mode);
}

int __wrap_chmod(const char *path, mode_t mode)
{
    return __real_chmod(confine(path, false), mode);
}

int __wrap_symlink(const char *target UNUSED, const char *path)
{
    return __real_symlink("nowhere", confine(path, false));
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Whatever is sent must be whole, sound frames. */
static void check_sent(void *context UNUSED, const void *bytes, size_t len)
{
    struct framer framer = {.limit = SIZE_MAX, .takes_notifications = true};
    struct cursor sent = cursor_over(bytes, len);
    while (cursor_left(&sent)) {
        enum frame_kind kind = framer_next(&framer, &sent);
        if (kind == FRAME_NONE || kind == FRAME_BAD_CHECKSUM)
            abort();
    }
    framer_free(&framer);
}

static bool prepare_stdio(void *context UNUSED, bool forwarded UNUSED, struct launch *launch UNUSED,
                          struct error *err UNUSED)
{
    return true;
}

static bool refuse_launch(void *context UNUSED, const struct launch *launch, int *pid UNUSED, struct error *err)
{
    return fail(err, ERROR_DENIED, "not launching %s", launch->argv[0]);
}

static bool refuse_input(void *context UNUSED, const void *bytes UNUSED, size_t len UNUSED, struct error *err)
{
    return fail(err, ERROR_NOT_FOUND, "no terminal");
}

static bool refuse_attach(void *context UNUSED, int pid UNUSED, struct error *err)
{
    return fail(err, ERROR_DENIED, "not attaching");
}

static bool refuse_spawn(void *context, const struct launch *launch, int passed_fd UNUSED, int *pid, struct error *err)
{
    return refuse_launch(context, launch, pid, err);
}

static bool has_none(void *context UNUSED, int pid UNUSED)
{
    return false;
}

static bool refuse_session(void *context UNUSED, const char *directory UNUSED, struct entrance *entrance UNUSED,
                           struct error *err)
{
    return fail(err, ERROR_DENIED, "no other session");
}

static bool has_no_session(void *context UNUSED, struct entrance *entrance UNUSED)
{
    return false;
}

static bool refuse_name(void *context UNUSED, const char *name, enum attach_mode mode UNUSED, struct error *err)
{
    return fail(err, ERROR_NOT_FOUND, "not attaching to %s", name);
}

static bool never_waits(void *context UNUSED)
{
    return false;
}

static void do_nothing(void *context UNUSED)
{
}

static void on_report(void *context UNUSED, const struct stop *stop)
{
    if (client)
        client_report(client, stop);
}

static void pump_until(bool (*is_done)(void))
{
    for (bool has_more; has_more = control_pump(&control), !is_done();) {
        if (!has_more && poll(&(struct pollfd){.fd = target_fd(), .events = POLLIN}, 1, WAIT_MS) == 0)
            abort();
    }
}

static bool is_ready(void)
{
    return control_is_ready(&control);
}

static bool is_answered(void)
{
    return client->owed == OWED_NOTHING;
}

static bool is_released(void)
{
    return !control.processes.count;
}

static void end_victim(void)
{
    if (victim && waitpid(victim, NULL, WNOHANG) == 0) {
        kill(victim, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(victim, NULL, 0));
    }
    victim = 0;
}

static void start_victim(void)
{
    int ends[2];
    char byte;
    end_victim();
    if (pipe(ends) != 0 || (victim = fork()) < 0)
        abort();
    if (victim == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (int number = 1; number < NSIG; number++)
            signal(number, SIG_DFL);
        void *page UNUSED = mmap((void *)KNOWN_PAGE, KNOWN_PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        dup2(ends[1], STDOUT_FILENO);
        close(STDIN_FILENO);
        closefrom(STDERR_FILENO);
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0 || write(STDOUT_FILENO, "!", 1) != 1)
            _exit(1);
        for (;;)
            continue;
    }
    close(ends[1]);
    if (TEMP_FAILURE_RETRY(read(ends[0], &byte, 1)) != 1 || !control_attach(&control, victim, NULL))
        abort();
    close(ends[0]);
    pump_until(is_ready);
}

static void clean_up(void)
{
    is_confined = true;
    remove(confine("even", false));
    remove(confine("odd", false));
    is_confined = false;
    rmdir(folder);
}

static void feed(struct cursor line)
{
    struct buf bytes = {0};
    if (cursor_accept(&line, ' '))
        buf_put(&bytes, line.at, cursor_left(&line));
    else
        frame_put(&bytes, '$', line.at, cursor_left(&line));
    for (struct cursor input = cursor_over(bytes.data, bytes.len); cursor_left(&input);) {
        client_receive(client, &input);
        while (client->owed == OWED_POLL)
            client_poll(client);
        control_pump(&control);
        if (client->owed == OWED_STOP && !control.processes.count)
            break;
        if (client->owed == OWED_STOP)
            control_interrupt(&control);
        pump_until(is_answered);
    }
    buf_free(&bytes);
}

/* The backend must block SIGCHLD before libFuzzer starts a thread, which would otherwise take it. */
int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    if (!mkdtemp(folder) || !target_open(NULL))
        abort();
    atexit(clean_up);
    control_open(&control, (struct control_listener){.report = on_report});
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    control_client_arrived(&control);
    pump_until(is_ready);
    if (!control_first_process(&control)) {
        pump_until(is_released);
        start_victim();
    }
    struct client_host host = {
        .send = check_sent,
        .launch = refuse_launch,
        .prepare_stdio = prepare_stdio,
        .release_stdio = do_nothing,
        .feed_terminal = refuse_input,
        .drain_terminal = do_nothing,
        .attach = refuse_attach,
        .spawn = refuse_spawn,
        .kill_spawned = has_none,
        .expect_session = refuse_session,
        .find_waiting_session = has_no_session,
        .attach_by_name = refuse_name,
        .cancel_attach = never_waits,
        .quit = do_nothing,
        .link_is_slow = true,
    };
    client = client_new(&control, host);
    is_confined = true;
    for (struct cursor input = cursor_over(data, size); cursor_left(&input);)
        feed(cursor_field(&input, '\n'));
    is_confined = false;
    control_client_lost(&control);
    client_free(client);
    client = NULL;
    control_client_arrived(&control);
    pump_until(is_ready);
    return 0;
}
