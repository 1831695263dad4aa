#include "base/framer.h"

#include <string.h>

/* A run is a byte, `*`, and a printable count: the number of repeats plus RUN_BIAS. */
enum {
    RUN_BIAS = 29,
    REPEATS_MIN = 3,
    REPEATS_MAX = 95
};

static uint8_t checksum_of(const uint8_t *bytes, size_t len)
{
    uint8_t sum = 0;
    for (size_t i = 0; i < len; i++)
        sum += bytes[i];
    return sum;
}

static void begin_frame(struct framer *framer, enum frame_kind kind)
{
    framer->state = FRAMER_PAYLOAD;
    framer->kind = kind;
    framer->payload.len = 0;
}

static enum frame_kind read_between(struct framer *framer, uint8_t byte)
{
    if (byte == '%' && framer->takes_notifications)
        begin_frame(framer, FRAME_NOTIFICATION);
    switch (byte) {
    case '+':
        return FRAME_ACK;
    case '-':
        return FRAME_NAK;
    case 0x03:
        return FRAME_INTERRUPT;
    default:
        return FRAME_NONE;
    }
}

static void read_payload(struct framer *framer, struct cursor *input)
{
    const uint8_t *first = input->at;
    while (input->at < input->end && *input->at != '#' && *input->at != '$')
        input->at++;
    size_t len = (size_t)(input->at - first);
    if (len > (framer->limit ? framer->limit : PACKET_MAX) - framer->payload.len)
        framer->kind = FRAME_TOO_LONG;
    else
        buf_put(&framer->payload, first, len);
    if (cursor_accept(input, '#'))
        framer->state = FRAMER_CHECKSUM_HIGH;
}

static enum frame_kind end_frame(struct framer *framer, int low_digit)
{
    framer->state = FRAMER_BETWEEN;
    if (framer->kind == FRAME_TOO_LONG)
        return FRAME_TOO_LONG;
    if (framer->checksum < 0 || low_digit < 0 ||
        framer->checksum * 16 + low_digit != checksum_of(framer->payload.data, framer->payload.len))
        return FRAME_BAD_CHECKSUM;
    return framer->kind;
}

enum frame_kind framer_next(struct framer *framer, struct cursor *input)
{
    enum frame_kind kind = FRAME_NONE;
    while (kind == FRAME_NONE && cursor_left(input)) {
        if (cursor_accept(input, '$')) {
            begin_frame(framer, FRAME_PACKET);
        } else if (framer->state == FRAMER_BETWEEN) {
            kind = read_between(framer, cursor_u8(input));
        } else if (framer->state == FRAMER_PAYLOAD) {
            read_payload(framer, input);
        } else if (framer->state == FRAMER_CHECKSUM_HIGH) {
            framer->checksum = hex_digit_value(cursor_u8(input));
            framer->state = FRAMER_CHECKSUM_LOW;
        } else {
            kind = end_frame(framer, hex_digit_value(cursor_u8(input)));
        }
    }
    return kind;
}

void framer_free(struct framer *framer)
{
    buf_free(&framer->payload);
}

void frame_put_end(struct buf *out, uint8_t sum)
{
    buf_put_byte(out, '#');
    buf_put_hex(out, &sum, 1);
}

void frame_put(struct buf *out, char lead, const void *payload, size_t len)
{
    buf_put_byte(out, (uint8_t)lead);
    buf_put(out, payload, len);
    frame_put_end(out, checksum_of(payload, len));
}

void frame_put_part(struct buf *out, const void *payload, size_t len, uint8_t *sum)
{
    const uint8_t *in = payload;
    size_t payload_start = out->len;
    uint8_t *next = buf_extend(out, len);
    for (size_t i = 0; i < len;) {
        uint8_t byte = in[i++];
        *next++ = byte;
        /* gdb and lldb disagree on what a run repeats after an escape, so none starts there. */
        if (byte == '}') {
            if (i < len)
                *next++ = in[i++];
            continue;
        }
        size_t repeats = 0;
        while (i + repeats < len && in[i + repeats] == byte && repeats < REPEATS_MAX)
            repeats++;
        while (repeats + RUN_BIAS == '#' || repeats + RUN_BIAS == '$')
            repeats--;
        if (repeats >= REPEATS_MIN) {
            *next++ = '*';
            *next++ = (uint8_t)(repeats + RUN_BIAS);
            i += repeats;
        }
    }
    out->len = (size_t)(next - out->data);
    *sum += checksum_of(out->data + payload_start, out->len - payload_start);
}

void frame_put_encoded(struct buf *out, char lead, const void *payload, size_t len)
{
    uint8_t sum = 0;
    buf_put_byte(out, (uint8_t)lead);
    frame_put_part(out, payload, len, &sum);
    frame_put_end(out, sum);
}

bool frame_expand_runs(struct buf *out, const void *payload, size_t len, size_t limit)
{
    struct cursor input = cursor_over(payload, len);
    size_t start = out->len;
    while (cursor_left(&input) && out->len - start <= limit) {
        struct cursor literal = cursor_field(&input, '*');
        buf_put(out, literal.at, cursor_left(&literal));
        if (literal.end == input.end)
            break;
        int repeats = cursor_u8(&input) - RUN_BIAS;
        if (repeats < 0 || out->len == start)
            return false;
        uint8_t byte = out->data[out->len - 1];
        memset(buf_extend(out, (size_t)repeats), byte, (size_t)repeats);
    }
    return out->len - start <= limit;
}
