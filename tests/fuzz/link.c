/* What rspd-link and the gate parse: a conversation between a debugger and a server, and then each piece of it as an
 * address, a token, a hello and an opening.
 *
 * The input is lines. The first byte of each says who sends it and how it is framed. */
/* Covers: transport/link/cache.c transport/link/forecast.c transport/link/relay.c */
/* Covers: transport/request.c transport/link/s[it]*.c */
/* Covers: transport/address.c transport/link_protocol.c transport/opening.c transport/refusal.c */
#include <stdlib.h>

#include "transport/address.h"
#include "transport/link/relay.h"
#include "transport/link_protocol.h"
#include "transport/opening.h"
#include "transport/refusal.h"

static void parse_alone(struct cursor line)
{
    size_t len = cursor_left(&line);
    char *text = xstrndup((const char *)line.at, len);
    struct error err;
    struct buf out = {0};
    address_parse(text, &(struct address){0}, &err);
    struct allow_list list = {0};
    if (allow_add(&list, text, &err) && !allow_has(&list, &list.ranges[0].network))
        __builtin_trap();
    token_parse(line.at, len, &(struct token){0}, &err);
    link_hello_parse(line, &(struct link_hello){0});
    opening_foreign_protocol(line.at, len);
    refusal_answer(&(struct refusal){.reason = "no", .is_lldb = len % 2}, line, &out);
    buf_free(&out);
    free(text);
}

static void feed(struct relay *relay, uint8_t how, struct cursor line)
{
    struct buf bytes = {0};
    if (how == 'C' || how == 'S')
        buf_put(&bytes, line.at, cursor_left(&line));
    else
        frame_put(&bytes, how == '%' ? '%' : '$', line.at, cursor_left(&line));
    for (struct cursor input = cursor_over(buf_text(&bytes), bytes.len); cursor_left(&input);) {
        if (how == 'c' || how == 'C')
            relay_from_client(relay, &input);
        else
            relay_from_server(relay, &input);
    }
    relay->to_client.len = relay->to_server.len = 0;
    buf_free(&bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct relay relay;
    relay_open(&relay, true, false);
    feed(&relay, 'c', cursor_over_text("QStartNoAckMode"));
    feed(&relay, 's', cursor_over_text("OK"));
    for (struct cursor input = cursor_over(data, size); cursor_left(&input);) {
        uint8_t how = cursor_u8(&input);
        struct cursor line = cursor_field(&input, '\n');
        if (how == 'a')
            parse_alone(line);
        else if (how == 'e')
            relay_expire(&relay);
        else
            feed(&relay, how, line);
    }
    relay_finish(&relay);
    relay_free(&relay);
    return 0;
}
