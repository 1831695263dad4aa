#include "transport/link/own_user.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cursor.h"
#include "transport/sockets.h"

struct endpoint {
    struct ip ip;
    uint16_t port;
};

/* A socket as its holder sees it. */
struct connection {
    struct endpoint local, remote;
};

static bool same_endpoint(const struct endpoint *a, const struct endpoint *b)
{
    return a->port == b->port && !memcmp(&a->ip, &b->ip, sizeof a->ip);
}

static bool same_connection(const struct connection *a, const struct connection *b)
{
    return same_endpoint(&a->local, &b->local) && same_endpoint(&a->remote, &b->remote);
}

#ifdef __APPLE__

#include <libproc.h>

static struct endpoint endpoint_of(const struct in_sockinfo *info, const void *address, int port)
{
    struct endpoint endpoint = {.port = ntohs((uint16_t)port)};
    memcpy(&endpoint.ip, address, sizeof endpoint.ip);
    if (info->insi_vflag & INI_IPV4)
        memcpy(&endpoint.ip, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
    return endpoint;
}

static bool descriptor_is(int pid, int fd, const struct connection *wanted)
{
    struct socket_fdinfo found;
    if (proc_pidfdinfo(pid, fd, PROC_PIDFDSOCKETINFO, &found, sizeof found) != sizeof found ||
        found.psi.soi_kind != SOCKINFO_TCP)
        return false;
    const struct in_sockinfo *info = &found.psi.soi_proto.pri_tcp.tcpsi_ini;
    struct connection connection = {endpoint_of(info, &info->insi_laddr, info->insi_lport),
                                    endpoint_of(info, &info->insi_faddr, info->insi_fport)};
    return same_connection(&connection, wanted);
}

static bool process_holds(int pid, const struct connection *wanted)
{
    int size = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, NULL, 0);
    if (size <= 0)
        return false;
    struct proc_fdinfo *fds = xcalloc(1, (size_t)size);
    int count = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, fds, size) / (int)sizeof *fds;
    bool holds = false;
    for (int i = 0; i < count && !holds; i++)
        holds = fds[i].proc_fdtype == PROX_FDTYPE_SOCKET && descriptor_is(pid, fds[i].proc_fd, wanted);
    free(fds);
    return holds;
}

/* Only root may look at root's descriptors, so here root's debugger needs a link of root's. */
static bool held_by_own_user(const struct connection *wanted)
{
    int size = proc_listpids(PROC_UID_ONLY, geteuid(), NULL, 0);
    if (size <= 0)
        return false;
    int *pids = xcalloc(1, (size_t)size);
    int count = proc_listpids(PROC_UID_ONLY, geteuid(), pids, size) / (int)sizeof *pids;
    bool held = false;
    for (int i = 0; i < count && !held; i++)
        held = process_holds(pids[i], wanted);
    free(pids);
    return held;
}

#else

static struct cursor next_column(struct cursor *line)
{
    cursor_skip_spaces(line);
    return cursor_field(line, ' ');
}

/* ADDRESS:PORT in hex, the address as one or four words in the host's byte order. */
static struct endpoint parse_endpoint(struct cursor column)
{
    struct endpoint endpoint = {.ip.bytes = {[10] = 0xff, [11] = 0xff}};
    struct cursor address = cursor_field(&column, ':');
    for (size_t at = cursor_left(&address) == 8 ? 12 : 0; at < sizeof endpoint.ip; at += 4) {
        struct cursor digits = cursor_slice(&address, 8);
        uint32_t word = (uint32_t)cursor_hex(&digits);
        memcpy(endpoint.ip.bytes + at, &word, sizeof word);
    }
    endpoint.port = (uint16_t)cursor_hex(&column);
    return endpoint;
}

static bool line_is_own(struct cursor line, const struct connection *wanted)
{
    enum {
        LOCAL = 1,
        REMOTE = 2,
        UID = 7,
        INODE = 9
    };
    struct cursor columns[INODE + 1];
    for (size_t i = 0; i < COUNT(columns); i++)
        columns[i] = next_column(&line);
    struct connection connection = {parse_endpoint(columns[LOCAL]), parse_endpoint(columns[REMOTE])};
    uint64_t uid = cursor_decimal(&columns[UID]);
    /* A socket that was closed has no inode, and is shown as root's whoever had it. */
    return same_connection(&connection, wanted) && cursor_decimal(&columns[INODE]) && (uid == geteuid() || uid == 0);
}

static bool table_has_own(const char *path, const struct connection *wanted)
{
    FILE *table = fopen(path, "re");
    if (!table)
        return false;
    char line[512];
    bool found = false;
    while (!found && fgets(line, sizeof line, table))
        found = line_is_own(cursor_over_text(line), wanted);
    fclose(table);
    return found;
}

static bool held_by_own_user(const struct connection *wanted)
{
    /* The kernel hands the table out in pieces, and may skip a line when another socket goes meanwhile. */
    for (int attempt = 0; attempt < 2; attempt++) {
        if ((ip_is_v4(&wanted->local.ip) && table_has_own("/proc/net/tcp", wanted)) ||
            table_has_own("/proc/net/tcp6", wanted))
            return true;
    }
    return false;
}

#endif

bool peer_is_own_user(int fd, struct error *err)
{
    struct connection theirs;
    if (!socket_own_ip(fd, &theirs.remote.ip, &theirs.remote.port))
        return true;
    if (socket_peer_ip(fd, &theirs.local.ip, &theirs.local.port) && held_by_own_user(&theirs))
        return true;
    return fail(err, ERROR_DENIED,
                "this rspd-link holds a token, so it serves only its own user (uid %u) on its own host: start an "
                "rspd-link of your own",
                (unsigned)geteuid());
}
