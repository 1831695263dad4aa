#include "transport/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include "base/cursor.h"

enum {
    CONNECT_MS = 10000,
    FREE_PORT_ATTEMPTS = 16,
    FIRST_ACTIVATED_FD = 3,
};

static int new_socket(int family)
{
    int fd = socket(family, SOCK_STREAM, 0);
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        fcntl(fd, F_SETFL, O_NONBLOCK);
    }
    return fd;
}

/* Closes `fd` and yields -1, with errno as it was. */
static int discard(int fd)
{
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
    return -1;
}

bool socket_own_ip(int fd, struct ip *ip, uint16_t *port)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    return getsockname(fd, (struct sockaddr *)&address, &len) == 0 &&
           ip_from_socket_address((struct sockaddr *)&address, ip, port);
}

bool socket_peer_ip(int fd, struct ip *ip, uint16_t *port)
{
    struct sockaddr_storage address = {0};
    socklen_t len = sizeof address;
    return getpeername(fd, (struct sockaddr *)&address, &len) == 0 &&
           ip_from_socket_address((struct sockaddr *)&address, ip, port);
}

struct candidates {
    union candidate {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } items[LISTENERS_MAX];
    size_t count;
};

static socklen_t candidate_at(union candidate *candidate, uint16_t port)
{
    if (candidate->any.sa_family == AF_INET) {
        candidate->v4.sin_port = htons(port);
        return sizeof candidate->v4;
    }
    candidate->v6.sin6_port = htons(port);
    return sizeof candidate->v6;
}

static bool resolve(const char *host, struct candidates *found, struct error *err)
{
    memset(found, 0, sizeof *found);
    /* What a resolver makes of "localhost" is not to be trusted with the decision to stay on loopback. */
    bool loopback = !strcmp(host, "localhost");
    if (loopback || !strcmp(host, "*")) {
        found->items[0].v4.sin_family = AF_INET;
        found->items[0].v4.sin_addr.s_addr = htonl(loopback ? INADDR_LOOPBACK : INADDR_ANY);
        found->items[1].v6.sin6_family = AF_INET6;
        found->items[1].v6.sin6_addr = loopback ? in6addr_loopback : in6addr_any;
        found->count = 2;
        return true;
    }
    struct addrinfo *list;
    int code = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);
    if (code != 0)
        return fail(err, ERROR_SYSTEM, "%s: cannot resolve name: %s", host, gai_strerror(code));
    for (struct addrinfo *entry = list; entry && found->count < LISTENERS_MAX; entry = entry->ai_next) {
        bool usable = entry->ai_family == AF_INET || entry->ai_family == AF_INET6;
        for (size_t i = 0; usable && i < found->count; i++)
            usable = memcmp(&found->items[i], entry->ai_addr, entry->ai_addrlen) != 0;
        if (usable)
            memcpy(&found->items[found->count++], entry->ai_addr, entry->ai_addrlen);
    }
    freeaddrinfo(list);
    return found->count || fail(err, ERROR_SYSTEM, "the host '%s' has no IP address", host);
}

static int listen_on(union candidate *candidate, uint16_t port)
{
    int fd = new_socket(candidate->any.sa_family), on = 1;
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (candidate->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    socklen_t len = candidate_at(candidate, port);
    return bind(fd, &candidate->any, len) == 0 && listen(fd, SOMAXCONN) == 0 ? fd : discard(fd);
}

/* Listens on one port at every candidate that this machine has. Returns 0 or an errno. */
static int listen_on_all(struct candidates *candidates, uint16_t port, struct sockets *sockets)
{
    for (size_t i = 0; i < candidates->count; i++) {
        int fd = listen_on(&candidates->items[i], port);
        if (fd >= 0) {
            struct ip ip;
            socket_own_ip(fd, &ip, &port);
            sockets->listeners[sockets->listener_count++] = fd;
        } else if (errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT && errno != EPROTONOSUPPORT) {
            while (sockets->listener_count)
                discard(sockets->listeners[--sockets->listener_count]);
            return errno;
        }
    }
    return sockets->listener_count ? 0 : EADDRNOTAVAIL;
}

static bool listen_tcp(const struct address *address, struct sockets *sockets, struct error *err)
{
    struct candidates candidates;
    if (!resolve(address->host, &candidates, err))
        return false;
    unsigned port = address->port;
    int code = listen_on_all(&candidates, address->port, sockets);
    /* The port that the system chose for one family may be taken in the other. */
    for (int attempt = 0; code == EADDRINUSE && !port && attempt < FREE_PORT_ATTEMPTS; attempt++)
        code = listen_on_all(&candidates, 0, sockets);
    switch (code) {
    case 0:
        return true;
    case EADDRINUSE:
        return fail(err, ERROR_BUSY,
                    "port %u is already in use: stop the program that holds it (lsof -i :%u names it), choose another "
                    "port, or give port 0 to get a free one",
                    port, port);
    case EADDRNOTAVAIL:
        return fail(err, ERROR_NOT_FOUND,
                    "%s is not an address of this machine. HOST is the address to listen on; to let only that peer "
                    "in, use '*:%u' with --allow %s",
                    address->host, port, address->host);
    case EACCES:
        return fail(err, ERROR_DENIED, "not permitted to listen on port %u: choose one above 1023", port);
    default:
        errno = code;
        return fail_errno(err, "cannot listen on %s port %u", address->host, port);
    }
}

static int connect_to(const struct sockaddr *address, socklen_t len)
{
    int fd = new_socket(address->sa_family);
    if (fd < 0 || connect(fd, address, len) == 0)
        return fd;
    if (errno != EINPROGRESS)
        return discard(fd);
    int ready;
    do
        ready = poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, CONNECT_MS);
    while (ready < 0 && errno == EINTR);
    int code = ETIMEDOUT;
    if (ready > 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code});
    errno = code;
    return code ? discard(fd) : fd;
}

