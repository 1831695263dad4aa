/* Lets the tests use the machine that it runs on: processes, files and loopback connections, over one byte stream.
 *
 *   agent -               serves its input and output, as under ssh
 *   agent ADDRESS PORT    serves each connection to that IPv4 address, and can be a guest's first process
 *
 * It runs whatever its peer asks, so give it only an address that nobody else can reach. It needs no threads, no
 * shell and no file besides itself. Requests are answered as they complete, in any order; agent.py is the peer. */
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PENDING_MAX 4096
#define DESCRIPTORS 4096
#define PAYLOAD_MAX (1 << 20)
#define CHUNK (64 << 10)

#if defined(__ENVIRONMENT_IPHONE_OS_VERSION_MIN_REQUIRED__)
#define SYSTEM "ios"
#elif defined(__APPLE__)
#define SYSTEM "macos"
#else
#define SYSTEM "linux"
#endif

#if defined(__x86_64__)
#define CPU "x86_64"
#elif defined(__aarch64__)
#define CPU "arm64"
#else
#define CPU "armv7"
#endif

/* In the order of agent.py's Call. After each: the request's `subject`, `number` and payload -> what it gives. */
enum call {
    HELLO,       /* -> the system, the CPU and the numbers of the signals, as words */
    SPAWN,       /* count of variables, "folder variables... arguments..." -> the pid; three descriptors */
    WAIT,        /* pid -> the exit status, or 256 plus the signal. */
    KILL,        /* pid, signal */
    OPEN,        /* path -> a descriptor to read */
    CREATE,      /* mode, path -> a descriptor to write */
    RENAME,      /* "from to" */
    MAKE_FOLDER, /* path */
    REMOVE,      /* path of a file or an empty folder */
    LIST,        /* path -> names */
    RESOLVE,     /* path -> the same without symbolic links */
    CONNECT,     /* port -> a descriptor */
    LISTEN,      /* -> a descriptor; its port */
    ACCEPT,      /* descriptor -> a descriptor */
    READ,        /* descriptor -> bytes, none at the end */
    WRITE,       /* descriptor, bytes */
    SHUT_DOWN,   /* descriptor: ends its output, after the writes before it */
    CLOSE,       /* descriptor, whether to reset: cancels what is pending on it */
};

/* Both ends are little-endian. A reply has the request's `id`, and in `number` a result or minus an errno. */
struct header {
    uint32_t id, call;
    int32_t subject, number;
    uint32_t size;
};

struct request {
    struct header header;
    char *payload; /* followed by a zero */
    size_t written;
    bool may_progress;
};

static int to_peer, from_peer, child_ended[2];
static struct request pending[PENDING_MAX];
static size_t pending_count;
static char answer[CHUNK];
static size_t answer_size;

static bool is_wait(const struct request *request)
{
    return request->header.call == WAIT;
}

/* Takes along the processes that the peer started and still waits for. */
static _Noreturn void leave(const char *failed)
{
    if (failed)
        perror(failed);
    for (size_t i = 0; i < pending_count; i++) {
        if (is_wait(&pending[i]))
            kill(-pending[i].header.subject, SIGKILL);
    }
    _exit(failed != NULL);
}

static void transfer(int fd, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        char *rest = (char *)bytes + done;
        ssize_t count = fd == to_peer ? write(fd, rest, size - done) : read(fd, rest, size - done);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            leave(NULL);
    }
}

static void add_answer(const void *bytes, size_t size)
{
    if (size > sizeof answer - answer_size)
        leave("agent: an answer is too long");
    memcpy(answer + answer_size, bytes, size);
    answer_size += size;
}

static void add_word(const char *word)
{
    add_answer(word, strlen(word) + 1);
}

static void reply(struct request *request, int result)
{
    static struct {
        struct header header;
        char payload[sizeof answer];
    } frame;
    frame.header = (struct header){.id = request->header.id, .number = result, .size = (uint32_t)answer_size};
    memcpy(frame.payload, answer, answer_size);
    transfer(to_peer, &frame, sizeof frame.header + answer_size);
    answer_size = 0;
    free(request->payload);
    request->payload = NULL;
}

/* Keeps a descriptor from our children, and from ever blocking us. */
static int own(int fd)
{
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    return fd;
}

static int without_delay(int fd)
{
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static int open_socket(in_addr_t host, int port, bool listens)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr.s_addr = host};
    struct sockaddr *name = (struct sockaddr *)&address;
    int fd = socket(AF_INET, SOCK_STREAM, 0), failed;
    if (fd < 0)
        return -1;
    do
        failed = listens ? bind(fd, name, sizeof address) || listen(fd, 64) : connect(fd, name, sizeof address);
    while (failed && errno == EINTR);
    if (!failed || errno == EISCONN)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

