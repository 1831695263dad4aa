#include "commands/wrapper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

enum {
    /* A signal to the whole process group reaches the program by itself, at about the same time as it does us. */
    SETTLING_MS = 10,
    SAME_TIME_MS = 100,
    GDB_SIGTSTP = 18,
};

/* With gdb's number for each. The terminal sends the first four to its whole foreground group. */
static const struct {
    int ours, gdb;
} relayed[] = {{SIGINT, SIGNAL_INT}, {SIGQUIT, SIGNAL_QUIT}, {SIGTSTP, GDB_SIGTSTP}, {SIGWINCH, 28},
               {SIGHUP, SIGNAL_HUP}, {SIGTERM, SIGNAL_TERM}, {SIGALRM, SIGNAL_ALRM}, {SIGCONT, SIGNAL_CONT},
               {SIGUSR1, 30},        {SIGUSR2, 31}};
static volatile sig_atomic_t is_pending[COUNT(relayed)], has_stop_request;
static struct wrapper *current;

void wrapper_begin(struct wrapper *wrapper)
{
    sigset_t blocked;
    sigprocmask(SIG_SETMASK, NULL, &blocked);
    for (int number = 1; number < NSIG && number <= SIGNAL_MAX; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            wrapper->inheritance.ignored |= UINT64_C(1) << (number - 1);
        if (sigismember(&blocked, number) == 1)
            wrapper->inheritance.blocked |= UINT64_C(1) << (number - 1);
    }
    DIR *folder = opendir("/dev/fd");
    uint64_t fd;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (parse_decimal(entry->d_name, INT32_MAX, &fd) && fd != STDERR_FILENO && fcntl((int)fd, F_GETFD) == 0)
            VEC_PUSH(&wrapper->descriptors, (int)fd);
    if (folder)
        closedir(folder);
}

/* Otherwise the other end of a pipe would not see the program close it. */
static void release_descriptors(struct wrapper *wrapper, const char *output)
{
    struct stat kept = {0}, status;
    bool keeps = output && stat(output, &kept) == 0; /* as with /dev/stdout or /dev/fd/63 */
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    VEC_EACH (fd, &wrapper->descriptors) {
        if ((!output && *fd == STDOUT_FILENO) ||
            (keeps && fstat(*fd, &status) == 0 && status.st_dev == kept.st_dev && status.st_ino == kept.st_ino))
            continue;
        if (*fd > STDERR_FILENO)
            close(*fd);
        else
            dup2(nothing, *fd);
    }
    close(nothing);
    VEC_FREE(&wrapper->descriptors);
}

static void on_signal(int number, siginfo_t *info, void *context UNUSED)
{
    int saved_errno = errno;
    has_stop_request |= number == SIGTSTP;
    for (size_t i = 0; i < COUNT(relayed); i++)
        if (relayed[i].ours == number && (info->si_pid ? info->si_pid != current->pid : i >= 4))
            is_pending[i] = true;
    if (current->loop)
        uv_async_send(&current->signalled);
    errno = saved_errno;
}

static void on_settled(uv_timer_t *timer UNUSED)
{
    loop_advance(current->loop);
    for (size_t i = 0; current->loop && i < COUNT(relayed); i++) {
        int signal = signal_from_gdb(target_host()->os, relayed[i].gdb);
        if (!is_pending[i])
            continue;
        is_pending[i] = false;
        uint64_t bit = UINT64_C(1) << (signal - 1);
        bool has_come = !(current->forwarded & bit) && now_ms() - current->seen_at[signal] < SAME_TIME_MS;
        if (!has_come && target_send_signal(current->pid, signal, NULL))
            current->forwarded |= bit;
    }
    /* The shell that waits for us must see the job stop. */
    if (current->must_stop)
        raise(SIGSTOP);
    current->must_stop = false;
    if (current->loop)
        loop_advance(current->loop);
}

static void on_signalled(uv_async_t *async UNUSED)
{
    if (!uv_is_active((uv_handle_t *)&current->timer))
        uv_timer_start(&current->timer, on_settled, SETTLING_MS, 0);
}

void wrapper_start(struct wrapper *wrapper, struct loop *loop, int pid, const char *output)
{
    wrapper->loop = loop;
    wrapper->pid = pid;
    current = wrapper;
    uv_async_init(&loop->uv, &wrapper->signalled, on_signalled);
    uv_timer_init(&loop->uv, &wrapper->timer);
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < COUNT(relayed); i++) {
        sigaction(relayed[i].ours, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_RESTART},
                  NULL);
        sigaddset(&signals, relayed[i].ours);
        loop->control.policy.passed[signal_from_gdb(target_host()->os, relayed[i].gdb)] = false;
    }
    sigprocmask(SIG_UNBLOCK, &signals, NULL);
    release_descriptors(wrapper, output);
}

/* We follow the program only into a stop that was meant for the job: after any other, it alone would be continued. */
bool wrapper_note_signal(struct wrapper *wrapper, int signal)
{
    int gdb_signal = signal_to_gdb(target_host()->os, signal);
    bool stops =
        gdb_signal == SIGNAL_STOP || (gdb_signal == GDB_SIGTSTP && !target_survives_signal(wrapper->pid, signal));
    if (stops && (has_stop_request || (gdb_signal == GDB_SIGTSTP && tcgetpgrp(STDERR_FILENO) == getpgrp()))) {
        has_stop_request = false;
        wrapper->must_stop = true;
        on_signalled(NULL);
    }
    uint64_t bit = UINT64_C(1) << (signal - 1);
    bool was_forwarded = wrapper->forwarded & bit;
    wrapper->forwarded &= ~bit;
    wrapper->seen_at[signal] = was_forwarded ? 0 : now_ms();
    bool is_ours_too = false;
    for (size_t i = 0; i < COUNT(relayed); i++)
        is_ours_too |= relayed[i].gdb == gdb_signal && is_pending[i];
    return was_forwarded || is_ours_too;
}

static bool checks_for_leaks(struct image *image)
{
    static const char *const marks[] = {"__asan_init", "__lsan_init", "liblsan.so"};
    static const char *const settings[] = {"ASAN_OPTIONS", "LSAN_OPTIONS"};
    for (size_t i = 0; i < COUNT(settings); i++) {
        const char *options = getenv(settings[i]);
        if (options && (strstr(options, "detect_leaks=0") || strstr(options, "detect_leaks=false")))
            return false;
    }
    struct cursor names = image_section_cursor(image, image_section_named(image, ".dynstr"));
    for (size_t i = 0; i < COUNT(marks); i++)
        if (memmem(names.start, cursor_size(&names), marks[i], strlen(marks[i])))
            return true;
    return false;
}

void wrapper_check_program(const struct program *program)
{
    const char *path = program->info->path;
    struct image *image = image_open_file(path, IMAGE_ANY_CPU, NULL);
    struct stat status;
    if (image && checks_for_leaks(image))
        log_notice("%s has LeakSanitizer, which cannot work under a tracer and will fail as the program exits. Set "
                   "LSAN_OPTIONS=detect_leaks=0",
                   path);
    if (geteuid() != 0 && stat(path, &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID)))
        log_notice("%s is set-id, and gets no privileges under a tracer", path);
    image_close(image);
}

void wrapper_end(struct wrapper *wrapper)
{
    bool is_started = wrapper->loop;
    wrapper->loop = NULL;
    VEC_FREE(&wrapper->descriptors);
    if (!is_started)
        return;
    signal(SIGTSTP, SIG_DFL);
    uv_close((uv_handle_t *)&wrapper->signalled, NULL);
    uv_close((uv_handle_t *)&wrapper->timer, NULL);
}
