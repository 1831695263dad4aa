#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/framer.h"
#include "check.h"
#include "transport/address.h"
#include "transport/link_protocol.h"
#include "transport/opening.h"

#define BYTES(literal) literal, sizeof literal - 1

TEST(addresses)
{
    static const struct {
        const char *text, *expected;
    } cases[] = {
        {":1234", "localhost 1234"},    {"1234", "localhost 1234"},
        {"LocalHost:0", "localhost 0"}, {"*:65535", "* 65535"},
        {"[::1]:80", "::1 80"},         {"[127.0.0.1]:5", "127.0.0.1 5"},
        {"unix:/a:1", "/a:1"},          {"unix:", "lacks a path"},
        {"host", "not an address"},     {"", "not an address"},
        {"::1:80", "::1 80"},           {"::1", "[::1]:PORT"},
        {"tcp6::80", "::1 80"},         {"tcp4:localhost:80", "127.0.0.1 80"},
        {"tcp:80", "tcp 80"},           {"[::1]", "must end in a port"},
        {"a:-1", "must end in a port"}, {"a:65536", "must end in a port"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct address address;
        struct error err;
        if (address_parse(cases[i].text, &address, &err))
            snprintf(err.text, sizeof err.text, "%s %u", address.name ? address.name : address.host, address.port);
        CHECK_CONTAINS(cases[i].text, err.text, cases[i].expected);
    }
}

TEST(allowed_ranges)
{
    static const struct {
        const char *range, *peer;
        bool allowed;
    } cases[] = {
        {"10.0.0.0/8", "::ffff:10.255.0.1", true},
        {"10.0.0.0/8", "::ffff:11.0.0.0", false},
        {"192.168.1.77/23", "::ffff:192.168.0.3", true},
        {"192.168.1.77/23", "::ffff:192.168.2.3", false},
        {"1.2.3.4", "::ffff:1.2.3.4", true},
        {"1.2.3.4", "::ffff:1.2.3.5", false},
        {"0.0.0.0/0", "::ffff:9.9.9.9", true},
        {"0.0.0.0/0", "::1", false},
        {"fe80::/10", "febf::1", true},
        {"fe80::/10", "fec0::1", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct allow_list list = {0};
        struct ip peer;
        REQUIRE(allow_add(&list, cases[i].range, NULL) && inet_pton(AF_INET6, cases[i].peer, &peer) == 1);
        CHECK_EQUAL(cases[i].peer, allow_has(&list, &peer), cases[i].allowed);
    }
    static const char *const bad[] = {"", "/8", "1.2.3", "1.2.3.4/", "1.2.3.4/33", "::/129", "1.2.3.4/8/8", "host"};
    for (size_t i = 0; i < COUNT(bad); i++)
        CHECK_EQUAL(bad[i], allow_add(&(struct allow_list){0}, bad[i], NULL), false);
}

TEST(tokens_as_people_save_them)
{
    static const struct {
        const char *name, *contents;
        size_t len;
        const char *expected;
    } cases[] = {
        {"CRLF", BYTES("0a1b\r\n"), "0a1b"},
        {"blank lines and spaces", BYTES("\n \t0a1b  \n\n"), "0a1b"},
        {"byte order mark",
         BYTES("\xef\xbb\xbf"
               "0a1b"),
         "0a1b"},
        {"no-break space", BYTES("0a1b\xc2\xa0"), "0a1b"},
        {"upper-case hex", BYTES("0A1B"), "0a1b"},
        {"as od prints it", BYTES(" 0a 1b\n"), "0a1b"},
        {"UTF-16LE",
         BYTES("\xff\xfe"
               "a\0"
               "1\0\r\0\n\0"),
         "a1"},
        {"UTF-16BE",
         BYTES("\xfe\xff\0a\0"
               "1"),
         "a1"},
        {"a phrase keeps its case", BYTES(" Open Sesame\n"), "Open Sesame"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct token token;
        CHECK(token_parse(cases[i].contents, cases[i].len, &token, NULL));
        CHECK_TEXT(cases[i].name, (const char *)token.bytes, cases[i].expected);
    }
}

TEST(tokens_differ_in_any_byte_or_in_length)
{
    struct token token = {.len = TOKEN_MAX};
    CHECK(token_equal(&token, &token));
    CHECK(!token_equal(&token, &(struct token){.len = TOKEN_MAX - 1}));
    for (size_t i = 0; i < TOKEN_MAX; i++) {
        struct token other = token;
        other.bytes[i] = 0x80;
        CHECK(!token_equal(&token, &other));
    }
}

TEST(debuggers_are_not_taken_for_browsers)
{
    static const char *const openings[] = {"+$qSupported#37", "$QStartNoAckMode#b0", "\x03$?#3f", "noise $g#67", "GE"};
    for (size_t i = 0; i < COUNT(openings); i++)
        CHECK(!opening_foreign_protocol((const uint8_t *)openings[i], strlen(openings[i])));
}

TEST(what_is_compressed_expands_to_itself)
{
    struct link_compressor compressor = {0};
    uint64_t seed = 1;
    unsigned compressed = 0;
    for (int round = 0; round < 40; round++) {
        struct buf plain = {0}, expanded = {0};
        unsigned alphabet = 1u << (round % 9);
        for (size_t len = check_random(&seed) % 100000; plain.len < len;)
            buf_put_byte(&plain, (uint8_t)('#' + check_random(&seed) % alphabet));
        const struct buf *frame = link_compress(&compressor, plain.data, plain.len);
        CHECK(!frame || alphabet < 256);
        if (frame) {
            struct framer framer = {.takes_notifications = true};
            struct cursor input = cursor_over(frame->data, frame->len);
            CHECK(framer_next(&framer, &input) == FRAME_NOTIFICATION && !cursor_left(&input) && frame->len < plain.len);
            struct cursor payload = cursor_over(framer.payload.data, framer.payload.len);
            CHECK(cursor_accept_text(&payload, LINK_PACKED) && link_expand(payload, &expanded));
            CHECK(expanded.len == plain.len && !memcmp(buf_text(&expanded), buf_text(&plain), plain.len));
            payload.end--;
            CHECK(!link_expand(payload, &expanded));
            framer_free(&framer);
            compressed++;
        }
        buf_free(&plain);
        buf_free(&expanded);
    }
    CHECK(compressed > 10);
    link_compressor_free(&compressor);
}