static int hello(void)
{
#define NAMED(name) {#name, name}
    static const struct {
        const char *name;
        int number;
    } signals[] = {NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP), NAMED(SIGABRT),
                   NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1), NAMED(SIGSEGV), NAMED(SIGUSR2),
                   NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM), NAMED(SIGCHLD), NAMED(SIGCONT), NAMED(SIGSTOP),
                   NAMED(SIGTSTP), NAMED(SIGTTIN), NAMED(SIGTTOU), NAMED(SIGURG),  NAMED(SIGSYS),  NAMED(SIGWINCH)};
    add_word(SYSTEM);
    add_word(CPU);
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        char word[32];
        snprintf(word, sizeof word, "%s=%d", signals[i].name, signals[i].number);
        add_word(word);
    }
    return 0;
}

static _Noreturn void become(const struct request *request)
{
    char **words = calloc(request->header.size + 2, sizeof *words);
    size_t count = 0, variables = (size_t)request->header.number;
    for (char *word = request->payload; words && word < request->payload + request->header.size;
         word += strlen(word) + 1)
        words[count++] = word;
    if (count < 2 || variables > count - 2)
        _exit(127);
    for (size_t i = 1; i <= variables; i++)
        putenv(words[i]);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    setsid();
    if (chdir(words[0]) == 0)
        execvp(words[variables + 1], words + variables + 1);
    perror(words[variables + 1]);
    _exit(127);
}

static int spawn(const struct request *request)
{
    int ours[3], theirs[3];
    for (int i = 0; i < 3; i++) {
        int ends[2];
        if (pipe(ends) != 0)
            leave("agent: pipe");
        ours[i] = own(ends[i == 0]);
        theirs[i] = ends[i != 0];
    }
    pid_t pid = fork();
    for (int i = 0; i < 3; i++) {
        if (pid == 0)
            dup2(theirs[i], i);
        close(theirs[i]);
    }
    if (pid == 0)
        become(request);
    add_answer(ours, sizeof ours);
    return pid;
}

/* On Darwin a child is its debugger's for as long as it is traced, so ECHILD too means "not yet". */
static int await_child(pid_t pid)
{
    int status;
    if (waitpid(pid, &status, WNOHANG) == pid && (WIFEXITED(status) || WIFSIGNALED(status)))
        return WIFEXITED(status) ? WEXITSTATUS(status) : 256 + WTERMSIG(status);
    errno = EAGAIN;
    return -1;
}

static int create(const char *path, mode_t mode)
{
    mode_t mask = umask(0);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, mode);
    umask(mask);
    return own(fd);
}

static int list(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    for (struct dirent *entry; (entry = readdir(folder));)
        add_word(entry->d_name);
    return closedir(folder);
}

static int resolve(const char *path)
{
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return -1;
    add_word(resolved);
    return 0;
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address;
    int fd = own(open_socket(htonl(INADDR_LOOPBACK), 0, true));
    if (fd < 0 || getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0)
        return -1;
    add_answer(&address.sin_port, sizeof address.sin_port);
    return fd;
}

static int read_some(int fd)
{
    ssize_t count = read(fd, answer, sizeof answer);
    answer_size = count > 0 ? (size_t)count : 0;
    return (int)count;
}

static int write_all(struct request *request)
{
    while (request->written < request->header.size) {
        size_t rest = request->header.size - request->written;
        ssize_t count = write(request->header.subject, request->payload + request->written, rest);
        if (count < 0)
            return -1;
        request->written += (size_t)count;
    }
    return 0;
}

/* What poll must say of its descriptor before a request that could not finish is tried again. */
static short awaited_event(const struct request *request)
{
    enum call call = request->header.call;
    return (short)(call == READ || call == ACCEPT ? POLLIN : call == WRITE || call == SHUT_DOWN ? POLLOUT : 0);
}

static int close_descriptor(int fd, bool resets)
{
    for (struct request *other = pending; other < pending + pending_count; other++) {
        if (other->payload && awaited_event(other) && other->header.subject == fd)
            reply(other, -ECANCELED);
    }
    if (resets)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return close(fd);
}

/* Returns the result, or -1 and an errno. EAGAIN leaves the request pending. */
static int attempt(struct request *request)
{
    int subject = request->header.subject, number = request->header.number;
    const char *path = request->payload;
    switch ((enum call)request->header.call) {
    case HELLO:
        return hello();
    case SPAWN:
        return spawn(request);
    case WAIT:
        return await_child(subject);
    case KILL:
        return kill(subject, number);
    case OPEN:
        return own(open(path, O_RDONLY | O_NONBLOCK));
    case CREATE:
        return create(path, (mode_t)number);
    case RENAME:
        return strlen(path) < request->header.size ? rename(path, path + strlen(path) + 1) : -1;
    case MAKE_FOLDER:
        return mkdir(path, 0700);
    case REMOVE:
        return unlink(path) == 0 ? 0 : rmdir(path);
    case LIST:
        return list(path);
    case RESOLVE:
        return resolve(path);
    case CONNECT:
        return own(without_delay(open_socket(htonl(INADDR_LOOPBACK), number, false)));
    case LISTEN:
        return listen_on_loopback();
    case ACCEPT:
        return own(without_delay(accept(subject, NULL, NULL)));
    case READ:
        return read_some(subject);
    case WRITE:
        return write_all(request);
    case SHUT_DOWN:
        return shutdown(subject, SHUT_WR);
    case CLOSE:
        return close_descriptor(subject, number);
    }
    errno = EINVAL;
    return -1;
}

