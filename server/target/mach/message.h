/* The wire form of mach_exception_raise and its identity-protected form, for which no SDK has a server. No system
 * calls. */
#pragma once

#include "target/target.h"

#define EXCEPTION_REPLY_SIZE 36

struct exception_reply {
    uint32_t port, id;
};

/* Each name is a right that the receiver now holds. */
struct exception_request {
    struct exception_reply reply;
    uint32_t thread_port, task_port;
    bool is_identity_protected; /* then these two come in place of those */
    uint64_t thread_id;
    uint32_t task_token;
    struct mach_exception exception;
};

/* `len` is what the buffer holds, which may include the trailer. False for any other message. */
bool message_decode_request(const void *bytes, size_t len, struct exception_request *request);

void message_encode_reply(struct exception_reply to, int result, uint8_t reply[EXCEPTION_REPLY_SIZE]);
