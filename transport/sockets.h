/* Turns an address into descriptors. Every one is closed on exec. */
#pragma once

#include "transport/address.h"

#define LISTENERS_MAX 8

/* Either sockets that listen, or the two directions of a single peer. */
struct sockets {
    int listeners[LISTENERS_MAX];
    size_t listener_count;
    int in_fd, out_fd;
};

/* For stdio, the peer moves off descriptors 0 and 1, which become /dev/null and a copy of stderr. A program that is
 * launched afterwards, or a stray printf, then cannot disturb the protocol. */
bool sockets_open(const struct address *address, struct sockets *sockets, struct error *err);

/* Waits for the connection, for some seconds at most. Returns -1 on failure, with ERROR_NOT_FOUND if the host
 * answered that nothing listens there. It may be called from any thread. */
int socket_connect_tcp(const char *host, uint16_t port, struct error *err);

/* The IP address of a socket's own end or its peer's. False if it has none. */
bool socket_own_ip(int fd, struct ip *ip, uint16_t *port);
bool socket_peer_ip(int fd, struct ip *ip, uint16_t *port);