static bool must_queue(const struct request *request)
{
    for (const struct request *other = pending; awaited_event(request) && other < request; other++) {
        if (other->payload && other->header.subject == request->header.subject &&
            awaited_event(other) == awaited_event(request))
            return true;
    }
    return false;
}

static void make_progress(void)
{
    for (struct request *request = pending; request < pending + pending_count; request++) {
        if (!request->payload || !request->may_progress || must_queue(request))
            continue;
        int result = attempt(request);
        if (result >= 0 || (errno != EAGAIN && errno != EINTR))
            reply(request, result >= 0 ? result : -errno);
        request->may_progress = false;
    }
    size_t kept = 0;
    for (size_t i = 0; i < pending_count; i++) {
        if (pending[i].payload)
            pending[kept++] = pending[i];
    }
    pending_count = kept;
}

static void receive(void)
{
    struct request request = {.may_progress = true};
    transfer(from_peer, &request.header, sizeof request.header);
    if (pending_count == PENDING_MAX || request.header.size > PAYLOAD_MAX ||
        !(request.payload = calloc(request.header.size + 1, 1)))
        leave("agent: too much was asked");
    transfer(from_peer, request.payload, request.header.size);
    pending[pending_count++] = request;
}

static void note_child(int number)
{
    int saved = errno;
    if (write(child_ended[1], &number, 1) < 0)
        errno = saved;
}

static _Noreturn void serve(int input, int output)
{
    static struct pollfd watched[2 + PENDING_MAX];
    static size_t slots[PENDING_MAX];
    from_peer = input;
    to_peer = output;
    if (pipe(child_ended) != 0)
        leave("agent: pipe");
    own(child_ended[0]);
    own(child_ended[1]);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = note_child, .sa_flags = SA_RESTART}, NULL);
    for (;;) {
        /* Darwin's poll reports only one of two entries for the same event, and has no use for one with none. */
        nfds_t count = 0;
        watched[count++] = (struct pollfd){.fd = from_peer, .events = POLLIN};
        watched[count++] = (struct pollfd){.fd = child_ended[0], .events = POLLIN};
        for (size_t i = 0; i < pending_count; i++) {
            slots[i] = is_wait(&pending[i]) || must_queue(&pending[i]) ? 1 : count;
            if (slots[i] == count)
                watched[count++] = (struct pollfd){pending[i].header.subject, awaited_event(&pending[i]), 0};
        }
        if (poll(watched, count, -1) < 0 && errno != EINTR)
            leave("agent: poll");
        if (watched[1].revents && read(child_ended[0], answer, sizeof answer) < 0)
            leave("agent: read");
        for (size_t i = 0; i < pending_count; i++)
            pending[i].may_progress |= watched[slots[i]].revents != 0;
        if (watched[0].revents)
            receive();
        make_progress();
    }
}

int main(int argc, char **argv)
{
    struct in_addr host;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < DESCRIPTORS) {
        limit.rlim_cur = limit.rlim_max < DESCRIPTORS ? limit.rlim_max : DESCRIPTORS;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    signal(SIGPIPE, SIG_IGN);
    if (argc == 2 && strcmp(argv[1], "-") == 0)
        serve(STDIN_FILENO, STDOUT_FILENO);
    if (argc != 3 || inet_pton(AF_INET, argv[1], &host) != 1) {
        fputs("Usage: agent - | agent ADDRESS PORT\n", stderr);
        return 2;
    }
    /* A first process may have been given no standard descriptors. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/", O_RDONLY) != fd)
            leave("agent: open");
    }
    int listener = open_socket(host.s_addr, (int)strtol(argv[2], NULL, 10), true);
    if (listener < 0)
        leave("agent: listen");
    signal(SIGCHLD, SIG_IGN);
    fputs("agent ready\n", stderr);
    for (;;) {
        int peer = without_delay(accept(listener, NULL, NULL));
        if (peer >= 0 && fork() == 0) {
            close(listener);
            fcntl(peer, F_SETFD, FD_CLOEXEC);
            serve(peer, fcntl(peer, F_DUPFD_CLOEXEC, 0));
        }
        close(peer);
    }
}
