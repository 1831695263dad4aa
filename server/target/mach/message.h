/* The wire form of mach_exception_raise, for which no SDK has a server. No system calls. */
#pragma once

#include "target/target.h"

#define EXCEPTION_REPLY_SIZE 36

/* Each of the three names is a right that the receiver now holds. */
struct exception_request {
    uint32_t reply_port, thread_port, task_port;
    struct mach_exception exception;
};

/* `len` is what the buffer holds, which may include the trailer. False for any other message. */
bool message_decode_request(const void *bytes, size_t len, struct exception_request *request);

void message_encode_reply(uint32_t reply_port, int result, uint8_t reply[EXCEPTION_REPLY_SIZE]);
