/* The first process of an ARM Linux guest. It brings up the network, then serves the tests on one port.
 * A connection carries frames: a letter, a 32-bit length, and that many bytes.
 *   In:  F path, zero, contents (stores a file)   E variable   A argument   R (runs the arguments)
 *        I input (empty: its end)                 K signal
 *   Out: P pid   1, 2 output (empty: its end)     X wait status */
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define AGENT_PORT 1000
#define GUEST_ADDRESS "10.0.2.15" /* QEMU's user network */
#define ARGUMENTS_MAX 255

struct job {
    int peer, pid, input;
    char *argv[ARGUMENTS_MAX + 1];
    size_t argc;
    struct pollfd watched[4]; /* the peer, output, errors, and the program's end */
};

static void must(bool holds, const char *what)
{
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void send_frame(const struct job *job, char kind, const void *bytes, uint32_t len)
{
    send(job->peer, &kind, 1, MSG_MORE | MSG_NOSIGNAL);
    send(job->peer, &len, sizeof len, (len ? MSG_MORE : 0) | MSG_NOSIGNAL);
    send(job->peer, bytes, len, MSG_NOSIGNAL);
}

static void store_file(char *path, size_t len)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
    size_t skipped = strlen(path) + 1;
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    must(fd >= 0 && write(fd, path + skipped, len - skipped) >= 0, path);
    close(fd);
}

static void run(struct job *job)
{
    int pipes[3][2];
    for (int i = 0; i < 3; i++)
        must(pipe2(pipes[i], O_CLOEXEC) == 0, "pipe");
    job->pid = fork();
    if (job->pid == 0) {
        setsid();
        for (int i = 0; i < 3; i++)
            dup2(pipes[i][i > 0], i);
        must(job->argv[0] && execv(job->argv[0], job->argv) == 0, "exec");
    }
    signal(SIGPIPE, SIG_IGN);
    for (int i = 0; i < 3; i++)
        close(pipes[i][i > 0]);
    job->input = pipes[0][1];
    job->watched[1].fd = pipes[1][0];
    job->watched[2].fd = pipes[2][0];
    job->watched[3].fd = (int)syscall(SYS_pidfd_open, job->pid, 0);
    send_frame(job, 'P', &job->pid, sizeof job->pid);
}

static bool obey(struct job *job)
{
    char kind;
    uint32_t len;
    if (recv(job->peer, &kind, 1, 0) != 1 || recv(job->peer, &len, sizeof len, MSG_WAITALL) != sizeof len)
        return false;
    char *bytes = calloc(len + 1, 1);
    must(bytes && (len == 0 || recv(job->peer, bytes, len, MSG_WAITALL) == (ssize_t)len), "recv");
    if (kind == 'F')
        store_file(bytes, len);
    else if (kind == 'E')
        putenv(strdup(bytes));
    else if (kind == 'A' && job->argc < ARGUMENTS_MAX)
        job->argv[job->argc++] = strdup(bytes);
    else if (kind == 'R')
        run(job);
    else if (kind == 'I' && write(job->input, bytes, len) <= 0)
        close(job->input);
    else if (kind == 'K' && job->watched[3].fd >= 0)
        kill(job->pid, bytes[0]);
    free(bytes);
    return true;
}

static void forward(struct job *job, int stream)
{
    char bytes[4096];
    ssize_t len = read(job->watched[stream].fd, bytes, sizeof bytes);
    send_frame(job, (char)('0' + stream), bytes, len > 0 ? (uint32_t)len : 0);
    if (len <= 0)
        job->watched[stream].fd = -1;
}

static void serve(int peer)
{
    struct job job = {.peer = peer, .watched = {{peer, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}}};
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    signal(SIGCHLD, SIG_DFL);
    while (poll(job.watched, 4, -1) > 0 && (!job.watched[0].revents || obey(&job))) {
        for (int stream = 1; stream <= 2; stream++) {
            if (job.watched[stream].revents)
                forward(&job, stream);
        }
        int status;
        if (job.watched[3].revents && waitpid(job.pid, &status, 0) == job.pid) {
            send_frame(&job, 'X', &status, sizeof status);
            job.watched[3].fd = -1;
        }
    }
    if (job.watched[3].fd >= 0)
        kill(-job.pid, SIGKILL);
}

static void bring_up(int fd, const char *interface, const char *address)
{
    struct ifreq request = {0};
    struct sockaddr_in where = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    memcpy(&request.ifr_addr, &where, sizeof where);
    must(ioctl(fd, SIOCSIFADDR, &request) == 0, interface);
    request.ifr_flags = IFF_UP;
    must(ioctl(fd, SIOCSIFFLAGS, &request) == 0, interface);
}

int main(void)
{
    must(mount("proc", "/proc", "proc", 0, NULL) == 0 && mount("dev", "/dev", "devtmpfs", 0, NULL) == 0, "mount");
    glob_t modules;
    must(glob("/modules/*", 0, NULL, &modules) == 0, "modules");
    for (size_t i = 0; i < modules.gl_pathc; i++)
        must(syscall(SYS_finit_module, open(modules.gl_pathv[i], O_RDONLY | O_CLOEXEC), "", 0) == 0, "module");

    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bring_up(listener, "lo", "127.0.0.1");
    bring_up(listener, "eth0", GUEST_ADDRESS);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(AGENT_PORT)};
    must(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 && listen(listener, 16) == 0, "listen");
    signal(SIGCHLD, SIG_IGN);
    puts("guest ready");
    fflush(stdout);
    for (;;) {
        int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fork() == 0) {
            serve(peer);
            return 0;
        }
        close(peer);
    }
}
