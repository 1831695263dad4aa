/* Where a server meets its peers, and which peers it takes. */
#pragma once

#include <sys/socket.h>

#include "base/error.h"

enum address_kind {
    ADDRESS_NONE,
    ADDRESS_TCP,     /* host, port */
    ADDRESS_UNIX,    /* name: the path */
    ADDRESS_SERIAL,  /* name: the line's device, which has one peer */
    ADDRESS_STDIO,   /* one peer, on descriptors 0 and 1 */
    ADDRESS_FD,      /* fd: an inherited descriptor, connected or listening */
    ADDRESS_LAUNCHD, /* name: the key under Sockets in the job */
};

struct address {
    enum address_kind kind;
    char host[256]; /* "localhost" stands for loopback and "*" for every interface, each in both families */
    uint16_t port;
    bool reverse; /* connect to the host and port, or the path, instead of listening there */
    int fd;
    const char *name;
};

/* HOST:PORT, [IPV6]:PORT, :PORT, PORT, unix:PATH, /dev/LINE, `-` or stdio, and gdb's tcp:, tcp4: and tcp6: before any
 * of the first three, and lldb-server's URLs. `text` must outlive the address. */
bool address_parse(const char *text, struct address *address, struct error *err);

/* IPv4 is held in its IPv6-mapped form. */
struct ip {
    uint8_t bytes[16];
};

/* False for a family that is not IP. */
bool ip_from_socket_address(const struct sockaddr *address, struct ip *ip, uint16_t *port);
bool ip_is_v4(const struct ip *ip);
bool ip_is_loopback(const struct ip *ip);
bool ip_is_wildcard(const struct ip *ip);

#define ENDPOINT_TEXT_MAX 64

/* "127.0.0.1:1234" or "[::1]:1234". */
void endpoint_text(const struct ip *ip, uint16_t port, char text[ENDPOINT_TEXT_MAX]);

#define ALLOW_MAX 64

/* A zeroed list is empty, and allows everyone. */
struct allow_list {
    struct allow_range {
        struct ip network;
        unsigned bits;
    } ranges[ALLOW_MAX];
    size_t count;
};

/* ADDRESS/BITS, or one address. */
bool allow_add(struct allow_list *list, const char *cidr, struct error *err);
bool allow_has(const struct allow_list *list, const struct ip *ip);
