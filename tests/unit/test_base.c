/* Expected values come from GDB's manual ("Overview" of the remote protocol), RFC 8259, DWARF 5 and signal(7). */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/framer.h"
#include "base/json.h"
#include "base/map.h"
#include "base/outlet.h"
#include "base/signals.h"
#include "base/text.h"
#include "check.h"

/* One letter for each frame, with a packet's payload in brackets. */
static void transcribe(struct framer *framer, const void *bytes, size_t len, struct buf *out)
{
    struct cursor input = cursor_over(bytes, len);
    for (enum frame_kind kind; (kind = framer_next(framer, &input)) != FRAME_NONE;) {
        if (kind == FRAME_PACKET)
            buf_printf(out, "[%s]", buf_text(&framer->payload));
        else
            buf_put_byte(out, (uint8_t)"..%+-^!L"[kind]);
    }
}

TEST(frames_are_the_same_however_the_bytes_are_split)
{
    static const char *const cases[][2] = {
        {"+$OK#9a-", "+[OK]-"},
        {"$OK#9A", "[OK]"},
        {"$OK#00", "!"},
        {"$OK#zz$g#67", "![g]"},
        {"noise\x03$#00", "^[]"},
        {"$unfinished$g#67", "[g]"},
        {"$X\x03+#86", "[X\x03+]"},
        {"$123456789#dd$g#67", "L[g]"},
        {"%Stop#a6", ""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (size_t split = 0; split <= strlen(cases[i][0]); split++) {
            struct framer framer = {.limit = 8};
            struct buf out = {0};
            transcribe(&framer, cases[i][0], split, &out);
            transcribe(&framer, cases[i][0] + split, strlen(cases[i][0]) - split, &out);
            CHECK_TEXT(cases[i][0], buf_text(&out), cases[i][1]);
            buf_free(&out);
            framer_free(&framer);
        }
    }
}

TEST(runs_are_encoded_as_the_manual_shows)
{
    static const char *const cases[][2] = {{"0000", "$0* #7a"}, {"000", "$000#90"}, {"00000000", "$0*\"00#dc"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf out = {0};
        frame_put_encoded(&out, '$', cases[i][0], strlen(cases[i][0]));
        CHECK_TEXT(cases[i][0], buf_text(&out), cases[i][1]);
        buf_free(&out);
    }
}

TEST(any_bytes_survive_escaping_encoding_and_framing)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct buf bytes = {0}, escaped = {0}, frame = {0}, expanded = {0}, back = {0};
        struct framer framer = {0};
        uint64_t random = seed;
        for (uint64_t runs = check_random(&random) % 12; runs > 0; runs--) {
            uint8_t byte = check_random(&random) % 2 ? (uint8_t)"$#}*]0"[check_random(&random) % 6] : (uint8_t)random;
            size_t len = 1 + check_random(&random) % (check_random(&random) % 2 ? 10 : 250);
            memset(buf_extend(&bytes, len), byte, len);
        }
        buf_put_escaped(&escaped, bytes.data, bytes.len);
        frame_put_encoded(&frame, '$', escaped.data, escaped.len);
        struct cursor input = cursor_over(frame.data, frame.len);
        CHECK_EQUAL("frame", framer_next(&framer, &input), FRAME_PACKET);
        CHECK(frame_expand_runs(&expanded, framer.payload.data, framer.payload.len, PACKET_MAX));
        input = cursor_over(expanded.data, expanded.len);
        cursor_unescape(&input, &back);
        CHECK(back.len == bytes.len && memcmp(buf_text(&back), buf_text(&bytes), bytes.len) == 0);
        struct buf *all[] = {&bytes, &escaped, &frame, &expanded, &back, &framer.payload};
        for (size_t i = 0; i < COUNT(all); i++)
            buf_free(all[i]);
    }
}

TEST(a_cursor_keeps_its_first_failure)
{
    struct error err;
    struct cursor cursor = cursor_over_text("1f;10000000000000000");
    CHECK_EQUAL("number", cursor_hex(&cursor), 0x1f);
    cursor_expect(&cursor, ',');
    CHECK_EQUAL("after a failure", cursor_hex(&cursor), 0);
    CHECK(!cursor_finish(&cursor, &err));
    CHECK_TEXT("separator", err.text, "expected ',' at byte 2");

    cursor = cursor_over_text("10000000000000000");
    cursor_hex(&cursor);
    CHECK(!cursor_check(&cursor, &err));
    CHECK_CONTAINS("overflow", err.text, "64 bits");
}