int socket_connect_tcp(const char *host, uint16_t port, struct error *err)
{
    struct candidates candidates;
    if (!resolve(host, &candidates, err))
        return -1;
    bool refused = false;
    for (size_t i = 0; i < candidates.count; i++) {
        socklen_t len = candidate_at(&candidates.items[i], port);
        int fd = connect_to(&candidates.items[i].any, len);
        if (fd >= 0)
            return fd;
        refused |= errno == ECONNREFUSED;
    }
    if (refused)
        error_set(err, ERROR_NOT_FOUND, "nothing is listening on port %u of %s (connection refused)", port, host);
    else
        error_set(err, ERROR_SYSTEM, "cannot reach port %u of %s: %s", port, host, strerror(errno));
    return -1;
}

static bool unix_address(const char *path, struct sockaddr_un *address, struct error *err)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return copy_text(address->sun_path, sizeof address->sun_path, path) ||
           fail(err, ERROR_LIMIT, "the socket's path is longer than the %zu bytes that the system allows: %s",
                sizeof address->sun_path - 1, path);
}

/* A socket that a dead server left behind is removed; anything else at the path is not ours to touch. */
static bool clear_path(const struct sockaddr_un *address, struct error *err)
{
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) < 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return fail(err, ERROR_BUSY, "%s exists and is not a socket: choose another path", path);
    int fd = connect_to((const struct sockaddr *)address, sizeof *address);
    if (fd < 0 && errno == ECONNREFUSED)
        return unlink(path) == 0 || fail_errno(err, "cannot remove the old socket %s", path);
    if (fd >= 0)
        close(fd);
    return fail(err, ERROR_BUSY, "%s is already in use: stop the server that holds it, or choose another path", path);
}

static bool listen_unix(const char *path, struct sockets *sockets, struct error *err)
{
    struct sockaddr_un address;
    if (!unix_address(path, &address, err) || !clear_path(&address, err))
        return false;
    int fd = new_socket(AF_UNIX);
    mode_t mask = umask(0177);
    if (fd >= 0 && (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0))
        fd = discard(fd);
    umask(mask);
    if (fd < 0)
        return fail_errno(err, "cannot listen on %s", path);
    sockets->listeners[sockets->listener_count++] = fd;
    return true;
}

static bool connect_back(const struct address *address, struct sockets *sockets, struct error *err)
{
    struct sockaddr_un path;
    if (address->kind == ADDRESS_TCP) {
        sockets->in_fd = socket_connect_tcp(address->host, address->port, err);
    } else if (unix_address(address->name, &path, err)) {
        sockets->in_fd = connect_to((struct sockaddr *)&path, sizeof path);
        if (sockets->in_fd < 0)
            error_set_errno(err, "cannot connect to %s", address->name);
    }
    sockets->out_fd = sockets->in_fd;
    return sockets->in_fd >= 0;
}

/* Leaves /dev/null in the place of a standard descriptor: libuv would not close one, and a launched program expects
 * it open. Returns the new descriptor, or -1. */
static int move_standard(int fd, struct error *err)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int null = moved < 0 ? -1 : open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0) {
        error_set_errno(err, "cannot speak on descriptor %d", fd);
        return moved < 0 ? -1 : discard(moved);
    }
    dup2(null, fd);
    close(null);
    return moved;
}

static bool take_stdio(struct sockets *sockets, struct error *err)
{
    sockets->in_fd = move_standard(STDIN_FILENO, err);
    sockets->out_fd = sockets->in_fd < 0 ? -1 : move_standard(STDOUT_FILENO, err);
    if (sockets->out_fd >= 0)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    return sockets->out_fd >= 0;
}

