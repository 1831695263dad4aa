#include "transport/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

static const uint8_t v4_prefix[12] = {[10] = 0xff, [11] = 0xff};

/* gdb's spellings of TCP, and what each makes of localhost. */
static const struct {
    const char *prefix, *loopback;
} schemes[] = {{"tcp:", "localhost"}, {"tcp4:", "127.0.0.1"}, {"tcp6:", "::1"}};

static bool parse_host(const char *text, size_t len, struct address *address, struct error *err)
{
    const char *host = text, *loopback = "localhost";
    for (size_t i = 0; i < COUNT(schemes); i++) {
        size_t prefix_len = strlen(schemes[i].prefix);
        if (host == text && prefix_len <= len && starts_with(text, schemes[i].prefix)) {
            host += prefix_len;
            len -= prefix_len;
            loopback = schemes[i].loopback;
        }
    }
    bool bracketed = len >= 2 && host[0] == '[' && host[len - 1] == ']';
    if (bracketed) {
        host++;
        len -= 2;
    }
    if (len >= sizeof address->host)
        return fail(err, ERROR_LIMIT, "the host name is longer than %zu bytes", sizeof address->host - 1);
    memcpy(address->host, host, len);
    if (!bracketed && strpbrk(address->host, ":[]") && inet_pton(AF_INET6, address->host, &(struct in6_addr){0}) != 1)
        return fail(err, ERROR_MALFORMED, "%s: cannot resolve name: write HOST:PORT, or [::1]:PORT for IPv6", text);
    if (!len || !strcasecmp(address->host, "localhost"))
        copy_text(address->host, sizeof address->host, loopback);
    return true;
}

/* What follows the scheme in one of lldb-server's URLs, or null. */
static const char *after_scheme(const char *text, struct address *address)
{
    static const struct {
        const char *prefix;
        enum address_kind kind;
        bool reverse;
    } urls[] = {
        {"tcp://", ADDRESS_TCP, false},          {"listen://", ADDRESS_TCP, false},
        {"connect://", ADDRESS_TCP, true},       {"unix-accept://", ADDRESS_UNIX, false},
        {"unix-connect://", ADDRESS_UNIX, true},
    };
    for (size_t i = 0; i < COUNT(urls); i++) {
        if (starts_with(text, urls[i].prefix)) {
            address->kind = urls[i].kind;
            address->reverse = urls[i].reverse;
            return text + strlen(urls[i].prefix);
        }
    }
    return NULL;
}

bool address_parse(const char *text, struct address *address, struct error *err)
{
    *address = (struct address){.kind = ADDRESS_TCP, .fd = -1};
    if (!strcmp(text, "-") || !strcmp(text, "stdio")) {
        address->kind = ADDRESS_STDIO;
        return true;
    }
    if (starts_with(text, "/dev/") || starts_with(text, "serial:///dev/")) {
        *address = (struct address){ADDRESS_SERIAL, .name = strstr(text, "/dev/")};
        return true;
    }
    const char *url = after_scheme(text, address);
    text = url ? url : text;
    if (address->kind == ADDRESS_UNIX || starts_with(text, "unix:")) {
        address->kind = ADDRESS_UNIX;
        address->name = url ? url : text + strlen("unix:");
        return *address->name || fail(err, ERROR_MALFORMED, "the address 'unix:' lacks a path");
    }
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!parse_decimal(colon ? colon + 1 : text, UINT16_MAX, &port)) {
        if (colon)
            return fail(err, ERROR_MALFORMED, "the address '%s' must end in a port from 0 to 65535", text);
        return fail(err, ERROR_MALFORMED, "'%s' is not an address: write HOST:PORT, :PORT, unix:PATH or stdio", text);
    }
    address->port = (uint16_t)port;
    return parse_host(text, colon ? (size_t)(colon - text) : 0, address, err);
}

bool ip_from_socket_address(const struct sockaddr *address, struct ip *ip, uint16_t *port)
{
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)address;
        memcpy(ip->bytes, v4_prefix, sizeof v4_prefix);
        memcpy(ip->bytes + sizeof v4_prefix, &v4->sin_addr, sizeof v4->sin_addr);
        *port = ntohs(v4->sin_port);
        return true;
    }
    if (address->sa_family == AF_INET6) {
        const struct sockaddr_in6 *v6 = (const void *)address;
        memcpy(ip->bytes, &v6->sin6_addr, sizeof ip->bytes);
        *port = ntohs(v6->sin6_port);
        return true;
    }
    return false;
}

bool ip_is_v4(const struct ip *ip)
{
    return !memcmp(ip->bytes, v4_prefix, sizeof v4_prefix);
}

bool ip_is_loopback(const struct ip *ip)
{
    return ip_is_v4(ip) ? ip->bytes[12] == 127 : !memcmp(ip->bytes, &in6addr_loopback, sizeof ip->bytes);
}

bool ip_is_wildcard(const struct ip *ip)
{
    return ip_is_v4(ip) ? !load_le(ip->bytes + 12, 4) : !memcmp(ip->bytes, &in6addr_any, sizeof ip->bytes);
}

void endpoint_text(const struct ip *ip, uint16_t port, char text[ENDPOINT_TEXT_MAX])
{
    char host[INET6_ADDRSTRLEN] = "";
    if (ip_is_v4(ip)) {
        inet_ntop(AF_INET, ip->bytes + sizeof v4_prefix, host, sizeof host);
        snprintf(text, ENDPOINT_TEXT_MAX, "%s:%u", host, port);
    } else {
        inet_ntop(AF_INET6, ip->bytes, host, sizeof host);
        snprintf(text, ENDPOINT_TEXT_MAX, "[%s]:%u", host, port);
    }
}

bool allow_add(struct allow_list *list, const char *cidr, struct error *err)
{
    if (list->count == ALLOW_MAX)
        return fail(err, ERROR_LIMIT, "--allow may be given at most %d times", ALLOW_MAX);
    char host[INET6_ADDRSTRLEN] = "";
    size_t host_len = strcspn(cidr, "/");
    if (host_len < sizeof host)
        memcpy(host, cidr, host_len);

    struct allow_range range = {0};
    unsigned width = 32;
    memcpy(range.network.bytes, v4_prefix, sizeof v4_prefix);
    if (inet_pton(AF_INET, host, range.network.bytes + sizeof v4_prefix) != 1) {
        width = 128;
        if (inet_pton(AF_INET6, host, range.network.bytes) != 1)
            return fail(err, ERROR_MALFORMED, "--allow takes an IP address or a range such as 192.168.1.0/24, not '%s'",
                        cidr);
    }
    uint64_t bits = width;
    if (cidr[host_len] && !parse_decimal(cidr + host_len + 1, width, &bits))
        return fail(err, ERROR_MALFORMED, "in --allow %s, the number after the slash must be 0 to %u", cidr, width);
    range.bits = 128 - width + (unsigned)bits;
    list->ranges[list->count++] = range;
    return true;
}

static bool range_has(const struct allow_range *range, const struct ip *ip)
{
    unsigned whole = range->bits / 8, rest = range->bits % 8;
    if (memcmp(range->network.bytes, ip->bytes, whole) != 0)
        return false;
    return !rest || !((range->network.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest));
}

bool allow_has(const struct allow_list *list, const struct ip *ip)
{
    for (size_t i = 0; i < list->count; i++) {
        if (range_has(&list->ranges[i], ip))
            return true;
    }
    return !list->count;
}