TEST(leb128_matches_the_dwarf_examples)
{
    static const struct {
        int64_t value;
        bool is_signed;
        const char *bytes;
    } cases[] = {
        {127, false, "\x7f"}, {128, false, "\x80\x01"}, {12857, false, "\xb9\x64"},
        {-2, true, "\x7e"},   {-127, true, "\x81\x7f"}, {-129, true, "\xff\x7e"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf out = {0};
        struct cursor cursor = cursor_over_text(cases[i].bytes);
        if (cases[i].is_signed)
            buf_put_sleb(&out, cases[i].value);
        else
            buf_put_uleb(&out, (uint64_t)cases[i].value);
        CHECK_TEXT("written", buf_text(&out), cases[i].bytes);
        CHECK_EQUAL("read", cases[i].is_signed ? (uint64_t)cursor_sleb(&cursor) : cursor_uleb(&cursor),
                    (uint64_t)cases[i].value);
        buf_free(&out);
    }
}

TEST(json_is_accepted_exactly_when_it_is_valid)
{
    static const char *const valid[] = {"{}", " [ ] ", "-0.5e+3", "\"\\u00e9\\n\"",
                                        "{\"a\":[1,{\"b\":null}],\"c\":true}"};
    static const char *const invalid[] = {"", "{", "[1,]", "{\"a\"}", "01", "1.", "\"\n\"", "\"\\x\"", "[] []", "tru"};
    struct json document;
    for (size_t i = 0; i < COUNT(valid); i++)
        CHECK_EQUAL(valid[i], json_parse(valid[i], strlen(valid[i]), &document, NULL), true);
    for (size_t i = 0; i < COUNT(invalid); i++)
        CHECK_EQUAL(invalid[i], json_parse(invalid[i], strlen(invalid[i]), &document, NULL), false);

    char deep[2 * JSON_DEPTH_MAX + 2];
    struct error err;
    memset(deep, '[', sizeof deep / 2);
    memset(deep + sizeof deep / 2, ']', sizeof deep / 2);
    CHECK(json_parse(deep + 1, sizeof deep - 2, &document, NULL));
    CHECK(!json_parse(deep, sizeof deep, &document, &err));
    CHECK_CONTAINS("depth", err.text, "32 deep");
}

TEST(json_values_can_be_read)
{
    const char *text = "{\"clef\": \"\\ud834\\udd1e\", \"list\" : [18446744073709551615, -1], \"on\":true}";
    struct json document, element;
    struct buf clef = {0};
    uint64_t number;
    REQUIRE(json_parse(text, strlen(text), &document, NULL));
    CHECK(json_is_true(json_member(document, "on")));
    CHECK(json_member(document, "o").type == JSON_MISSING);
    CHECK(json_get_string(json_member(document, "clef"), &clef));
    CHECK_TEXT("surrogate pair", buf_text(&clef), "\xf0\x9d\x84\x9e");
    struct json list = json_member(document, "list");
    CHECK(json_next(&list, &element) && json_get_number(element, &number) && number == UINT64_MAX);
    CHECK(json_next(&list, &element) && !json_get_number(element, &number));
    CHECK(!json_next(&list, &element));
    buf_free(&clef);
}

TEST(hostile_text_stays_text)
{
    static const struct {
        void (*put)(struct buf *, const char *);
        const char *expected;
    } cases[] = {
        {text_put_terminal, "<\"\\x1b[2J\xc3\xa9\\xff\\xc2\\x9b"},
        {text_put_xml, "&lt;&quot;\\x1b[2J\xc3\xa9\\xff\\xc2\\x9b"},
        {text_put_json, "\"<\\\"\\u001b[2J\xc3\xa9\\ufffd\\u009b\""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf out = {0};
        cases[i].put(&out, "<\"\x1b[2J\xc3\xa9\xff\xc2\x9b");
        CHECK_TEXT("text", buf_text(&out), cases[i].expected);
        buf_free(&out);
    }
}

TEST(a_map_agrees_with_an_array)
{
    static char values[512];
    void *array[COUNT(values)] = {0};
    struct map map = {0};
    uint64_t random = 1;
    for (int i = 0; i < 50000; i++) {
        size_t index = check_random(&random) % COUNT(values);
        uint64_t key = (uint64_t)index << 29;
        REQUIRE(map_get(&map, key) == array[index]);
        if (check_random(&random) % 2) {
            map_put(&map, key, array[index] = &values[index]);
        } else {
            REQUIRE(map_remove(&map, key) == array[index]);
            array[index] = NULL;
        }
    }
    map_free(&map);
}

TEST(signals_translate_both_ways)
{
    static const struct {
        enum os os;
        int native, gdb;
        const char *name;
    } cases[] = {
        {OS_LINUX, 7, 10, "SIGBUS"},    {OS_LINUX, 10, 30, "SIGUSR1"},   {OS_LINUX, 19, 17, "SIGSTOP"},
        {OS_LINUX, 32, 77, "SIG32"},    {OS_LINUX, 34, 46, "SIG34"},     {OS_LINUX, 64, 78, "SIG64"},
        {OS_DARWIN, 17, 17, "SIGSTOP"}, {OS_DARWIN, 29, 142, "SIGINFO"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        CHECK(signal_to_gdb(cases[i].os, cases[i].native) == cases[i].gdb);
        CHECK(signal_from_gdb(cases[i].os, cases[i].gdb) == cases[i].native);
        CHECK_TEXT("name", signal_name(cases[i].os, cases[i].native), cases[i].name);
    }
    CHECK(signal_from_gdb(OS_DARWIN, 46) == -1);
}

static void *write_one_line(void *waiting)
{
    for (__atomic_sub_fetch((int *)waiting, 1, __ATOMIC_SEQ_CST); __atomic_load_n((int *)waiting, __ATOMIC_SEQ_CST);)
        continue;
    outlet_write(STDOUT_FILENO, "line\n", 5);
    return NULL;
}

/* Each round is a new process, since the queue is made at its first use. */
TEST(the_first_lines_of_two_threads_both_arrive)
{
    for (int round = 0; round < 50; round++) {
        int ends[2], waiting = 2;
        REQUIRE(pipe(ends) == 0);
        fflush(stdout);
        if (fork() == 0) {
            pthread_t other;
            dup2(ends[1], STDOUT_FILENO);
            pthread_create(&other, NULL, write_one_line, &waiting);
            write_one_line(&waiting);
            pthread_join(other, NULL);
            exit(0);
        }
        close(ends[1]);
        wait(NULL);
        char text[16] = "";
        CHECK(read(ends[0], text, sizeof text - 1) >= 0);
        CHECK_TEXT("output", text, "line\nline\n");
        close(ends[0]);
    }
}