/* The line keeps its speed. Few cables carry a modem's signals, so those are ignored. */
static bool open_serial(const char *path, struct sockets *sockets, struct error *err)
{
    struct termios modes;
    int fd = open(path, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, "cannot open the serial line %s", path);
    if (tcgetattr(fd, &modes) != 0) {
        discard(fd);
        return fail(err, ERROR_NOT_FOUND, "%s is not a serial line", path);
    }
    modes.c_cflag |= CLOCAL | CREAD;
    tcsetattr(fd, TCSANOW, &modes);
    sockets->in_fd = sockets->out_fd = fd;
    return true;
}

/* Darwin does not answer SO_ACCEPTCONN, but a socket without a peer can be of use only by listening. */
static bool lacks_peer(int fd)
{
    struct sockaddr_storage peer;
    return getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) < 0 && errno == ENOTCONN;
}

static bool inherit(int fd, struct sockets *sockets, struct error *err)
{
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return fail(err, ERROR_NOT_FOUND, "descriptor %d is not open: whoever starts rspd must pass it on", fd);
    fd = fd <= STDERR_FILENO ? move_standard(fd, err) : fd;
    if (fd < 0)
        return false;
    if (!lacks_peer(fd)) {
        sockets->in_fd = sockets->out_fd = fd;
    } else if (sockets->listener_count == LISTENERS_MAX) {
        return fail(err, ERROR_LIMIT, "more than %d sockets were passed", LISTENERS_MAX);
    } else {
        if (listen(fd, SOMAXCONN) < 0)
            return fail_errno(err, "descriptor %d is neither connected nor able to listen", fd);
        sockets->listeners[sockets->listener_count++] = fd;
    }
    return true;
}

static uint64_t number_in_environment(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    uint64_t value;
    return text && parse_decimal(text, INT32_MAX, &value) ? value : otherwise;
}

/* systemd's way to pass sockets (sd_listen_fds), for systems without launchd. */
static bool inherit_listed(const char *name, struct sockets *sockets, struct error *err)
{
    bool ours = number_in_environment("LISTEN_PID", (uint64_t)getpid()) == (uint64_t)getpid();
    int count = ours ? (int)number_in_environment("LISTEN_FDS", 0) : 0;
    if (!count)
        return fail(err, ERROR_NOT_FOUND,
                    "--launchd needs sockets from launchd, or from systemd in LISTEN_FDS, and none were passed. To "
                    "run rspd by hand, give it an address such as localhost:1234");
    const char *listed = getenv("LISTEN_FDNAMES");
    struct cursor names = cursor_over_text(listed ? listed : "");
    for (int fd = FIRST_ACTIVATED_FD; fd - FIRST_ACTIVATED_FD < count && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0; fd++) {
        struct cursor its_name = cursor_field(&names, ':');
        if ((!listed || cursor_is(&its_name, name)) && !inherit(fd, sockets, err))
            return false;
    }
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
    return sockets->listener_count || sockets->in_fd >= 0 ||
           fail(err, ERROR_NOT_FOUND, "none of the sockets that were passed is named '%s'", name);
}

/* Apple's iOS SDK withholds the declaration, though the system exports the function. Elsewhere it is null. */
int launch_activate_socket(const char *name, int **fds, size_t *count) __attribute__((weak));

static bool activate(const char *name, struct sockets *sockets, struct error *err)
{
    int *fds = NULL;
    size_t count = 0;
    int code = launch_activate_socket ? launch_activate_socket(name, &fds, &count) : ESRCH;
    if (code == ESRCH)
        return inherit_listed(name, sockets, err);
    if (code == ENOENT || (!code && !count))
        return fail(err, ERROR_NOT_FOUND, "the launchd job has no socket named '%s': check its Sockets key", name);
    if (code)
        return fail(err, ERROR_SYSTEM, "launchd did not hand over the socket '%s': %s", name, strerror(code));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = inherit(fds[i], sockets, err);
    free(fds);
    return ok;
}

bool sockets_open(const struct address *address, struct sockets *sockets, struct error *err)
{
    *sockets = (struct sockets){.in_fd = -1, .out_fd = -1};
    switch (address->kind) {
    case ADDRESS_TCP:
        return address->reverse ? connect_back(address, sockets, err) : listen_tcp(address, sockets, err);
    case ADDRESS_UNIX:
        return address->reverse ? connect_back(address, sockets, err) : listen_unix(address->name, sockets, err);
    case ADDRESS_SERIAL:
        return open_serial(address->name, sockets, err);
    case ADDRESS_STDIO:
        return take_stdio(sockets, err);
    case ADDRESS_FD:
        return inherit(address->fd, sockets, err);
    default:
        return activate(address->name, sockets, err);
    }
}
