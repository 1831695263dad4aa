/* Packet handlers, their tables, and what they share. */
#pragma once

#include "rsp/client/client.h"

enum packet_needs {
    NEEDS_NOTHING = 0,
    NEEDS_PROCESS = 1 << 0, /* sets client->process and program */
    NEEDS_THREAD = 1 << 1,  /* and thread and tid, from a `;thread:ID;` suffix (which it removes) or the selected one */

    /* Otherwise the packet is not supported. */
    ON_LINUX = 1 << 2,
    ON_DARWIN = 1 << 3,
    WITH_ELF_VIEWS = 1 << 4,
    ON_SOUND_LINK = 1 << 7,

    IN_TRACE_FRAME = 1 << 12, /* the row counts only while one is selected */
    FAILS_IN_WORDS = 1 << 13, /* every gdb prints the reply to a failure, so that can be E.<text> */

    ANNOUNCED = 1 << 5, /* the reply to qSupported has its name and a plus */
    /* qXfer:OBJECT:read. The handler is given the annex and appends the whole object, which is cut up and escaped. */
    IN_PIECES = 1 << 6,
    OBJECT = ANNOUNCED | IN_PIECES,
};

/* `name` is matched as transport/request.h says, and `args` starts right after it, at any separator.
 * A handler fills client->reply and returns true, or fails, and the dispatcher sends the reply or the error. One that
 * sets client->owed is answered later. A reply left empty says that the packet is not supported.
 * Each table of these ends with a zeroed row, and is listed in rsp/rsp.c. */
struct packet {
    const char *name;
    unsigned needs; /* enum packet_needs */
    bool (*handle)(struct client *client, struct cursor *args, struct error *err);
};

/* Runs a packet of the client's. The reply is left in client->reply. */
bool dispatch_request(struct client *client, struct cursor packet, struct error *err);

/* The same for a packet that the client has not sent, and which so tells nothing about it. */
bool dispatch_packet(struct client *client, struct cursor packet, struct error *err);

/* Appends ";NAME+" for each packet that is ANNOUNCED. */
void dispatch_put_features(const struct client *client, struct buf *reply);

/* Whether this system and client have what `needs` asks, processes and threads aside. */
bool client_is_offered(const struct client *client, unsigned needs);

bool reply_ok(struct client *client);

/* The handler of a packet that asks for nothing but an OK. */
bool acknowledge(struct client *client, struct cursor *args, struct error *err);

/* Appends the document, escaped, and frees it. */
bool reply_json(struct client *client, struct buf *json);

/* Parses the escaped JSON in `args`, keeping its text in *text, which the caller frees. */
struct json;
bool parse_json_args(struct cursor *args, struct buf *text, struct json *document, struct error *err);

/* Appends "key:<hex>;", unless the text is empty. */
void put_hex_field(struct buf *out, const char *key, const char *text);

/* ":0" or ":1". */
bool parse_flag(struct cursor *args);

struct range {
    uint64_t address, len;
};

/* Two hex numbers. */
struct range parse_range(struct cursor *args, char separator);

/* LENGTH,HEX. On success the caller frees code->bytes. */
struct bytecode;
bool parse_bytecode(struct cursor *args, struct bytecode *code, struct error *err);

int parse_pid(struct cursor *args);
struct thread_id parse_thread_id(struct cursor *args);
void put_thread_id(const struct client *client, int pid, uint64_t tid, struct buf *out);
bool thread_id_matches(struct thread_id id, const struct thread *thread);

/* The selected process or thread stands in for "any". */
struct process *client_find_process(const struct client *client, int pid, struct error *err);
struct thread *client_find_thread(const struct client *client, struct thread_id id, struct error *err);

/* Sets the process and thread of the packet in hand, as `needs` asks. */
bool client_select(struct client *client, unsigned needs, struct thread_id id, struct error *err);
