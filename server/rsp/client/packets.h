/* Packet handlers, their tables, and what they share. */
#pragma once

#include "rsp/client/client.h"

enum packet_needs {
    NEEDS_NOTHING,
    NEEDS_PROCESS, /* sets client->process */
    NEEDS_THREAD,  /* also sets client->thread, from a `;thread:ID;` suffix (which it removes) or the selected one */
};

/* A name is one character or, if it starts with q, Q, v, j or _, the letters up to the first other character (`_M` and
 * `_m` are two). Whole names match, so order is irrelevant. `args` starts right after the name, at any separator.
 * A handler fills client->reply and returns true, or fails, and the dispatcher sends the reply or the error. One that
 * sets client->owed is answered later. A reply left empty says that the packet is not supported. */
struct packet {
    const char *name;
    enum packet_needs needs;
    bool (*handle)(struct client *client, struct cursor *args, struct error *err);
};

/* Each ends with a zeroed row, and is listed in dispatch.c. */
extern const struct packet breakpoint_packets[], file_packets[], handshake_packets[], launch_packets[],
    memory_packets[], monitor_packets[], tls_packets[], stop_packets[], process_packets[], register_packets[],
    run_packets[], thread_packets[], transfer_packets[];

/* Runs one packet as a handler would: the reply is left in client->reply. */
bool dispatch_packet(struct client *client, struct cursor packet, struct error *err);

/* An object of qXfer. `read` appends all of it; the transfer is cut into pieces and escaped for it. */
struct transfer_object {
    const char *name;
    enum packet_needs needs;
    bool (*is_offered)(const struct client *client); /* null: always */
    bool (*read)(struct client *client, struct cursor annex, struct buf *out, struct error *err);
};

/* Appends ";qXfer:NAME:read+" for each object that is offered. */
void transfer_put_features(const struct client *client, struct buf *reply);

/* The objects that other files provide. */
extern const struct transfer_object features_object, osdata_object, threads_object;

bool reply_ok(struct client *client);

/* The handler of a packet that asks for nothing but an OK. */
bool acknowledge(struct client *client, struct cursor *args, struct error *err);

/* Appends the document, escaped, and frees it. */
bool reply_json(struct client *client, struct buf *json);

/* Parses the escaped JSON in `args`, keeping its text in *text, which the caller frees. */
struct json;
bool parse_json_args(struct cursor *args, struct buf *text, struct json *document, struct error *err);

/* ":0" or ":1". */
bool parse_flag(struct cursor *args);

int parse_pid(struct cursor *args);
struct thread_id parse_thread_id(struct cursor *args);
void put_thread_id(const struct client *client, int pid, uint64_t tid, struct buf *out);
bool thread_id_matches(struct thread_id id, const struct thread *thread);

/* The selected process or thread stands in for "any". */
struct process *client_find_process(const struct client *client, int pid, struct error *err);
struct thread *client_find_thread(const struct client *client, struct thread_id id, struct error *err);

/* Sets client->process and client->thread as `needs` asks. */
bool client_select(struct client *client, enum packet_needs needs, struct thread_id id, struct error *err);
